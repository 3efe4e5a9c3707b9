"""What an installation has run, in enough detail to replay it."""

from __future__ import annotations

from typing import Annotated

import msgspec
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from muster.model.job.redaction import redacted
from muster.model.job.resolve import resolve_part
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import encode_resources
from muster.model.state.job import Job, JobState
from muster.model.views.scheduler import View

_Job = Annotated[
    ResolvedJob,
    PlainValidator(lambda job: resolve_part(job, ResolvedJob)),
    PlainSerializer(lambda job: msgspec.to_builtins(job, enc_hook=encode_resources)),
    WithJsonSchema({"type": "object", "description": "Amounts are integers, and times seconds."}),
]


class HistoryJob(View):
    id: str
    spec: _Job
    user: str
    groups: tuple[str, ...] = ()
    namespace: str | None = None
    queue: str
    submitted_at: float
    ran: float | None = None
    """Seconds spent running so far, over all its runs. None if it never started."""
    state: JobState
    finished_at: float | None = None
    after: tuple[str, ...] = ()
    """Ids of the jobs that it ran after."""

    @classmethod
    def of(cls, job: Job, now: float, after: tuple[str, ...] = ()) -> HistoryJob:
        current = job.run_started_at is not None and not job.state.finished
        ran = job.run_seconds + (now - (job.run_started_at or 0.0) if current else 0.0)
        return cls(
            id=job.id,
            spec=redacted(job.spec, for_owner=False),
            user=job.submitter.user,
            groups=job.submitter.groups,
            namespace=job.submitter.namespace,
            queue=job.queue,
            submitted_at=job.submitted_at,
            ran=None if job.started_at is None else ran,
            state=job.state,
            finished_at=job.finished_at,
            after=after,
        )


class History(View):
    taken_at: float
    nodes: tuple[Node, ...]
    queues: QueueConfig
    jobs: tuple[HistoryJob, ...]
    """Finished and live jobs, oldest first."""
