"""Groups requests into classes, so that one failed placement rules out all of a class.

The class is then unschedulable until a node frees capacity that one of its tasks could use.
"""

from __future__ import annotations

import math
from bisect import insort
from collections.abc import Iterable
from functools import reduce
from operator import or_

from muster.model.node import NODE_LABEL
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.requests.classes import (
    ALL_CLASSES,
    MIN_PRIORITY,
    NO_CLASSES,
    URGENT,
    ClassSet,
    RequestClass,
    ResourceThresholds,
    Thresholds,
)
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import FIELD, NOT_GPU, ResourceVector
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import NodeState

_MAX_FREED_NODES = 64  # with more freed nodes than this, trying each woken class is cheaper
_NEVER = 1 << 62

_Key = tuple[Gang, float, float, float, bool, bool, bool]  # the first fields of RequestClass


class ClassIndex:
    def __init__(self, cluster: Cluster) -> None:
        self.known: dict[_Key, RequestClass] = {}
        self.levels: list[float] = []  # ascending
        self.at_level: dict[float, ClassSet] = {}
        self.charges = ResourceThresholds()
        self.top_priority = MIN_PRIORITY  # no class has a higher one
        self.unschedulable = NO_CLASSES
        self.non_preemptible = NO_CLASSES
        self.has_affinity = NO_CLASSES  # a change on one node may let them fit on another
        self.attracted = NO_CLASSES  # so may a task's start
        self.named = NO_CLASSES  # other jobs' rules may hold them back
        self.backed_off = NO_CLASSES  # no reservation is planned for them before `backoff_until`
        self.backoff_until = math.inf
        # Each with its last free capacity, and the classes that fit in it.
        self.freed_nodes: dict[NodeState, tuple[ResourceVector, ClassSet] | None] = {}
        self._cluster = cluster
        self._failed = NO_CLASSES  # tried since capacity was last freed
        self._no_wakeups = False  # the freed nodes are known to fit no unschedulable class
        self._min_gpus = 0  # no task of an unschedulable class needs less
        self._free_indexes: list[int] = []
        self._tasks = ResourceThresholds()
        self._totals = ResourceThresholds()
        self._lengths = Thresholds()
        self._by_priority: dict[float, ClassSet] = {}
        self._above_priority: dict[float, ClassSet] = {}  # a cache
        self._by_filter: dict[Filter, ClassSet] = {}
        self._by_gang: dict[Gang, ClassSet] = {}
        self._borrowers = NO_CLASSES

    def of(self, job: JobInfo, gang: Gang, role: str | None) -> RequestClass:
        """The class of the job's gang or, with a `role`, of its next task."""
        queue, preemptible = job.assoc.queue, job.preemptible
        if role is None:
            urgent, cheap, length = job.urgent, job.spec.checkpoints is not None, job.length
            cheap = cheap and job.preemptions < (queue.policy.max_evictions or 0)
        else:
            index, length = job.next_indexes(role, 1)[0], math.inf
            urgent, cheap = job.is_replacement(role, index), index >= job.gang.roles[role].count
        if urgent:
            level = URGENT
        elif queue.order.uses_job_priority or gang.best_effort:
            level = job.priority
        else:
            level = queue.priority
        borrows = gang.best_effort or (cheap and preemptible and not queue.policy.min_runtime)
        key = gang, level, job.priority, length, preemptible, borrows, job.preempts
        return self.known.get(key) or self._register(key)

    def prune(self) -> None:
        """Forget the classes that no request has."""
        live = NO_CLASSES
        for key, req_class in list(self.known.items()):
            if req_class.requests:
                live |= req_class.bit
            else:
                del self.known[key]
                self._free_indexes.append(req_class.index)
        self._free_indexes.sort(reverse=True)
        for thresholds in (self.charges, self._tasks, self._totals, self._lengths):
            thresholds.keep(live)
        self.at_level = {k: mask & live for k, mask in self.at_level.items() if mask & live}
        self._by_priority = {k: mask & live for k, mask in self._by_priority.items() if mask & live}
        self._by_filter = {k: mask & live for k, mask in self._by_filter.items() if mask & live}
        self._by_gang = {k: mask & live for k, mask in self._by_gang.items() if mask & live}
        self._above_priority.clear()
        self.levels = sorted(self.at_level)
        self.unschedulable &= live
        self.backed_off &= live
        self.non_preemptible &= live
        self._borrowers &= live
        self.has_affinity &= live
        self.attracted &= live
        self.named &= live

    def note_freed(self, node: NodeState) -> None:
        self.freed_nodes[node] = None
        self._failed = NO_CLASSES
        if node.free & FIELD >= self._min_gpus or node.claims or not node.schedulable:
            self._no_wakeups = False
        if self.has_affinity:
            self.retry_affinity()

    def mark_unschedulable(self, req_class: RequestClass, *, same_gang_too: bool) -> None:
        """Classes with the same gang differ only in which reservations they may backfill."""
        gang, gpus = req_class.gang, req_class.gang.smallest & FIELD
        classes = self._by_gang[gang] if same_gang_too else req_class.bit
        self._min_gpus = min(self._min_gpus, gpus) if self.unschedulable else gpus
        self.unschedulable |= classes
        self._failed |= classes

    def back_off(self, req_class: RequestClass, until: float) -> None:
        self.backed_off |= req_class.bit
        self.backoff_until = min(self.backoff_until, until)

    def not_backed_off(self, now: float) -> ClassSet:
        if now >= self.backoff_until:
            self.backed_off, self.backoff_until = NO_CLASSES, math.inf
        return ~self.backed_off

    def retry_affinity(self, *, named_too: bool = False) -> None:
        self.unschedulable &= ~(self.has_affinity | self.named if named_too else self.has_affinity)

    def may_fit(self, waiting: ClassSet, now: float) -> ClassSet:
        """A superset of the waiting classes that fit on the nodes now."""
        if not self.unschedulable & waiting:
            return ALL_CLASSES
        if len(self.freed_nodes) > _MAX_FREED_NODES:
            self.flush_freed(ALL_CLASSES, now)
        woken = NO_CLASSES if self._no_wakeups else self._woken(now)
        candidates = waiting & (~self.unschedulable | woken)
        # One attempt costs less than summing idle capacity, and the sum omits draining nodes.
        if candidates.bit_count() <= 1 or self._cluster.draining:
            return candidates
        return self._totals.within(self._cluster.all_nodes.idle(), candidates)

    def flush_freed(self, waiting: ClassSet, now: float) -> None:
        """Stop tracking the freed nodes. The classes that may fit there become schedulable."""
        self.unschedulable &= waiting
        if self.unschedulable and not self._no_wakeups:
            self.unschedulable &= ~self._woken(now)
        self.freed_nodes.clear()

    def allowed_on(self, node: NodeState) -> ClassSet:
        classes = NO_CLASSES
        for wanted in node.filters:
            classes |= self._by_filter.get(wanted, NO_CLASSES)
        return classes

    def allowed_on_any(self, nodes: Iterable[NodeState]) -> ClassSet:
        return reduce(or_, map(self.allowed_on, nodes), NO_CLASSES)

    def larger_than(self, free: ResourceVector) -> ClassSet:
        return ~self._totals.within(free, ALL_CLASSES)

    def with_filter(self, wanted: Filter) -> ClassSet:
        return self._by_filter.get(wanted, NO_CLASSES)

    def above_priority(self, priority: float) -> ClassSet:
        if priority not in self._above_priority:
            masks = (mask for own, mask in self._by_priority.items() if own > priority)
            self._above_priority[priority] = reduce(or_, masks, NO_CLASSES)
        return self._above_priority[priority]

    def may_backfill(self, claim: Claim, now: float) -> ClassSet:
        """A superset of the classes that may use this claim's capacity."""
        if not claim.is_reservation:
            return NO_CLASSES
        level = claim.request.req_class.level
        higher = (mask for own, mask in self.at_level.items() if own > level)
        return reduce(or_, higher, self._borrowers) | ~self._lengths.above(claim.start - now)

    def _woken(self, now: float) -> ClassSet:
        woken = NO_CLASSES
        for node, known in self.freed_nodes.items():
            if node in self._cluster.draining:
                left = self._cluster.draining[node] - now
                woken |= self.allowed_on(node) & ~self._lengths.above(left)
            if node.claimed:
                woken |= self._fitting_in_claimed(node, now)
            if known is None or known[0] != node.free:
                known = self.freed_nodes[node] = node.free, self._fitting(node)
            woken |= known[1]
        woken &= ~self._failed
        self._no_wakeups = not woken & self.unschedulable
        return woken

    def _fitting(self, node: NodeState) -> ClassSet:
        fitting = self._tasks.within(node.free & NOT_GPU | node.max_gpu(), self.unschedulable)
        return fitting and fitting & self.allowed_on(node)

    def _fitting_in_claimed(self, node: NodeState, now: float) -> ClassSet:
        backfillers = NO_CLASSES
        for claim in node.claims:
            backfillers |= self.may_backfill(claim, now) | claim.request.req_class.bit
        return self._tasks.within(node.free + node.claimed, self.allowed_on(node) & backfillers)

    def _register(self, key: _Key) -> RequestClass:
        index = self._free_indexes.pop() if self._free_indexes else len(self.known)
        req_class = self.known[key] = RequestClass(*key, index, ClassSet(1 << index))
        bit, (gang, level, priority, length, preemptible, borrows, _) = req_class.bit, key
        if level not in self.at_level:
            insort(self.levels, level)
        self.at_level[level] = self.at_level.get(level, NO_CLASSES) | bit
        self._by_priority[priority] = self._by_priority.get(priority, NO_CLASSES) | bit
        self._above_priority.clear()
        self.top_priority = max(self.top_priority, priority)
        self._by_gang[gang] = self._by_gang.get(gang, NO_CLASSES) | bit
        for role_req in gang.role_reqs:
            self._cluster.node_set(role_req.filter)
            self._by_filter[role_req.filter] = self.with_filter(role_req.filter) | bit
        self.charges.add(bit, gang.charge)
        self._tasks.add(bit, gang.smallest)
        self._totals.add(bit, gang.amounts)
        self._lengths.add(bit, int(min(length, _NEVER)))
        self.non_preemptible |= NO_CLASSES if preemptible else bit
        self._borrowers |= bit if borrows else NO_CLASSES
        rules = [rule for role_req in gang.role_reqs for rule in role_req.rules if rule.required]
        attracted = any(rule.at_most is None for rule in rules)
        self.attracted |= bit if attracted else NO_CLASSES
        if attracted or any(rule.per != NODE_LABEL for rule in rules):
            self.has_affinity |= bit
        self.named |= bit if gang.named else NO_CLASSES
        return req_class
