"""Refuses what a job cannot have on Slurm, and completes the rest."""

from __future__ import annotations

from muster.backends.placing import admission
from muster.backends.placing.admission import Lacks, stated
from muster.model.cluster import CHECKPOINTS_LABEL
from muster.model.job.resolved import ResolvedJob
from muster.model.node import CLUSTER_LABEL, NODE_LABEL
from muster.model.resources import GPU
from muster.model.state.parents import Dependency


def admit(spec: ResolvedJob, *, runs_images: bool) -> ResolvedJob:
    spec = _left_to_slurm(spec) if is_script(spec) else admission.without_replacements(spec)
    return admission.admit(spec, "Slurm", _unsupported(spec, runs_images))


def is_script(spec: ResolvedJob) -> bool:
    return spec.dialect == "slurm"


def _left_to_slurm(spec: ResolvedJob) -> ResolvedJob:
    """Slurm reads the directives itself. Of their conversion, only the size and the array stay."""
    own = {
        kind.value: tuple(name for name in getattr(spec, kind) if not name[:1].isdecimal())
        for kind in Dependency
    }
    select = {CLUSTER_LABEL: spec.select[CLUSTER_LABEL]}
    placement = {"select": select, "avoid": {}, "gpu_model": (), "image": None}
    roles = {name: role.replace(max_per={}) for name, role in spec.roles.items()}
    return spec.replace(framework=None, timeout=None, roles=roles, **placement, **own)


def _unsupported(spec: ResolvedJob, runs_images: bool) -> Lacks:
    if spec.dialect and not is_script(spec):
        yield (), "another system's file as its source"
    yield from stated(spec, (), "inputs", "outputs", "checkpoint_store")
    if is_script(spec):
        yield from stated(spec, (), "checkpoints_of", "signal")
    for at, owner in admission.placements(spec):
        if getattr(owner, "image", None) and not runs_images:
            yield (*at, "image"), "an image while Apptainer is not on the PATH after `setup`"
        for label in owner.select.keys() - {CLUSTER_LABEL, CHECKPOINTS_LABEL}:
            yield (*at, "select", label), "this (SBATCH_CONSTRAINT in `env` names features)"
    for label in spec.max_per.keys() - {NODE_LABEL}:
        yield ("max_per", label), "this"
    for name, role in spec.roles.items():
        yield from stated(role, ("roles", name), "service", "max_per")
        if role.runs_entrypoint:
            yield ("roles", name, "command"), "its image's entry point as its command"
    if admission.restarts_tasks(spec):
        yield ("on",), "tasks that restart without their peers"
    if len({(r.resources.get(GPU, 0), r.gpu_model) for r in spec.roles.values()}) > 1:
        yield ("roles",), "roles that differ in their GPUs"
