"""Capacity that is set aside for a pending request."""

from __future__ import annotations

import math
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
    """The tasks that a job will start once the tasks that it awaits are gone.

    A claim made by preemption is exclusive. A reservation awaits tasks that end by themselves, and
    other jobs may backfill its capacity if they cannot delay it.
    """

    request: PendingRequest
    is_reservation: bool
    tasks: list[Allocation]  # empty if it waits only for quota
    start: float  # when the capacity is expected to be free
    expires: float  # when it is planned again
    awaited: dict[Allocation, None] = field(default_factory=dict)
    planned: dict[NodeState, list[Allocation]] = field(default_factory=dict)
    borrowers: set[str] = field(default_factory=set)  # jobs to preempt once it can start
    lapses: float = math.inf  # when a job that it awaits no longer has an end in sight
    term: float = 0.0  # seconds from planning to expiry
    ignored: bool = False
    dirty: bool = False  # an awaited task has ended, or quota was released
    is_move: bool = False  # it keeps new nodes for a job that defragmentation has evicted

    def apply(self, awaited: Iterable[Allocation]) -> None:
        for task in self.tasks:
            self.planned.setdefault(task.node, []).append(task)
        self.wait_for(awaited)
        for node in self.planned:
            node.claims = sorted([*node.claims, self], key=attrgetter("is_reservation", "start"))
            node.recount()

    def withdraw(self) -> None:
        for task in self.awaited:
            task.awaited_by = tuple(claim for claim in task.awaited_by if claim is not self)
        for node in self.planned:
            node.claims.remove(self)
            node.recount()

    def wait_for(self, tasks: Iterable[Allocation]) -> None:
        for task in tasks:
            if task not in self.awaited:
                self.awaited[task] = None
                task.awaited_by += (self,)


@contextmanager
def ignoring(claims: list[Claim]) -> Iterator[None]:
    """Treat the capacity of these claims as free, within the block."""
    nodes = {node: node.recounts for claim in claims for node in claim.planned}
    for claim in claims:
        claim.ignored = True
    for node in nodes:
        if node.claimed:  # the others have nothing idle to gain
            node.recount()
    try:
        yield
    finally:
        for claim in claims:
            claim.ignored = False
        for node, recounts in nodes.items():
            if node.recounts != recounts:
                node.recount()
