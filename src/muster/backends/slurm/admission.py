"""Refuses what a job cannot have on Slurm, and completes the rest."""

from __future__ import annotations

from collections.abc import Iterator

from muster.backends.slurm.site import ON_SLURM
from muster.model.errors import FieldPath, Refused
from muster.model.job.resolved import ResolvedJob, ResolvedJobPod, ResolvedPlacement
from muster.model.node import CLUSTER_LABEL, NODE_LABEL
from muster.model.resources import CPU, GPU, MEMORY, Resources, wants_share
from muster.model.state.parents import Dependency
from muster.model.units import MILLI

# The others would open ports that run any caller's code, on nodes that other users share.
_FRAMEWORKS = ("", "jax", "pytorch", "tensorflow", "xgboost")
_JOB_FIELDS = (
    "image", "container", "inputs", "outputs", "checkpoint_store",
    "checkpoints_of", "within", "best_effort",
)  # fmt: skip
_PLACEMENT_FIELDS = ("avoid", "arch", "affinity", "anti_affinity")
_WITHOUT_CODE = ResolvedJobPod(ship_code=False, replace_when_silent=True)


def admit(spec: ResolvedJob) -> ResolvedJob:
    if is_script(spec):
        spec = _left_to_slurm(spec)
    for at, what in _unsupported(spec):
        raise Refused.at(
            at, f"a job on Slurm cannot have {what}; leave it out, or run it elsewhere"
        )
    for name, role in spec.roles.items():  # Slurm gives whole CPUs
        cpus = -(-role.request[CPU] // MILLI) * MILLI
        spec = spec.with_role(name, resources=Resources({**role.resources, CPU: max(cpus, MILLI)}))
    return spec.replace(tolerate=tuple(dict.fromkeys((*spec.tolerate, ON_SLURM))))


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


def _unsupported(spec: ResolvedJob) -> Iterator[tuple[FieldPath, str]]:
    if spec.dialect and not is_script(spec):
        yield (), "another system's file as its source"
    yield from (((field,), "this") for field in _JOB_FIELDS if getattr(spec, field))
    if (spec.framework or "").lower() not in _FRAMEWORKS:
        yield ("framework",), f"the framework {spec.framework}"
    if spec.pod not in (None, _WITHOUT_CODE):
        yield ("pod",), "this"
    if spec.watchdog and (spec.watchdog.heartbeat or spec.watchdog.idle_gpu or spec.watchdog.stall):
        yield ("watchdog",), "a watchdog of anything but its output"
    yield from _of_placement(spec, ())
    for name, role in spec.roles.items():
        at = "roles", name
        yield from _of_placement(role, at)
        for field in ("image", "pod", "service", "starts_after"):
            if getattr(role, field):
                yield (*at, field), "this"
        if role.replicas.min != role.replicas.max:
            yield (*at, "replicas"), "a range of replicas"
        for resource in role.resources.keys() - {CPU, MEMORY, GPU}:
            yield (*at, "resources", resource), "this"
        if wants_share(role.resources):
            yield (*at, "resources", GPU), "a part of a GPU"
        rules = (*spec.on, *role.on) if spec.max_tasks > 1 else ()
        if any(rule.do in ("restart_task", "restart_role") for rule in rules):
            yield ("on",), "tasks that restart without their peers"
    if len({(r.resources.get(GPU, 0), r.gpu_model) for r in spec.roles.values()}) > 1:
        yield ("roles",), "roles that differ in their GPUs"


def _of_placement(owner: ResolvedPlacement, at: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    """Slurm chooses the nodes, and is told only of a GPU's model and of tasks per node."""
    yield from (((*at, field), "this") for field in _PLACEMENT_FIELDS if getattr(owner, field))
    for label in owner.select.keys() - {CLUSTER_LABEL}:
        yield (*at, "select", label), "this (SBATCH_CONSTRAINT in `env` names features)"
    for label in owner.max_per.keys() - (set() if at else {NODE_LABEL}):
        yield (*at, "max_per", label), "this"
