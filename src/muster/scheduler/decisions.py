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
    """Stop tasks to make room. They hold their room until they are released."""

    job: str
    tasks: list[TaskKey] | None  # elastic extras; None takes the whole gang
    reason: str


Decision = Start | Evict


class Decisions:
    """One turn's, merged so that each job has one."""

    __slots__ = ("begun", "evicted", "firm", "started")

    def __init__(self) -> None:
        self.started: dict[str, list[Allocation]] = {}
        self.evicted: dict[str, Evict] = {}
        self.begun: set[JobInfo] = set()  # their whole gangs are among the started tasks
        self.firm: set[JobInfo] = set()  # what they were given is not taken back

    def start(self, ticket: PendingRequest, tasks: list[Allocation], *, firm: bool) -> None:
        job = ticket.job
        if ticket.role is None:
            self.begun.add(job)
        if firm or job.external or job.owed:
            self.firm.add(job)
        if job.id in self.started:
            self.started[job.id] += tasks
        else:
            self.started[job.id] = tasks

    def take_back(self, job: JobInfo, tasks: list[Allocation]) -> list[Allocation]:
        """Returns those of the tasks that this turn had started."""
        given, unwanted = self.started.pop(job.id, []), set(tasks)
        if kept := [task for task in given if task not in unwanted]:
            self.started[job.id] = kept
        return [task for task in given if task in unwanted]

    def evict(self, job: str, extras: list[Allocation] | None, reason: str) -> None:
        if extras is None or job not in self.evicted:
            self.evicted[job] = Evict(job, None if extras is None else [], reason)
        if (tasks := self.evicted[job].tasks) is not None:
            tasks += [(task.role, task.index) for task in extras or ()]

    def made(self) -> list[Decision]:
        made: list[Decision] = [*self.evicted.values()]
        for job, tasks in self.started.items():
            placements = [Placement(t.role, t.index, t.host.name, t.devices) for t in tasks]
            made.append(Start(job, placements))
        return made
