"""API replies about jobs, the server and its clusters.

These are plain dataclasses: importing Pydantic would add half to the time of a short command.
Readers ignore fields that they do not know, so an older client can use a newer server.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from muster.model.state.job import JobState, Usage
from muster.model.state.parents import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskStatus:
    """One attempt of one task. A task that has yet to be placed has no `attempt`."""

    name: str
    role: str
    index: int
    state: str  # queued, starting, running or stopping; then how it ended, such as succeeded
    attempt: int | None = None
    node: str | None = None
    gpus: tuple[int, ...] = ()
    host: str | None = None
    ports: dict[str, int]
    started_at: datetime | None = None
    finished_at: datetime | None = None
    exit_code: int | None = None
    reason: str = ""
    usage: Usage | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """The task that failed first, in the latest run that failed."""

    task: str
    attempt: int
    exit_code: int | None
    reason: str
    last_lines: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class JobEvent:
    at: datetime
    kind: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberCounts:
    """Where the members of an array, a workflow or a schedule stand."""

    total: int  # for a schedule, the runs so far
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    skipped: int
    not_run: int = 0  # those of `failed` that never started, since one before them did not succeed


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleStatus:
    id: str
    name: str
    user: str
    cron: str
    timezone: str
    paused: bool
    next_at: datetime | None
    runs: MemberCounts
    missed: int  # due times for which no run was made


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSummary:
    """A job, as a list shows it."""

    id: str
    name: str
    user: str
    queue: str
    priority: int
    state: JobState
    reason: str
    exit_code: int | None
    min_tasks: int
    max_tasks: int
    resources: dict[str, int | float | str]  # of the smallest gang, spelt as in a job file
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    kind: Kind = Kind.JOB
    members: MemberCounts | None = None
    member_of: str | None = None
    member_index: int | None = None
    values: dict[str, str] = field(default_factory=dict)  # what its sweep gave this member
    run_seconds: float | None = None  # of the runs that have ended; a parent has none of its own
    running_since: datetime | None = None  # the start of the run that is under way
    not_run: bool = False  # it failed only because a job that it runs after did not succeed
    namespace: str | None = None  # if it came from Kubernetes
    external: bool = False  # someone else creates its pods

    @property
    def ran_for(self) -> float | None:
        """In seconds, without the time that it was queued or suspended between its runs."""
        now = datetime.now(UTC)
        if self.started_at is None or self.run_seconds is None:
            start = self.started_at
            return ((self.finished_at or now) - start).total_seconds() if start else None
        return self.run_seconds + (now - (self.running_since or now)).total_seconds()


@dataclass(frozen=True, slots=True, kw_only=True)
class JobStatus(JobSummary):
    """A job with its tasks and its history."""

    tasks: tuple[TaskStatus, ...]
    earlier_attempts: tuple[TaskStatus, ...]
    failure: Failure | None
    retries_used: int
    preemptions: int
    events: tuple[JobEvent, ...]
    spec: dict[str, Any]  # as a job file
    advice: tuple[str, ...] = ()  # on requests that are far above what was used
    warnings: tuple[str, ...] = ()  # on what the job asks for and does not get


@dataclass(frozen=True, slots=True, kw_only=True)
class JobPage:
    jobs: tuple[JobSummary, ...]
    next: str | None  # the `cursor` of the following page


@dataclass(frozen=True, slots=True, kw_only=True)
class Why:
    """Why a job is in its state and, if it waits, what would change that."""

    id: str
    name: str
    state: JobState
    reason: str
    cause: str | None = None  # a short, stable word for programs, such as `room` or `quota`
    remedy: str | None = None
    ahead: tuple[JobSummary, ...] = ()
    expected_start: datetime | None = None
    forecast_basis: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerInfo:
    version: str
    pid: int
    started_at: datetime
    user: str  # whom the request's token stands for
    simulated: bool = False  # its nodes do not exist, and its tasks run nothing


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterStatus:
    name: str
    state: str  # connecting, ready, drained or unreachable; if unreachable, the rest is stale
    reason: str = ""
    since: datetime | None = None  # when it stopped answering
    version: str = ""
    nodes: int = 0
    ready_nodes: int = 0
    tasks: int = 0
    spec: dict[str, Any]  # as a cluster file


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One check of a cluster's set-up."""

    cluster: str
    check: str
    problem: str | None = None
    remedy: str | None = None
    required: bool = True  # if false, only one feature is affected


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    """When a waiting job is expected to start."""

    start: float | None = None  # seconds since the epoch, or None if there is no estimate
    basis: str  # what the estimate assumes, or why there is none
