"""Checks a service's new revision as its submission was checked, then begins the update."""

from __future__ import annotations

from dataclasses import dataclass

from muster.backends.router import BackendRouter
from muster.control.admission.submit import writing_files
from muster.control.iteration import Iteration
from muster.engine import Engine
from muster.lifecycle.role_tasks import service_of
from muster.model.errors import Conflict, FieldPath, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.node import CLUSTER_LABEL
from muster.model.state.job import Job
from muster.model.state.service import ServiceState

_ADDRESS_FIELDS = ("port", "protocol", "listen", "host")
_NEEDS_NEW_JOB = "cannot change in an update; run a new service for that"


@dataclass(frozen=True, slots=True)
class Update:
    job: str
    spec: ResolvedJob
    user: str
    code: str | None = None  # the digest of a new snapshot
    restart: bool = False
    key: str | None = None


def running_service(engine: Engine, job_id: str) -> tuple[Job, ServiceState]:
    job = engine.jobs.get(job_id)
    if job is None or job.service_state is None:
        raise Conflict(f"job {job_id} has finished")
    return job, job.service_state


def update(iteration: Iteration, request: Update) -> None:
    engine, backends, now = iteration.engine, iteration.backends, iteration.now
    job, state = running_service(engine, request.job)
    if request.key is not None and request.key == state.request_key:
        return
    kept = ("name", "after", "after_end", "after_failure")
    spec = request.spec.replace(**{field: getattr(job.spec, field) for field in kept})
    spec = spec.replace(queue=spec.queue or job.spec.queue)
    if not spec.prefer and job.spec.prefer.keys() == {CLUSTER_LABEL}:  # as given at its submission
        spec = spec.replace(prefer=job.spec.prefer)
    _require_same_interface(job.spec, spec, backends)
    spec, _ = iteration.admission.admit_part(spec, (), job.submitter, now)
    ships_code = any(backend.capabilities.ships_code for backend in backends.candidates(spec))
    with writing_files(backends):
        if request.code:
            backends.require_shippable(spec, request.code)
        code, revision = backends.services.code, state.latest + 1
        new_code = code.revise(job, revision, request.code, inherit=ships_code)
    state.request_key = request.key
    if request.restart or new_code or _what_runs(spec) != _what_runs(job.spec):
        engine.services.update(job, spec, f"by {request.user}", now)
    elif spec != job.spec:
        engine.services.resize(job, spec, f"by {request.user}", now)


def _require_same_interface(old: ResolvedJob, new: ResolvedJob, backends: BackendRouter) -> None:
    """Old and new tasks stand behind one address, and are told of each other's ports."""
    pairs: list[tuple[FieldPath, object, object]] = [
        (("queue",), old.queue, new.queue),
        (("roles",), list(old.roles), list(new.roles)),
    ]
    if backends.candidates(old) != backends.candidates(new):
        raise Refused.at(("image",), f"whether the tasks run in pods {_NEEDS_NEW_JOB}")
    for name in old.roles.keys() & new.roles.keys():
        at, before, after = ("roles", name), old.roles[name], new.roles[name]
        if after.service is None:
            raise Refused.at((*at, "service"), "is missing; an update gives the whole job")
        pairs.append(((*at, "ports"), list(before.ports.items()), list(after.ports.items())))
        for field in _ADDRESS_FIELDS:
            stated = getattr(before.service, field), getattr(after.service, field)
            pairs.append(((*at, "service", field), *stated))
    for path, was, becomes in pairs:
        if was != becomes:
            raise Refused.at(path, _NEEDS_NEW_JOB)


def _what_runs(spec: ResolvedJob) -> ResolvedJob:
    """Without what can change under running tasks."""
    for name in spec.roles:
        service = service_of(spec, name).replace(min_available=None, surge=1)
        spec = spec.with_role(name, replicas=None, service=service)
    return spec
