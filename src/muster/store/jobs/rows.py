"""How jobs, attempts and events lie in their tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

from sqlalchemy import Result, select

from muster.model.job.resolved import ResolvedJob
from muster.model.state.faults import placeholder
from muster.model.state.job import Attempt, AttemptState, Event, Job, JobState, Submitter
from muster.model.state.service import ServiceState
from muster.store.db.row_codec import (
    UNREADABLE,
    Columns,
    RowCodec,
    from_json,
    json_text,
    to_json,
    transposed,
)
from muster.store.records import NewJob
from muster.store.tables import attempts, events, jobs, specs

_JOB = RowCodec(Job, jobs, {"ResolvedJob": ResolvedJob, "ServiceState": ServiceState})
_ATTEMPT = RowCodec(Attempt, attempts)
_EVENT = RowCodec(Event, events)
_FIXED = ("submitted_at", "member_of", "member_index", "queue")
_CHANGING = [name for name in _JOB.names if name not in _FIXED]
_PLACEMENT = ("run", "backend", "devices", "placed_at", "revision", "adopted", "host", "ports")
_COURSE = [name for name in _ATTEMPT.names if name not in _PLACEMENT]
_UNREADABLE = "its stored record cannot be read ({})"
_READ_AT_ONCE = 500  # rows, whose memory the next ones then use again

JOBS = select(*_JOB.selected("name", "user", "groups", "namespace"), specs.c.spec).outerjoin(
    specs, (specs.c.job == jobs.c.id) & (specs.c.revision == jobs.c.revision)
)
ATTEMPTS = select(*_ATTEMPT.selected()).order_by(*attempts.primary_key)
EVENTS = select(*_EVENT.selected()).order_by(events.c.seq)

write_attempts, write_events = _ATTEMPT.write, _EVENT.write


def write_new_jobs(new: Sequence[NewJob]) -> Columns:
    records = [each.job for each in new]
    return _JOB.write(records) | {
        "name": [job.spec.name for job in records],
        "user": [job.submitter.user for job in records],
        "groups": to_json([job.submitter.groups for job in records]),
        "namespace": [job.submitter.namespace for job in records],
        "after": to_json([each.after for each in new]),
        "origin": to_json([each.origin for each in new]),
        "code": [each.origin and each.origin.code for each in new],
        "request_key": [each.idempotency and each.idempotency.key for each in new],
        "request_digest": [each.idempotency and each.idempotency.digest for each in new],
    }


def write_changed_jobs(records: Sequence[Job]) -> Columns:
    return _JOB.write(records, _CHANGING)


def write_queues(records: Sequence[Job]) -> Columns:
    """Apart from the other columns, since setting this one rewrites its indexes."""
    return _JOB.write(records, ["id", "queue"])


def write_changed_attempts(records: Sequence[Attempt]) -> Columns:
    return _ATTEMPT.write(records, _COURSE)


def write_specs(records: Sequence[Job]) -> Columns:
    return {
        "job": [job.id for job in records],
        "revision": [job.revision for job in records],
        "spec": [json_text(job.spec) for job in records],
    }


def read_jobs(found: Result[Any]) -> list[Job]:
    """From the rows of JOBS. They have no attempts yet."""
    parts = (transposed(found.keys(), some) for some in found.partitions(_READ_AT_ONCE))
    return [job for columns in parts for job in _jobs_in(columns)]


def _jobs_in(columns: Columns) -> list[Job]:
    try:
        return _JOB.read(columns, spec=_specs, submitter=_submitters)
    except UNREADABLE:
        found = _JOB.read_each(columns, spec=_specs, submitter=_submitters)
        return [*map(_salvaged, found, columns["name"], columns["user"])]


def _salvaged(found: tuple[Job, str], name: str, user: str) -> Job:
    job, problem = found
    if problem:
        job.fault = _UNREADABLE.format(problem)
        job.spec, job.submitter = job.spec or placeholder(name), job.submitter or Submitter(user)
    return job


def read_attempts(found: Result[Any], faults: dict[str, str]) -> list[Attempt]:
    """Adds to `faults` the jobs that have an attempt that cannot be read whole."""
    columns = _columns(found)
    try:
        return _ATTEMPT.read(columns)
    except UNREADABLE:
        salvaged = [*_ATTEMPT.read_each(columns)]
        faults |= {a.job: _UNREADABLE.format(problem) for a, problem in salvaged if problem}
        return [attempt for attempt, _ in salvaged]


def read_events(found: Result[Any]) -> list[Event]:
    return _EVENT.read(_columns(found))


def attach(job: Job, attempts: Sequence[Attempt]) -> None:
    """Give a job those of its attempts, listed oldest first, that belong to its current run."""
    if job.fault and not job.spec.roles:
        job.spec = placeholder(job.spec.name, attempts)
    if job.state not in (JobState.QUEUED, JobState.SUSPENDED):
        job.attempts = {(a.role, a.index): a for a in attempts if a.run == job.run}
        for attempt in job.attempts.values():
            job.starting += attempt.state is AttemptState.STARTING
            job.live += attempt.outcome is None


def _columns(found: Result[Any]) -> Columns:
    return transposed(found.keys(), found.all())


def _specs(columns: Columns) -> Iterable[ResolvedJob]:
    return map(read_spec, columns["spec"])


def _submitters(columns: Columns) -> Iterable[Submitter]:
    return map(_read_submitter, columns["user"], columns["groups"], columns["namespace"])


@lru_cache(maxsize=256)
def read_spec(text: str | None) -> ResolvedJob:
    [spec] = from_json([text or ""], ResolvedJob)
    return cast(ResolvedJob, spec)


@lru_cache(maxsize=4096)
def _read_submitter(user: str, groups: str, namespace: str | None) -> Submitter:
    return Submitter(user, from_json([groups], tuple[str, ...])[0], namespace)
