"""What Muster knows about a submitted job. Only `muster.lifecycle` changes these records.

Reports and events never change, but are not frozen: that would make each several times as dear.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING

from muster.model.backend import LOCAL_BACKEND, Capabilities
from muster.model.job.dialects import WITH_REFERENCES, pod_name_parts
from muster.model.state.parents import Dependency, Progress

if TYPE_CHECKING:  # clients import this module, and start faster without Pydantic
    from muster.model.job.resolved import ResolvedJob
    from muster.model.state.service import ServiceState

CANCEL_EXIT_CODE = 130  # as a shell gives it after Ctrl-C
_NO_CAPABILITIES = Capabilities()

TaskKey = tuple[str, int]  # role and index


def task_key(task: str) -> TaskKey:
    role, _, index = task.rpartition("-")
    return role, int(index)


class JobState(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SUSPENDED = "suspended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self in _FINISHED


_FINISHED = frozenset({JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED})


class AttemptState(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    ENDED = "ended"


class Outcome(StrEnum):
    """How an attempt ended, or why a whole run is ending."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    OUT_OF_MEMORY = "out_of_memory"
    CANNOT_START = "cannot_start"  # trying again would not help, as with a missing command
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    LOST = "lost"  # the platform's fault, so it costs no retry
    DEFERRED = "deferred"  # refused for now, as by a quota; like a loss, but never given up
    STOPPED = "stopped"  # by Muster, because another task ended the run
    SUSPENDED = "suspended"
    RESIZED = "resized"
    REPLACED = "replaced"  # a service had no more need of it
    UNHEALTHY = "unhealthy"
    HUNG = "hung"
    IDLE = "idle"  # its GPUs were
    INTERNAL_ERROR = "internal_error"  # see `Job.fault`


@dataclass(frozen=True, slots=True)
class Submitter:
    user: str
    groups: tuple[str, ...] = ()
    namespace: str | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """What an attempt's processes were measured to use."""

    cpu: float = 0.0  # cores, in the last sample
    memory: int = 0  # bytes, in the last sample
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    gpu: float | None = None  # how busy its devices were in the last sample, in whole GPUs
    gpu_memory: int | None = None  # bytes in use on its devices, in the last sample


