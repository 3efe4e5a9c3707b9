"""Caps on what a queue, a user, a group, or a queue's non-preemptible jobs hold at once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from muster.scheduler.state.resource_vector import FIELD, Bounds, ResourceVector

if TYPE_CHECKING:
    from muster.scheduler.state.claims import Claim
    from muster.scheduler.state.queue_tree import Queue, ShareNode


@dataclass(slots=True, eq=False)
class QuotaLimit:
    queue: Queue
    kind: Literal["max", "user", "group", "non_preemptible"]
    bounds: Bounds
    user: str | None = None
    group: str | None = None
    used: ResourceVector = 0
    holds: list[Claim] = field(default_factory=list)  # their gangs count as if they ran
    sleepers: dict[ShareNode, None] = field(default_factory=dict)  # to wake when `used` falls

    def taken(self, passing: Collection[Claim] = ()) -> ResourceVector:
        taken = self.used
        for hold in self.holds:
            if not hold.lifted and hold not in passing:
                taken += hold.ticket.gang.charge
        return taken

    def shortfall(self, charge: ResourceVector, taken: ResourceVector) -> ResourceVector:
        """By how much a request is over, in the resources that it asks for."""
        short = 0
        for at, bound in self.bounds:
            if wanted := charge >> at & FIELD:
                over = (taken >> at & FIELD) + wanted - bound
                if over > 0:
                    short += over << at
        return short

    def headroom(self, taken: ResourceVector) -> Bounds:
        return tuple((at, max(bound - (taken >> at & FIELD), 0)) for at, bound in self.bounds)
