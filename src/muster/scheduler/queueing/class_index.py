"""Requests that would fare alike share a shape, so one failed trial answers for all of them.

A shape that did not fit sleeps. It wakes when a host gains room that one of its tasks could use.
"""

from __future__ import annotations

import math
from bisect import insort

from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.requests.classes import (
    ALL,
    LAST,
    URGENT,
    RequestClass,
    RequestKey,
    Scale,
    Scales,
)
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.requests.resource_vector import FIELD, ResourceVector
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import NodeState

_MAX_WATCHED = 64  # with more grown hosts than this, trying each woken shape is cheaper
_NEVER = 1 << 62


class RequestClasses:
    def __init__(self, cluster: Cluster) -> None:
        self.known: dict[tuple[object, ...], RequestClass] = {}  # by form
        self.levels: list[float] = []  # ascending
        self.at_level: dict[float, int] = {}
        self.charges = Scales()
        self.top_priority = LAST  # no shape's is higher
        self.asleep = 0
        self.non_preemptible = 0
        self.sociable = 0
        self.dormant = 0  # reserving for them is pointless before `dormant_until`
        self.dormant_until = math.inf
        self.grown: dict[
            NodeState, tuple[ResourceVector, int] | None
        ] = {}  # with the last answer for each
        self._cluster = cluster
        self._failed = 0  # tried since the last host grew
        self._calm = False  # the grown hosts are known to wake nobody
        self._fewest_gpus = 0  # no task of a sleeping shape needs less
        self._spare_indexes: list[int] = []
        self._tasks = Scales()
        self._totals = Scales()
        self._lengths = Scale()
        self._by_priority: dict[float, int] = {}
        self._above_priority: dict[float, int] = {}  # sums of those, as they are asked for
        self._by_filter: dict[Filter, int] = {}
        self._by_gang: dict[Gang, int] = {}
        self._borrowers = 0

    def of(self, job: JobInfo, gang: Gang, role: str | None) -> RequestClass:
        """For the job's gang or, with a `role`, for its next task."""
        queue, preemptible = job.member.queue, job.preemptible
        if role is None:
            urgent, cheap, length = job.urgent, job.spec.checkpoints is not None, job.length
        else:
            index, length = job.vacancies(role, 1)[0], math.inf
            urgent, cheap = job.has_claim_to(role, index), index >= job.gang.roles[role].count
        if urgent:
            level = URGENT
        elif queue.order.uses_job_priority or gang.best_effort:
            level = job.priority
        else:
            level = queue.priority
        borrows = gang.best_effort or (cheap and preemptible and not queue.policy.min_runtime)
        form = gang, level, job.priority, length, preemptible, borrows
        return self.known.get(form) or self._register(RequestKey(*form))

    def prune(self) -> None:
        """Forget the shapes that no request has."""
        kept = 0
        for form, shape in list(self.known.items()):
            if shape.tickets:
                kept |= shape.bit
            else:
                del self.known[form]
                self._spare_indexes.append(shape.index)
        self._spare_indexes.sort(reverse=True)
        for scale in (self.charges, self._tasks, self._totals, self._lengths):
            scale.keep(kept)
        self.at_level = {k: mask & kept for k, mask in self.at_level.items() if mask & kept}
        self._by_priority = {k: mask & kept for k, mask in self._by_priority.items() if mask & kept}
        self._by_filter = {k: mask & kept for k, mask in self._by_filter.items() if mask & kept}
        self._by_gang = {k: mask & kept for k, mask in self._by_gang.items() if mask & kept}
        self._above_priority.clear()
        self.levels = sorted(self.at_level)
        self.asleep &= kept
        self.dormant &= kept
        self.non_preemptible &= kept
        self._borrowers &= kept
        self.sociable &= kept

    def grew(self, host: NodeState) -> None:
        self.grown[host] = None
        self._failed = 0
        if host.free & FIELD >= self._fewest_gpus or host.holds or not host.open:
            self._calm = False
        if self.sociable:
            self.neighbours_changed()

    def sleep(self, shape: RequestClass, *, with_twins: bool) -> None:
        """Twins have the same gang, but may differ in what reserved room they can use."""
        gang = shape.form.gang
        shapes, gpus = self._by_gang[gang] if with_twins else shape.bit, gang.smallest & FIELD
        self._fewest_gpus = min(self._fewest_gpus, gpus) if self.asleep else gpus
        self.asleep |= shapes
        self._failed |= shapes

    def postpone_reserving(self, shape: RequestClass, until: float) -> None:
        self.dormant |= shape.bit
        self.dormant_until = min(self.dormant_until, until)

    def not_dormant(self, now: float) -> int:
        if now >= self.dormant_until:
            self.dormant, self.dormant_until = 0, math.inf
        return ~self.dormant

    def neighbours_changed(self) -> None:
        self.asleep &= ~self.sociable

    def may_fit(self, waiting: int, now: float) -> int:
        """Leaves out only shapes that cannot fit on the nodes now."""
        if not self.asleep & waiting:
            return ALL
        if len(self.grown) > _MAX_WATCHED:
            self.settle(ALL, now)
        awake = waiting & (~self.asleep if self._calm else ~self.asleep | self._woken(now))
        # One trial costs less than summing the idle room, which leaves out draining nodes.
        if awake.bit_count() <= 1 or self._cluster.draining:
            return awake
        return self._totals.within(self._cluster.everything.idle(), awake)

    def settle(self, waiting: int, now: float) -> None:
        """Stop watching the grown hosts. The shapes that they woke stay awake until tried."""
        self.asleep &= waiting
        if self.asleep and not self._calm:
            self.asleep &= ~self._woken(now)
        self.grown.clear()

    def allowed_on(self, host: NodeState) -> int:
        shapes = 0
        for wanted in host.filters:
            shapes |= self._by_filter.get(wanted, 0)
        return shapes

    def larger_than(self, room: ResourceVector) -> int:
        return self._totals.exceeding(room)

    def with_filter(self, wanted: Filter) -> int:
        return self._by_filter.get(wanted, 0)

    def above_priority(self, priority: float) -> int:
        if priority not in self._above_priority:
            masks = (mask for own, mask in self._by_priority.items() if own > priority)
            self._above_priority[priority] = sum(masks)
        return self._above_priority[priority]

    def may_pass(self, hold: Claim, now: float) -> int:
        """At least the shapes that may use the room of this hold."""
        if not hold.reservation:
            return 0
        level = hold.ticket.shape.form.level
        higher = sum(mask for own, mask in self.at_level.items() if own > level)
        return self._borrowers | higher | ~self._lengths.above(hold.start - now)

    def _woken(self, now: float) -> int:
        woken = 0
        for host, known in self.grown.items():
            if host in self._cluster.draining:
                left = self._cluster.draining[host] - now
                woken |= self.allowed_on(host) & ~self._lengths.above(left)
            if host.hidden:
                woken |= self._fitting_in_held_room(host, now)
            if known is None or known[0] != host.free:
                known = self.grown[host] = host.free, self._fitting(host)
            woken |= known[1]
        woken &= ~self._failed
        self._calm = not woken & self.asleep
        return woken

    def _fitting(self, host: NodeState) -> int:
        fitting = self._tasks.within(host.free & ~FIELD | host.most_gpu(), self.asleep)
        return fitting and fitting & self.allowed_on(host)

    def _fitting_in_held_room(self, host: NodeState, now: float) -> int:
        passers = 0
        for hold in host.holds:
            passers |= self.may_pass(hold, now) | hold.ticket.shape.bit
        return self.allowed_on(host) & passers & ~self._tasks.exceeding(host.free + host.hidden)

    def _register(self, form: RequestKey) -> RequestClass:
        index = self._spare_indexes.pop() if self._spare_indexes else len(self.known)
        shape = self.known[form] = RequestClass(form, index, 1 << index)
        bit, gang = shape.bit, form.gang
        if form.level not in self.at_level:
            insort(self.levels, form.level)
        self.at_level[form.level] = self.at_level.get(form.level, 0) | bit
        self._by_priority[form.priority] = self._by_priority.get(form.priority, 0) | bit
        self._above_priority.clear()
        self.top_priority = max(self.top_priority, form.priority)
        self._by_gang[gang] = self._by_gang.get(gang, 0) | bit
        for part in gang.parts:
            self._cluster.pool(part.filter)
            self._by_filter[part.filter] = self._by_filter.get(part.filter, 0) | bit
        self.charges.add(bit, gang.charge)
        self._tasks.add(bit, gang.smallest)
        self._totals.add(bit, gang.amounts)
        self._lengths.add(bit, int(min(form.length, _NEVER)))
        self.non_preemptible |= 0 if form.preemptible else bit
        self._borrowers |= bit if form.borrows else 0
        self.sociable |= bit if gang.sociable else 0
        return shape