@dataclass(slots=True, eq=False)
class Attempt:
    """One start of one task, on one node."""

    job: str
    role: str
    index: int
    number: int  # shared by the tasks that were placed together; the first is 1
    run: int
    node: str
    devices: tuple[int, ...]  # positions among the node's GPUs
    placed_at: float
    revision: int = 1  # of the job's spec
    adopted: bool = False  # created by someone else, such as a Spark driver
    state: AttemptState = AttemptState.STARTING
    host: str = ""
    ports: dict[str, int] = field(default_factory=dict)
    started_at: float | None = None
    ended_at: float | None = None
    stop_cause: Outcome | None = None  # why Muster asked it to stop
    outcome: Outcome | None = None
    exit_code: int | None = None  # 128 + N after signal N
    message: str = ""
    lost_peer: bool = False  # its log tail points to another task's failure
    usage: Usage | None = None
    backend: str = LOCAL_BACKEND  # its node's
    image: str = ""  # with its digest, if a cluster has said which it ran
    capabilities: Capabilities = _NO_CAPABILITIES  # its backend's; not stored
    wraps_up: bool = False  # see `Job.wraps_up`; not stored
    passed_probe: bool = False  # its readiness probe; not stored, since backends say so again

    @property
    def task(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def identity(self) -> tuple[str, str, int, int]:
        """The first fields of a report about it."""
        return self.job, self.role, self.index, self.number

    def length(self, now: float) -> float:
        """For how long it ran, or has run so far."""
        end = now if self.ended_at is None else self.ended_at
        return 0.0 if self.started_at is None else end - self.started_at

    @property
    def left_on_request(self) -> bool:
        """If so, its end does not end the run, whatever its outcome."""
        return self.stop_cause in (Outcome.PREEMPTED, Outcome.RESIZED)

    @property
    def name(self) -> str:
        """Unique and deterministic, so that starting it again does nothing."""
        return f"{self.job}-{self.role}-{self.index}-{self.number}"


@dataclass(slots=True)
class ExternalWorkload:
    """Marks a job whose tasks someone else creates, as a Spark driver creates its executors.

    An attempt of such a job is an allocation on a node, to which one of its tasks is then bound.
    Whoever creates the tasks also retries them, so one's end never ends the others.
    """

    origin: str  # names the group that the tasks belong to; one unfinished job has it at most
    demand: dict[str, int] = field(default_factory=dict)  # by role: how many tasks it could run
    loose: bool = False  # its tasks are evicted one by one, even below a role's minimum
    pinned: tuple[str, ...] = ()  # roles of a loose job that are never evicted
    dismissed: bool = False  # it was cancelled through Muster, so its waiting tasks go too
    preempts: bool = True
    suspends: bool = False  # it is an object that is suspended to stop it, and so can run again


@dataclass(frozen=True, slots=True)
class Bar:
    """Where a cluster's own rules keep a job from running, for now."""

    avoid: dict[str, dict[str, tuple[str, ...]]]  # by role, then by label
    reason: str
    is_total: bool  # no node of that cluster is left


class Guard(IntEnum):
    """What a disruption budget makes of a running job."""

    NONE = 0
    LAST_RESORT = 1
    NO_VICTIM = 2


@dataclass(slots=True)
class RestartState:
    """What a job remembers of its failures. Most jobs never have any."""

    pausing: dict[str, float] = field(default_factory=dict)  # by task: when its pause ends
    tolerated: dict[str, int] = field(default_factory=dict)  # by task: an attempt that broke no run
    restarts: dict[str, int] = field(default_factory=dict)  # by task or role: those that counted
    streaks: dict[str, int] = field(default_factory=dict)  # likewise: quick restarts in a row
    avoided_nodes: dict[str, float] = field(default_factory=dict)  # by node: until when to avoid it
    continued: int = 0  # how often it went on after its timeout
    overdue: bool = False  # it has missed its deadline, and that was reported
    # By elastic replica: until when the job does not grow into its index. None is the run's end.
    left_out: dict[str, float | None] = field(default_factory=dict)
    lost_at: float | None = None  # when a task was last lost in this run, which went on


@dataclass(slots=True, eq=False)
class Job:
    id: str
    spec: ResolvedJob
    submitter: Submitter
    queue: str
    submitted_at: float
    revision: int = 1
    state: JobState = JobState.QUEUED
    reason: str = ""  # while it is pending, the scheduler has the reason instead
    waits_for: tuple[str, ...] = ()  # ids of the jobs that it runs after, and that have yet to end
    not_before: float | None = None  # the end of the pause before a restart
    run: int = 0  # how often the gang has been placed
    last_attempt: int = 0
    retries_used: int = 0
    preemptions: int = 0
    losses: int = 0  # runs in a row that the platform lost soon after their start
    run_seconds: float = 0.0  # seconds spent in earlier runs
    lost_seconds: float = 0.0  # of work that preemptions undid, since no checkpoint covered it
    started_at: float | None = None  # of the first run
    run_placed_at: float | None = None
    run_started_at: float | None = None
    finished_at: float | None = None
    ending: Outcome | None = None  # set from the first cause until the run's last task is gone
    stop_at: float | None = None  # when to stop the other tasks of a failed run, if not at once
    exit_code: int | None = None
    first_failure: str | None = None  # the attempt that failed first, in the last failed run
    peer_key: str = field(default="", repr=False)  # by which its tasks know each other
    revoked_at: float | None = None  # its links' cookies and its service's key from before are void
    external: ExternalWorkload | None = None
    conditions: dict[str, Dependency] = field(default_factory=dict)  # for `waits_for`; else success
    skipped: bool = False  # it was cancelled as not needed, which is no failure of its parent
    progress: Progress | None = None  # set for a parent: an array, a workflow or a schedule
    members: int | None = None  # how many an array or a workflow has in all
    member_of: str | None = None
    member_index: int | None = None
    values: dict[str, str] = field(default_factory=dict)  # what its sweep gave this member
    owed: tuple[TaskKey, ...] = ()  # tasks that the running job lacks, and that are pending
    restart_state: RestartState | None = None
    service_state: ServiceState | None = None  # set for a service
    attempts: dict[TaskKey, Attempt] = field(default_factory=dict)  # each task's latest, this run
    starting: int = 0  # how many of `attempts` are still starting
    live: int = 0  # how many of `attempts` have not ended
    barred: dict[str, Bar] | None = None  # by backend; not stored, since backends say so again
    guard: Guard = Guard.NONE  # likewise
    unwanted: frozenset[TaskKey] = frozenset()  # optional tasks that it has no use for; not stored
    fault: str = ""  # why the server cannot handle it, so that it must fail; not stored

    @property
    def root(self) -> str:
        """The id of the job that was submitted, which has the submit context and the code."""
        return self.id.partition("-")[0] if self.member_of else self.id

    @property
    def is_active(self) -> bool:
        """Whether it has a run that is not ending."""
        return self.state in (JobState.STARTING, JobState.RUNNING) and self.ending is None

    def is_first(self, attempt: Attempt) -> bool:
        """Whether it is of the task that speaks for the job, as rank 0 does."""
        return attempt.index == 0 and attempt.role == next(iter(self.spec.roles), None)

    def spec_of(self, attempt: Attempt) -> ResolvedJob:
        """A service's tasks may run an earlier revision than the job's."""
        if self.service_state is None or attempt.revision == self.revision:
            return self.spec
        return self.service_state.earlier[attempt.revision]

    def hostname(self, role: str, index: int) -> str:
        """Of a task that has a network of its own. A lone restart keeps it.

        It is new for each run, so that no cached name leads to the last.
        """
        if self.spec.dialect not in WITH_REFERENCES:
            return f"{role}-{index}-{self.run}".lower().replace("_", "-")
        stem, end = pod_name_parts(self.spec, role, index)
        end = f"r{self.run}{end}" if self.run > 1 else end
        return re.sub("[._]", "-", stem[: 63 - len(end)] + end).lower()

    def wraps_up(self, attempt: Attempt) -> bool:
        """Whether it is stopped as no longer needed, so that its outputs count as finished."""
        scaled_away = self.ending is None and attempt.stop_cause is Outcome.RESIZED
        return bool(self.spec.outputs) and (scaled_away or self.ending is Outcome.SUCCEEDED)

    def ensure_restart_state(self) -> RestartState:
        self.restart_state = self.restart_state or RestartState()
        return self.restart_state

    def tolerates(self, attempt: Attempt) -> bool:
        state = self.restart_state
        return state is not None and state.tolerated.get(attempt.task) == attempt.number

    def awaited(self) -> set[TaskKey]:
        """The tasks that are to start in this run, now or after a pause."""
        paused = self.restart_state.pausing if self.restart_state else ()
        return {*self.owed, *map(task_key, paused)}

    def withheld(self) -> frozenset[TaskKey]:
        """The tasks that elastic growth must not start."""
        state = self.restart_state
        waiting = map(task_key, (*state.pausing, *state.left_out) if state else ())
        return self.unwanted.union(waiting)

    def await_nothing(self) -> None:
        self.owed = ()
        if self.restart_state:
            self.restart_state.pausing.clear()


@dataclass(slots=True)
class Placement:
    """The scheduler's choice for one task."""

    role: str
    index: int
    node: str
    devices: tuple[int, ...] = ()


@dataclass(slots=True)
class AttemptReport:
    job: str
    role: str
    index: int
    number: int


@dataclass(slots=True)
class AttemptStarted(AttemptReport):
    at: float
    message: str = ""
    image: str = ""


@dataclass(slots=True)
class AttemptEnded(AttemptReport):
    """No process of the attempt is left. STOPPED means that it ended because it was told to."""

    at: float
    outcome: Outcome
    exit_code: int | None = None
    message: str = ""
    lost_peer: bool = False
    usage: Usage | None = None
    node_is_broken: bool = False


Report = AttemptStarted | AttemptEnded


@dataclass(slots=True)
class AttemptSampled(AttemptReport):
    usage: Usage


@dataclass(slots=True)
class Event:
    """A line of a job's history."""

    job: str
    at: float
    kind: str
    message: str
