"""The scheduler's record of a job, and of each of its pending requests."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.state.job import ExternalWorkload, Guard, Job, Submitter, TaskKey
from muster.scheduler.requests.classes import RequestClass
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.nodes import Allocation

if TYPE_CHECKING:
    from muster.scheduler.state.queue_tree import Association, QuotaLimit


EXIT_MARGIN = 300.0  # seconds past its grace after which a terminating task counts as stuck

# Gangs before elastic growth, then the queue order's rank, then age. The last number is unique.
Rank = tuple[int, float, float, int, int, "PendingRequest"]


@dataclass(slots=True)
class TaskIndexes:
    """The task indexes in use by one role of a job that may grow."""

    live: int
    full_below: int = 0  # it has no vacant index to grow into below this
    evicted: set[int] = field(default_factory=set)  # indexes whose task has ever been evicted

    def vacate(self, index: int, *, evicted: bool) -> None:
        self.live -= 1
        self.full_below = min(self.full_below, index)
        if evicted:
            self.evicted.add(index)


@dataclass(slots=True, eq=False)
class JobInfo:
    id: str
    spec: ResolvedJob
    submitter: Submitter
    submitted: float
    number: int  # breaks ties between jobs submitted at the same time
    since: float  # when its current wait began
    run_seconds: float  # of earlier runs
    preemptions: int
    assoc: Association
    gang: Gang
    series: str  # the key of its run-time history
    priority: float = 0  # includes its queues' priorities; lowest for a best-effort job
    preemptible: bool = True
    guard: Guard = Guard.NONE
    elastic: bool = False  # its gang is elastic, or it is an external workload
    is_yielding: bool = False  # it runs, and has work that jobs of its own priority may preempt
    excluded: Collection[tuple[str, str]] = ()  # the users' job names that it keeps away
    lost_seconds: float = 0.0  # of its earlier runs, which preemptions undid
    shrunk_at: float = -math.inf  # when an elastic replica was last evicted
    regrow_pause: float = 0.0  # from then until it may preempt in order to grow
    limits: tuple[QuotaLimit, ...] = ()
    length: float = math.inf  # an upper estimate of its run time
    urgent: bool = False  # it goes before every priority: it has aged, or restarts at once
    started: float | None = None
    placed: float = -math.inf  # when it was last given a task
    is_new: bool = False  # it has never run, and arrived after the last cycle
    grows: bool = True
    ending: bool = False
    evicted: bool = False  # the whole job, not only elastic tasks
    tasks: dict[TaskKey, Allocation] = field(default_factory=dict)
    terminating: int = 0  # how many of its tasks have been told to stop
    requests: tuple[PendingRequest, ...] = ()
    external: ExternalWorkload | None = None
    missing_tasks: dict[TaskKey, bool] | None = None  # True for a restart
    withheld: frozenset[TaskKey] = frozenset()  # it does not grow into these
    task_indexes: dict[str, TaskIndexes] | None = None
    anchor_node: Node | None = None  # one of its nodes; it grows only in that cluster or rack

    @property
    def is_cheap_to_preempt(self) -> bool:
        return self.spec.checkpoints is not None or self.spec.best_effort

    @property
    def preempts(self) -> bool:
        return self.external is None or self.external.preempts

    def is_elastic_task(self, task: Allocation) -> bool:
        role_req = self.gang.roles[task.role]
        return task.index >= role_req.count and not self.spec.roles[task.role].replicas.run_all

    def can_lose(self, task: Allocation) -> bool:
        """Whether the job keeps running if only this task is evicted."""
        if self.external is not None and self.external.loose:
            return task.role not in self.external.pinned
        return self.is_elastic_task(task)

    def indexes_of(self, role: str) -> TaskIndexes:
        if self.task_indexes is None:
            self.task_indexes = {}
        if role not in self.task_indexes:
            self.task_indexes[role] = TaskIndexes(sum(name == role for name, _ in self.tasks))
        return self.task_indexes[role]

    def next_indexes(self, role: str, limit: int) -> list[int]:
        """The indexes that its next tasks would get: missing tasks first, then the lowest free."""
        if self.ending or role not in self.gang.roles:
            return []
        indexes = [index for name, index in self.missing_tasks or () if name == role]
        role_req, task_indexes = self.gang.roles[role], self.indexes_of(role)
        if self.external is not None:
            limit = max(min(limit, self.external.demand.get(role, 0) - task_indexes.live), 0)
            first, end = 0, task_indexes.live + limit
        else:
            first, end = role_req.count, role_req.max_count if self.grows and self.tasks else 0
        task_indexes.full_below = max(task_indexes.full_below, first)
        while (role, task_indexes.full_below) in self.tasks:
            task_indexes.full_below += 1
        free = (i for i in range(task_indexes.full_below, end) if (role, i) not in self.tasks)
        free = (i for i in free if (role, i) not in self.withheld)
        more = list(islice((index for index in free if index not in indexes), limit))
        return (indexes + more)[:limit]

    def note_missing(self, record: Job) -> None:
        missing = (key for key in sorted(record.owed) if key not in self.tasks)
        self.missing_tasks = {key: key in record.attempts for key in missing}
        self.withheld = record.withheld()

    def is_replacement(self, role: str, index: int) -> bool:
        """Whether this task replaces one that has only just ended."""
        if self.external is None:
            return bool(self.missing_tasks and self.missing_tasks.get((role, index)))
        return index < self.gang.roles[role].count and index not in self.indexes_of(role).evicted

    def exit_deadline(self, now: float) -> float:
        return now + self.spec.grace + EXIT_MARGIN

    def unsaved(self, now: float) -> float:
        """Seconds of work since the last checkpoint, which preemption would lose."""
        ran = 0.0 if self.started is None else max(now - self.started, 0.0)
        return ran % self.spec.checkpoints if self.spec.checkpoints else ran


@dataclass(slots=True, eq=False)
class PendingRequest:
    """A request to start a job's gang or, if `role` is set, one more task."""

    job: JobInfo
    gang: Gang
    role: str | None
    req_class: RequestClass
    rank: Rank | None = None  # set while it is in the pending queue
    claim: Claim | None = None  # set while it has a claim instead

    @property
    def is_optional(self) -> bool:
        return self.role is not None and not self.job.missing_tasks
