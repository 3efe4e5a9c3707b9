"""What goes into the store and what comes out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from muster.model.auth.visibility import Visibility
from muster.model.cluster import ClusterSpec
from muster.model.launch import Origin
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Attempt, Event, Job, JobState
from muster.model.state.maintenance import DrainState
from muster.model.usage.ledger import Charge
from muster.store.alerts import Alert


@dataclass(frozen=True)
class SourceRequest:
    """A request in another system's protocol, which asks to be shown it again."""

    protocol: str
    name: str
    content: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class IdempotencyRecord:
    """Ties a submitter's idempotency key to what they sent with it."""

    key: str
    digest: str
    source_request: SourceRequest | None = None


@dataclass(frozen=True, slots=True)
class NewJob:
    job: Job
    after: tuple[str, ...] = ()  # ids of the jobs that its `after` named
    idempotency: IdempotencyRecord | None = None
    origin: Origin | None = None


@dataclass(frozen=True)
class BatchIdempotencyRecord:
    """For jobs that were submitted together. It lasts as long as the first of them."""

    user: str
    key: str
    digest: str
    ids: Sequence[str]


@dataclass(slots=True)
class Commit:
    """One transaction. A record may be listed both as new and as changed."""

    new_jobs: list[NewJob] = field(default_factory=list)
    new_attempts: Collection[Attempt] = ()
    jobs: Collection[Job] = ()
    attempts: Collection[Attempt] = ()
    respecified: Collection[Job] = ()  # their specs changed within one revision
    events: Sequence[Event] = ()
    queues: QueueConfig | None = None
    queues_text: str | None = None
    estimates: Mapping[str, Any] = field(default_factory=dict)  # None deletes an entry
    clusters: Mapping[str, ClusterSpec | None] = field(default_factory=dict)  # likewise
    drain_states: Mapping[str, DrainState | None] = field(default_factory=dict)
    alerts: Sequence[Alert] = ()
    charges: Sequence[Charge] = ()
    batch_records: Sequence[BatchIdempotencyRecord] = ()

    def __bool__(self) -> bool:
        changed = self.new_jobs or self.jobs or self.attempts or self.estimates or self.clusters
        return bool(changed or self.drain_states or self.charges) or self.queues is not None


@dataclass(frozen=True, slots=True)
class RecoveryState:
    """What a server resumes from."""

    queues: QueueConfig
    jobs: list[Job]  # the unfinished ones, oldest first
    estimates: dict[str, Any]
    clusters: list[ClusterSpec]
    installation: str
    drain_states: dict[str, DrainState]


@dataclass(frozen=True, slots=True)
class JobDetail:
    """A job with all that has happened to it, oldest first."""

    job: Job
    attempts: list[Attempt]
    events: list[Event]


@dataclass(frozen=True, slots=True)
class JobFilter:
    states: Collection[JobState] = ()
    name: str | None = None
    user: str | None = None
    queue: str | None = None  # and the queues below it
    member_of: str | None = None
    submitted_only: bool = False  # leave out all members
    within: Visibility | None = None
    search: str | None = None  # an id, or else a part of the name, in any case
    ended_since: float | None = None
    ended_before: float | None = None
