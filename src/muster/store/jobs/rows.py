"""How jobs, attempts and events lie in their tables."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import Result, select

from muster.model.job import alike
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt, AttemptState, Event, Job, JobState, Submitter
from muster.model.state.service import ServiceState
from muster.store.db.row_codec import Columns, RowCodec, from_json, json_text, to_json, transposed
from muster.store.jobs import service_codec
from muster.store.records import NewJob
from muster.store.tables import attempts, events, jobs, specs

_JOB = RowCodec(Job, jobs, {"JobSpec": JobSpec, "ServiceState": ServiceState})
_ATTEMPT = RowCodec(Attempt, attempts)
_EVENT = RowCodec(Event, events)
_FIXED = (
    "submitted_at",
    "member_of",
    "member_index",
    "service_state",
)  # `service_state` is written by hand
_PLAIN = [name for name in _JOB.names if name != "service_state"]
_CHANGING = [name for name in _JOB.names if name not in (*_FIXED, "queue")]
_PLACEMENT = ("run", "node", "devices", "placed_at", "revision", "adopted", "host", "ports")
_COURSE = [name for name in _ATTEMPT.names if name not in _PLACEMENT]
_READ_AT_ONCE = 500  # rows, whose memory the next ones then use again

JOBS = select(*_JOB.selected("user", "groups", "namespace"), specs.c.spec).join(
    specs, (specs.c.job == jobs.c.id) & (specs.c.revision == jobs.c.revision)
)
ATTEMPTS = select(*_ATTEMPT.selected()).order_by(*attempts.primary_key)
EVENTS = select(*_EVENT.selected()).order_by(events.c.seq)

write_attempts, write_events = _ATTEMPT.write, _EVENT.write


def write_new_jobs(new: Sequence[NewJob]) -> Columns:
    records = [each.job for each in new]
    return _JOB.write(records, _PLAIN) | {
        "service_state": _write_serving(records),
        "name": [job.spec.name for job in records],
        "user": [job.submitter.user for job in records],
        "groups": to_json([job.submitter.groups for job in records]),
        "namespace": [job.submitter.namespace for job in records],
        "after": to_json([each.after for each in new]),
        "request_key": [each.idempotency and each.idempotency.key for each in new],
        "request_digest": [each.idempotency and each.idempotency.digest for each in new],
    }


def write_changed_jobs(records: Sequence[Job]) -> Columns:
    return _JOB.write(records, _CHANGING) | {"service_state": _write_serving(records)}


def write_changed_attempts(records: Sequence[Attempt]) -> Columns:
    return _ATTEMPT.write(records, _COURSE)


def write_specs(records: Sequence[Job]) -> Columns:
    return {
        "job": [job.id for job in records],
        "revision": [job.revision for job in records],
        "spec": [json_text(job.spec.dump()) for job in records],
    }


def read_jobs(found: Result[Any]) -> list[Job]:
    """From the rows of JOBS. They have no attempts yet."""
    parts = (transposed(found.keys(), some) for some in found.partitions(_READ_AT_ONCE))
    return [job for columns in parts for job in _jobs_in(columns)]


def _jobs_in(columns: Columns) -> list[Job]:
    return _JOB.read(
        columns,
        spec=map(_read_spec, columns["spec"]),
        submitter=map(_read_submitter, columns["user"], columns["groups"], columns["namespace"]),
        service_state=(
            t and service_codec.read(json.loads(t), _read_spec) for t in columns["service_state"]
        ),
    )


def read_attempts(found: Result[Any]) -> list[Attempt]:
    return _ATTEMPT.read(_columns(found))


def read_events(found: Result[Any]) -> list[Event]:
    return _EVENT.read(_columns(found))


def attach(job: Job, attempts: Iterable[Attempt]) -> None:
    """Give a job those of its attempts, listed oldest first, that belong to its current run."""
    if job.state not in (JobState.QUEUED, JobState.SUSPENDED):
        job.attempts = {(a.role, a.index): a for a in attempts if a.run == job.run}
        for attempt in job.attempts.values():
            job.starting += attempt.state is AttemptState.STARTING
            job.live += attempt.outcome is None


def _columns(found: Result[Any]) -> Columns:
    return transposed(found.keys(), found.all())


def _write_serving(records: Sequence[Job]) -> list[str | None]:
    return [
        json_text(service_codec.write(job.service_state)) if job.service_state else None
        for job in records
    ]


@lru_cache(maxsize=256)
def _read_spec(text: str) -> JobSpec:
    try:
        data = msgspec.json.decode(text)
    except msgspec.DecodeError:  # half a surrogate pair
        data = json.loads(text)
    return alike.parse(data)


@lru_cache(maxsize=4096)
def _read_submitter(user: str, groups: str, namespace: str | None) -> Submitter:
    return Submitter(user, from_json([groups], tuple[str, ...])[0], namespace)
