"""Refuses what a job cannot have on YARN, and completes the rest."""

from __future__ import annotations

from muster.backends.placing import admission
from muster.backends.placing.admission import Lacks, stated
from muster.model.job.resolved import ResolvedJob
from muster.model.node import NAME_LABEL, NODE_LABEL
from muster.staging.plan import is_url


def admit(spec: ResolvedJob) -> ResolvedJob:
    spec = admission.without_replacements(spec)
    return admission.admit(spec, "YARN", _unsupported(spec))


def _unsupported(spec: ResolvedJob) -> Lacks:
    if spec.dialect not in (None, "launcher", "submarine"):
        yield (), "a file of any system but FrameworkLauncher and Submarine as its source"
    for at, owner in admission.placements(spec):
        yield from stated(owner, at, "gpu_model", "max_per")
        for label in owner.select.keys() & {NODE_LABEL, NAME_LABEL}:
            yield (*at, "select", label), "this"
    for at, location in spec.locations():
        if not is_url(location):
            yield at, "a path for its data (HDFS is hdfs:///PATH)"
    for name, role in spec.roles.items():
        if role.runs_entrypoint:
            yield ("roles", name, "command"), "its image's entry point as its command"
    if spec.framework and admission.restarts_tasks(spec):  # its peers would not find it again
        yield ("on",), "a framework, and tasks that restart without their peers"
