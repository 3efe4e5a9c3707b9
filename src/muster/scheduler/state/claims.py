"""Room that is promised to a waiting job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from muster.scheduler.state.nodes import Allocation, NodeState

if TYPE_CHECKING:
    from muster.scheduler.state.jobs import PendingRequest


@dataclass(slots=True, eq=False)
class Claim:
    """The tasks that a job will start, once those that it awaits are gone.

    After an eviction nobody else may use the room. A reservation awaits tasks that end by
    themselves, and lets others use the room as long as they cannot delay it.
    """

    ticket: PendingRequest
    reservation: bool
    tasks: list[Allocation]  # none if it waits only for quota
    start: float  # when it expects the room
    expires: float  # when it is planned afresh
    awaited: dict[Allocation, None] = field(default_factory=dict)
    planned: dict[NodeState, list[Allocation]] = field(default_factory=dict)
    borrowers: set[str] = field(default_factory=set)  # jobs that must leave when it can start
    foreseen: bool = True  # `start` is known, not guessed
    term: float = 0.0  # from when it was planned until it expires
    lifted: bool = False
    stirred: bool = False  # something that it awaited has gone
    moving: bool = False  # it only keeps room for a job that is about to wait again

    def impose(self, awaited: Iterable[Allocation]) -> None:
        for task in self.tasks:
            self.planned.setdefault(task.host, []).append(task)
        self.wait_for(awaited)
        for host in self.planned:
            host.holds = sorted([*host.holds, self], key=attrgetter("reservation", "start"))
            host.recount()

    def withdraw(self) -> None:
        for task in self.awaited:
            task.awaited_by = tuple(hold for hold in task.awaited_by if hold is not self)
        for host in self.planned:
            host.holds.remove(self)
            host.recount()

    def wait_for(self, tasks: Iterable[Allocation]) -> None:
        for task in tasks:
            if task not in self.awaited:
                self.awaited[task] = None
                task.awaited_by += (self,)


@contextmanager
def lifted(holds: list[Claim]) -> Iterator[None]:
    """Look at the cluster as if these holds were not there."""
    hosts = {host: None for hold in holds for host in hold.planned}

    def turn(on: bool) -> None:
        for hold in holds:
            hold.lifted = on
        for host in hosts:
            host.recount()

    turn(True)
    try:
        yield
    finally:
        turn(False)
