"""What no job can have where the cluster chooses the nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from muster.model.errors import FieldPath, Refused
from muster.model.job.resolved import ResolvedJob, ResolvedJobPod, ResolvedPlacement
from muster.model.resources import CPU, GPU, MEMORY, Resources, wants_share
from muster.model.units import MILLI

Lacks = Iterator[tuple[FieldPath, str]]

_FRAMEWORKS = ("", "dask", "jax", "pytorch", "ray", "spark", "tensorflow", "xgboost")
_WITHOUT_CODE = ResolvedJobPod(ship_code=False, replace_when_silent=True)


def admit(spec: ResolvedJob, kind: str, lacks: Iterable[tuple[FieldPath, str]]) -> ResolvedJob:
    """The nodes of a `kind` have its name as a taint, which keeps other jobs off them."""
    for at, what in (*_unsupported(spec), *lacks):
        problem = f"a job on {kind} cannot have {what}"
        raise Refused.at(at, f"{problem}; leave it out, or run it elsewhere")
    for name, role in spec.roles.items():  # both give whole CPUs
        cpus = -(-role.request[CPU] // MILLI) * MILLI
        spec = spec.with_role(name, resources=Resources({**role.resources, CPU: max(cpus, MILLI)}))
    return spec.replace(tolerate=tuple(dict.fromkeys((*spec.tolerate, kind.lower()))))


def without_replacements(spec: ResolvedJob) -> ResolvedJob:
    """A framework that would take in a new worker for a lost one starts again as a whole."""
    for name, role in spec.roles.items() if spec.framework else ():
        kept = (rule for rule in role.on if (rule.event, rule.do) != (("lost",), "restart_task"))
        spec = spec.with_role(name, on=tuple(kept))
    return spec


def stated(owner: object, at: FieldPath, *fields: str) -> Lacks:
    return (((*at, field), "this") for field in fields if getattr(owner, field))


def placements(spec: ResolvedJob) -> Iterator[tuple[FieldPath, ResolvedPlacement]]:
    yield (), spec
    yield from ((("roles", name), role) for name, role in spec.roles.items())


def _unsupported(spec: ResolvedJob) -> Lacks:
    yield from stated(spec, (), "container", "within", "best_effort")
    if (spec.framework or "").lower() not in _FRAMEWORKS:
        yield ("framework",), f"the framework {spec.framework}"
    if spec.pod not in (None, _WITHOUT_CODE):
        yield ("pod",), "this"
    if spec.watchdog and (spec.watchdog.heartbeat or spec.watchdog.idle_gpu or spec.watchdog.stall):
        yield ("watchdog",), "a watchdog of anything but its output"
    for at, owner in placements(spec):
        yield from stated(owner, at, "avoid", "arch", "affinity", "anti_affinity")
    for name, role in spec.roles.items():
        at = "roles", name
        yield from stated(role, at, "pod", "starts_after")
        if role.replicas.min != role.replicas.max:
            yield (*at, "replicas"), "a range of replicas"
        for resource in role.resources.keys() - {CPU, MEMORY, GPU}:
            yield (*at, "resources", resource), "this"
        if wants_share(role.resources):
            yield (*at, "resources", GPU), "a part of a GPU"


def restarts_tasks(spec: ResolvedJob) -> bool:
    """Whether a task may start again while its peers run on."""
    rules = (*spec.on, *(rule for role in spec.roles.values() for rule in role.on))
    return spec.max_tasks > 1 and any(rule.do in ("restart_task", "restart_role") for rule in rules)
