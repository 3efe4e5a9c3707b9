"""What the scheduler decides."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.state.job import Placement, TaskKey
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation


@dataclass(slots=True)
class Start:
    """Start a waiting job's whole gang, or add tasks to a running elastic job."""

    job: str
    placements: list[Placement]


@dataclass(slots=True)
class Evict:
    """Stop tasks for a preemptor. They keep their allocations until they are released."""

    job: str
    tasks: list[TaskKey] | None  # single tasks of an elastic job; None for the whole job
    reason: str


Decision = Start | Evict


class Decisions:
    """The decisions of one cycle, merged so that each job has at most one."""

    __slots__ = ("begun", "evicted", "firm", "started")

    def __init__(self) -> None:
        self.started: dict[str, list[Allocation]] = {}
        self.evicted: dict[str, Evict] = {}
        self.begun: set[JobInfo] = set()  # jobs whose whole gang was started
        self.firm: set[JobInfo] = set()  # jobs whose starts cannot be undone

    def start(self, request: PendingRequest, tasks: list[Allocation], *, firm: bool) -> None:
        job = request.job
        if request.role is None:
            self.begun.add(job)
        if firm or job.external or job.missing_tasks:
            self.firm.add(job)
        if job.id in self.started:
            self.started[job.id] += tasks
        else:
            self.started[job.id] = tasks

    def take_back(self, job: JobInfo, tasks: list[Allocation]) -> list[Allocation]:
        """Remove those of the tasks that this cycle started, and return them."""
        given, unwanted = self.started.pop(job.id, []), set(tasks)
        if staying := [task for task in given if task not in unwanted]:
            self.started[job.id] = staying
        return [task for task in given if task in unwanted]

    def evict(self, job: str, singles: list[Allocation] | None, reason: str) -> None:
        if singles is None or job not in self.evicted:
            self.evicted[job] = Evict(job, None if singles is None else [], reason)
        if (tasks := self.evicted[job].tasks) is not None:
            tasks += [(task.role, task.index) for task in singles or ()]

    def made(self) -> list[Decision]:
        made: list[Decision] = [*self.evicted.values()]
        for job, tasks in self.started.items():
            placements = [Placement(t.role, t.index, t.node.name, t.devices) for t in tasks]
            made.append(Start(job, placements))
        return made
