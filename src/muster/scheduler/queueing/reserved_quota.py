"""Room that is not lent: what queues keep always, and what they have booked for a time."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter

from muster.model.queue.spec import Booking, QueueSpec
from muster.scheduler.requests.resource_vector import (
    ResourceLayout,
    ResourceVector,
    least,
    less,
    only,
)
from muster.scheduler.state.queue_tree import Queue, QueueTree, ShareNode


class ReservedQuota:
    def __init__(self, tree: QueueTree, layout: ResourceLayout) -> None:
        self.sleepers: dict[ShareNode, None] = {}  # to wake when there is more room
        self.keepers = {
            queue: queue.spec
            for queue in tree.queues.values()
            if isinstance(queue.spec, QueueSpec) and (queue.spec.kept or queue.spec.bookings)
        }
        self._layout = layout
        self._root = tree.root
        self._below: dict[Queue, dict[Queue, None]] = {}  # the tree, cut down to the keepers
        for keeper in self.keepers:
            for queue in keeper.ancestry():
                if queue.parent is not None:
                    self._below.setdefault(queue.parent, {})[queue] = None
        bookings = [booking for spec in self.keepers.values() for booking in spec.bookings]
        self._moments = sorted({moment for b in bookings for moment in (b.start, b.end)})
        self.next_change = self._moments[0] if self._moments else None

    def advance(self, now: float) -> None:
        """While a booking is in force it is also a guarantee, so that lent room comes back."""
        place = bisect_right(self._moments, now)
        self.next_change = self._moments[place] if place < len(self._moments) else None
        for queue, spec in self.keepers.items():
            kept = self._layout.unpack(self._kept(spec, now, now))
            queue.guarantee = self._layout.bounds(Counter(queue.promised) | Counter(kept))

    def room_for(
        self, queue: Queue, idle: ResourceVector, now: float, until: float
    ) -> ResourceVector:
        """How much of the idle room a job of this queue may take, if it runs until then."""
        path = set(queue.ancestry())
        room = less(idle, self._unused(self._root, path, now, until))
        # With too little for all keepers, each may still use its own.
        for above in path & self.keepers.keys():
            own = least(idle, self.unused_by(above, now, now))
            room += less(own, room)
        return room

    def withheld_from(
        self, queue: Queue, wanted: ResourceVector, now: float, until: float
    ) -> ResourceVector:
        """What must stay idle for others, of the resources that are wanted and not its own."""
        path = set(queue.ancestry())
        for above in path & self.keepers.keys():
            wanted = only(wanted, less(wanted, self.unused_by(above, now, now)))
        return only(self._unused(self._root, path, now, until), wanted)

    def unused_by(self, queue: Queue, now: float, until: float) -> ResourceVector:
        spec = self.keepers.get(queue)
        return less(self._kept(spec, now, until), queue.used) if spec else 0

    def _unused(self, queue: Queue, path: set[Queue], now: float, until: float) -> ResourceVector:
        below = sum(self._unused(child, path, now, until) for child in self._below.get(queue, ()))
        return below if queue in path else below + less(self.unused_by(queue, now, until), below)

    def _kept(self, spec: QueueSpec, now: float, until: float) -> ResourceVector:
        """The most that is kept at any time during the run. An unknown end is infinity."""
        met = [booking for booking in spec.bookings if _meets(booking, now, until)]
        peak = 0
        for moment in {max(booking.start, now) for booking in met}:
            booked = sum(self._layout.pack(b.resources) for b in met if b.start <= moment < b.end)
            peak += less(booked, peak)
        return self._layout.pack(spec.kept) + peak


def _meets(booking: Booking, now: float, until: float) -> bool:
    end = now + booking.lead if until == math.inf else until
    return now < booking.end and (booking.start <= now or booking.start < end)
