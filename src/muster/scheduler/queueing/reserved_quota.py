"""Quota that is never lent: a queue's `kept` amounts, and its advance reservations (`bookings`)."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter

from muster.model.queue.spec import Booking, QueueSpec
from muster.scheduler.resources import (
    ZERO,
    ResourceLayout,
    ResourceVector,
    maximum,
    minimum,
    restrict,
    subtract,
)
from muster.scheduler.state.queue_tree import Queue, QueueTree, Tenant


class ReservedQuota:
    def __init__(self, tree: QueueTree, layout: ResourceLayout) -> None:
        self.over_quota: dict[Tenant, None] = {}  # to recheck when capacity is freed
        self.owners = {
            queue: queue.spec
            for queue in tree.queues.values()
            if isinstance(queue.spec, QueueSpec) and (queue.spec.kept or queue.spec.bookings)
        }
        self._layout = layout
        self._root = tree.root
        self._below: dict[Queue, dict[Queue, None]] = {}  # the tree, reduced to the owners
        for owner in self.owners:
            for queue in owner.ancestry():
                if queue.parent is not None:
                    self._below.setdefault(queue.parent, {})[queue] = None
        bookings = [booking for spec in self.owners.values() for booking in spec.bookings]
        self._boundaries = sorted({time for b in bookings for time in (b.start, b.end)})
        self.next_change = math.inf  # set by `advance`

    def advance(self, now: float) -> None:
        """An active advance reservation is also a guarantee, so lent capacity is reclaimed."""
        position = bisect_right(self._boundaries, now)
        self.next_change = (
            self._boundaries[position] if position < len(self._boundaries) else math.inf
        )
        for queue, spec in self.owners.items():
            reserved = self._layout.unpack(self._reserved(spec, now, now))
            queue.guarantee = self._layout.bounds(Counter(queue.guaranteed) | Counter(reserved))

    def available_to(
        self, queue: Queue, idle: ResourceVector, now: float, until: float
    ) -> ResourceVector:
        """How much of the idle capacity a job of this queue may take, if it runs to `until`."""
        path = set(queue.ancestry())
        free = subtract(idle, self._unused(self._root, path, now, until))
        # If too little is idle for all owners, each may still use its own.
        for above in path & self.owners.keys():
            own = minimum(idle, self.unused_by(above, now, now))
            free = maximum(free, own)
        return free

    def withheld_from(
        self, queue: Queue, wanted: ResourceVector, now: float, until: float
    ) -> ResourceVector:
        """What must stay idle for other queues, of the resources that its own reserve lacks."""
        path = set(queue.ancestry())
        for above in path & self.owners.keys():
            wanted = restrict(wanted, subtract(wanted, self.unused_by(above, now, now)))
        return restrict(self._unused(self._root, path, now, until), wanted)

    def unused_by(self, queue: Queue, now: float, until: float) -> ResourceVector:
        spec = self.owners.get(queue)
        return subtract(self._reserved(spec, now, until), queue.used) if spec else ZERO

    def _unused(self, queue: Queue, path: set[Queue], now: float, until: float) -> ResourceVector:
        children = self._below.get(queue, ())
        below = sum((self._unused(child, path, now, until) for child in children), ZERO)
        return below if queue in path else maximum(below, self.unused_by(queue, now, until))

    def _reserved(self, spec: QueueSpec, now: float, until: float) -> ResourceVector:
        """The peak that is reserved between `now` and `until`, which is infinite if unknown."""
        overlapping = [booking for booking in spec.bookings if _overlaps(booking, now, until)]
        peak = ZERO
        for time in {max(booking.start, now) for booking in overlapping}:
            active = (b.resources for b in overlapping if b.start <= time < b.end)
            peak = maximum(peak, sum(map(self._layout.pack, active), ZERO))
        return self._layout.pack(spec.kept) + peak


def _overlaps(booking: Booking, now: float, until: float) -> bool:
    end = now + booking.lead if until == math.inf else until
    return now < booking.end and (booking.start <= now or booking.start < end)
