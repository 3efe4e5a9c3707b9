"""Checks a new timeout, priority or queue as a submission is checked, then applies it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from muster.backends.router import BackendRouter
from muster.control.admission.scale import changeable_job
from muster.engine import Engine
from muster.model.auth.grants import Level
from muster.model.auth.permissions import Permissions
from muster.model.errors import Conflict, Forbidden, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Job, JobState, Outcome
from muster.model.units import round_duration


@dataclass(frozen=True, slots=True)
class JobUpdate:
    job: str
    fields: Mapping[str, Any]  # any of `timeout`, `priority` and `queue`
    caller: Permissions


def _with_fields(spec: ResolvedJob, fields: Mapping[str, Any]) -> ResolvedJob:
    """In a workflow, they are set in each job."""
    if spec.jobs:
        return spec.replace(jobs=tuple(part.replace(**fields) for part in spec.jobs))
    return spec.replace(**fields)


def update(engine: Engine, backends: BackendRouter, request: JobUpdate, now: float) -> None:
    """A parent changes with its unfinished members: all or none. Running ones do not move."""
    target, fields = changeable_job(engine, request.job, parents_too=True), dict(request.fields)
    if "queue" in fields:
        if not _can_move(target):
            problem = (
                f"{_named(target)} is {target.state}, and only a waiting job can change queues"
            )
            raise Conflict(f"{problem}; `muster suspend {target.id}` stops it first")
        fields["queue"] = _destination(engine, target, request, now)
    staying = {name: value for name, value in fields.items() if name != "queue"}
    planned = []
    for job in engine.parents.family(target):
        own = fields if _can_move(job) else staying
        if not job.fault and (changed := _changed(job, own)):
            _check_admission(engine, backends, job, changed, request.caller, now)
            _check_tasks(backends, job, changed, now)
            planned.append((job, changed))
    for job, changed in planned:
        reason = f"{request.caller.user} set {', '.join(map(_describe, changed.items()))}"
        if job.service_state:  # or a rollback would undo it
            earlier = job.service_state.earlier
            earlier.update({number: spec.replace(**changed) for number, spec in earlier.items()})
        engine.update(job, _with_fields(job.spec, changed), changed.get("queue"), reason, now)


def _destination(engine: Engine, job: Job, request: JobUpdate, now: float) -> str:
    """The full path of the queue that was named."""
    caller, before = request.caller, job.spec.parts[0].replace(queue=_queues(job)[0])
    after = caller.authorize(before.replace(**request.fields), before)
    queue = engine.scheduler.admit(after, job.submitter, now)
    # Or a job would get the rights of a queue in which its owner has no role.
    if not caller.owns(job) and caller.level(queue) < Level.ADMIN:
        raise Forbidden(f"only an admin of {queue} may move another user's job there")
    return queue


def _can_move(job: Job) -> bool:
    return job.progress is not None or job.state in (JobState.QUEUED, JobState.SUSPENDED)


def _queues(job: Job) -> list[str]:
    """One for each of its parts."""
    return job.progress.queues if job.progress else [job.queue]


def _changed(job: Job, fields: Mapping[str, Any]) -> dict[str, Any]:
    def current(name: str) -> list[Any]:
        return _queues(job) if name == "queue" else [getattr(p, name) for p in job.spec.parts]

    return {name: new for name, new in fields.items() if any(old != new for old in current(name))}


def _check_admission(
    engine: Engine,
    backends: BackendRouter,
    job: Job,
    changed: Mapping[str, Any],
    caller: Permissions,
    now: float,
) -> None:
    """Less can always be asked for, even of a queue that would no longer take the job."""
    for part, queue in zip(job.spec.parts, _queues(job), strict=True):
        before = part.replace(queue=queue)
        after = before.replace(**changed)
        if after.queue != queue or after.priority > before.priority:
            admitted = engine.scheduler.admit(caller.authorize(after, before), job.submitter, now)
            backends.permit(after, admitted, job.submitter)


def _check_tasks(backends: BackendRouter, job: Job, changed: Mapping[str, Any], now: float) -> None:
    if job.progress:
        return
    if "timeout" in changed:
        _check_timeout(job, changed["timeout"], now)
    updated = replace(job, spec=job.spec.replace(**changed), queue=changed.get("queue", job.queue))
    live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
    for backend in [backends.of(live[0])] if live else backends.candidates(job.spec):
        backend.check_update(job, updated, live)


def _check_timeout(job: Job, timeout: float | None, now: float) -> None:
    if job.ending is Outcome.TIMED_OUT:
        raise Conflict(f"{_named(job)} is stopping: it {job.reason}")
    if job.spec.signal and job.live:
        fix = "suspend the job, change its timeout, and resume it"
        raise Conflict(f"the tasks of {_named(job)} have set the time of their `signal`; {fix}")
    if job.spec.signal and not job.spec.signal.before < (timeout or math.inf):
        raise Refused.at(("timeout",), "must be longer than the notice of the job's `signal`")
    if timeout is None or job.run_started_at is None or job.ending is not None:
        return
    if timeout <= (ran := now - job.run_started_at):
        problem = f"{_named(job)} has already run for {round_duration(ran)}"
        fix = "a timeout counts from the start of the run, so give a longer one, or cancel the job"
        raise Refused.at(("timeout",), f"{problem}; {fix}")


def _describe(field: tuple[str, Any]) -> str:
    name, value = field
    if name == "timeout":
        return "no timeout" if value is None else f"its timeout to {round_duration(value)}"
    return f"its {name} to {value}"


def _named(job: Job) -> str:
    return f"{job.spec.name} ({job.id})"
