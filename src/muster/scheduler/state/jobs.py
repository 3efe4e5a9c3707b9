"""The scheduler's own record of a job, and of each of its requests for room."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.state.job import ExternalWorkload, Submitter, TaskKey
from muster.scheduler.requests.classes import RequestClass
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.nodes import Allocation

if TYPE_CHECKING:
    from muster.scheduler.state.queue_tree import QuotaLimit, UserNode


OVERSTAY = 300.0  # past its grace, after which a stopping task's room is no longer counted on

# Gangs before growth; then by service or size; then by age. The last number is unique.
Rank = tuple[int, float, float, int, int, "PendingRequest"]


@dataclass(slots=True)
class TaskIndexes:
    """Of one role of a job that may get more tasks."""

    live: int
    full_below: int = 0  # no index that it may grow into is vacant below this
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
    number: int  # its place among the jobs of one instant
    since: float  # when its present wait began
    run_seconds: float  # seconds, in earlier runs
    evictions: int
    member: UserNode
    gang: Gang
    series: str  # the key of its run-time history
    priority: float = 0  # with its queues'; a best-effort job's is below all others
    preemptible: bool = True
    elastic: bool = False  # its gang is, or it is a guest
    limits: tuple[QuotaLimit, ...] = ()
    length: float = math.inf  # the longest that a run is expected to take
    urgent: bool = False  # it goes before all priorities
    started: float | None = None
    placed: float = -math.inf  # when it was last given a task
    unseen: bool = False  # it has never run, and no turn has been taken since it came
    grows: bool = True
    ending: bool = False
    evicted: bool = False  # as a whole
    tasks: dict[TaskKey, Allocation] = field(default_factory=dict)
    leaving: int = 0  # how many of its tasks have been told to stop
    tickets: tuple[PendingRequest, ...] = ()
    external: ExternalWorkload | None = None
    owed: dict[TaskKey, bool] | None = None  # tasks that it lacks, and whether each is a restart
    seats: dict[str, TaskIndexes] | None = None
    home: Node | None = None  # one of its nodes, whose cluster and rack it must keep to

    @property
    def loses_little(self) -> bool:
        return self.spec.checkpoints is not None or self.spec.best_effort

    def is_extra(self, task: Allocation) -> bool:
        return task.index >= self.gang.roles[task.role].count

    def leaves_singly(self, task: Allocation) -> bool:
        """Whether the job goes on if just this task is evicted."""
        if self.external is not None and self.external.loose:
            return task.role not in self.external.pinned
        return self.is_extra(task)

    def seats_of(self, role: str) -> TaskIndexes:
        if self.seats is None:
            self.seats = {}
        if role not in self.seats:
            self.seats[role] = TaskIndexes(sum(name == role for name, _ in self.tasks))
        return self.seats[role]

    def vacancies(self, role: str, most: int) -> list[int]:
        """The indexes that its next tasks would get: those that it is owed, then the lowest."""
        if self.ending or role not in self.gang.roles:
            return []
        indexes = [index for name, index in self.owed or () if name == role]
        part, seats = self.gang.roles[role], self.seats_of(role)
        if self.external is not None:
            most = max(min(most, self.external.demand.get(role, 0) - seats.live), 0)
            first, end = 0, seats.live + most
        else:
            first, end = part.count, part.most if self.grows and self.tasks else 0
        seats.full_below = max(seats.full_below, first)
        while (role, seats.full_below) in self.tasks:
            seats.full_below += 1
        free = (i for i in range(seats.full_below, end) if (role, i) not in self.tasks)
        more = list(islice((index for index in free if index not in indexes), most))
        return (indexes + more)[:most]

    def has_claim_to(self, role: str, index: int) -> bool:
        """Whether this task replaces one whose room has only just been given back."""
        if self.external is None:
            return bool(self.owed and self.owed.get((role, index)))
        return index < self.gang.roles[role].count and index not in self.seats_of(role).evicted

    def exit_deadline(self, now: float) -> float:
        return now + self.spec.grace + OVERSTAY

    def unsaved(self, now: float) -> float:
        """Seconds of work that an eviction would lose."""
        ran = 0.0 if self.started is None else max(now - self.started, 0.0)
        return ran % self.spec.checkpoints if self.spec.checkpoints else ran


@dataclass(slots=True, eq=False)
class PendingRequest:
    """A job waits for room for its gang or, if `role` is set, for one more task."""

    job: JobInfo
    gang: Gang
    role: str | None
    shape: RequestClass
    rank: Rank | None = None  # set while it stands in line
    hold: Claim | None = None  # set while room is held for it instead
