"""The pending queue: all waiting requests, in scheduling order.

Requests within their queue's guarantee come first, then each priority from the highest down. Within
a priority the search descends the queue tree by weighted DRF: at each step it takes the tenant with
the smallest dominant share that has a request of a wanted class.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter

from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.queueing.class_index import ClassIndex
from muster.scheduler.requests.classes import ALL_CLASSES, NO_CLASSES, ClassSet, RequestClass
from muster.scheduler.resources import FIELD, headroom
from muster.scheduler.state.jobs import PendingRequest, Rank
from muster.scheduler.state.queue_tree import Association, PastUsage, Queue, QueueTree, Tenant

_RERANKS = 100  # per half-life, since past usage decays even while nothing else changes


class PendingQueue:
    def __init__(
        self, tree: QueueTree, classes: ClassIndex, cluster: Cluster, past: PastUsage
    ) -> None:
        self.size = 0
        self.waiting = NO_CLASSES  # the classes of its requests
        self.dirty: dict[Tenant, None] = {}  # their usage or their requests have changed
        self._root = tree.root
        self._classes = classes
        self._cluster = cluster
        self._past = past
        self._assocs = tree.assocs
        self.resized = False  # the cluster's size has changed, and with it every share
        self._now = 0.0
        self._newest: PendingRequest | None = None  # in `size` and `waiting`, but in no heap yet
        self._heaps: dict[int, dict[Association, list[Rank]]] = {}  # by class index
        self._tried: dict[RequestClass, dict[Association, None]] = {}  # preemption, in this sweep
        self._under_guarantee: list[tuple[float, Rank, Queue]] = []  # the furthest below first
        self._entry_of: dict[Queue, tuple[float, Rank, Queue]] = {}

    def add(self, request: PendingRequest, rank: Rank) -> None:
        """The newest request enters its heap only when that is needed, since most start at once."""
        if self._newest:
            self._insert_newest()
        request.rank, self._newest = rank, request
        self.size += 1
        self.waiting |= request.req_class.bit

    def _insert_newest(self) -> None:
        request, self._newest = self._newest, None
        if request is None or (rank := request.rank) is None:
            return
        assoc, req_class = request.job.assoc, request.req_class
        heap = assoc.heaps.get(req_class)
        if heap is None:
            assoc.heaps[req_class] = heap = [rank]
            self._heaps.setdefault(req_class.index, {})[assoc] = heap
        else:
            head = heap[0]
            heapq.heappush(heap, rank)
            if heap[0] is head:
                return
            del assoc.heads[bisect_left(assoc.heads, head)]
        insort(assoc.heads, rank)
        bit = req_class.bit
        for tenant in assoc.path:
            tenant.waiting |= bit
            tenant.within_quota |= bit
            tenant.untried |= bit
        self.dirty[assoc] = None

    def remove(self, request: PendingRequest) -> None:
        assoc, req_class, rank = request.job.assoc, request.req_class, request.rank
        request.rank = None
        self.size -= 1
        if request is self._newest:
            self._newest = None
            if req_class.index not in self._heaps:
                self.waiting ^= req_class.bit
            return
        self._insert_newest()
        heap = assoc.heaps[req_class]
        if heap[0] is not rank:
            return
        del assoc.heads[bisect_left(assoc.heads, heap[0])]
        while heap and heap[0][-1].rank is not heap[0]:
            heapq.heappop(heap)
        if heap:
            insort(assoc.heads, heap[0])
        else:
            del assoc.heaps[req_class]
            assoc.waiting ^= req_class.bit
            del self._heaps[req_class.index][assoc]
            if not self._heaps[req_class.index]:
                del self._heaps[req_class.index]
                self.waiting ^= req_class.bit
        self.dirty[assoc] = None

    def mark_over_quota(self, tenant: Tenant, classes: ClassSet) -> None:
        """Skip these classes in and below the tenant, until `clear_over_quota`."""
        self._insert_newest()
        tenant.within_quota &= ~classes

    def clear_over_quota(self, tenant: Tenant) -> None:
        for above in tenant.path:
            above.within_quota |= tenant.waiting

    def is_within_quota(self, request: PendingRequest) -> bool:
        classes = request.req_class.bit
        for tenant in request.job.assoc.path:
            classes &= tenant.within_quota
        return bool(classes)

    def retry_preemption(self, classes: ClassSet) -> None:
        """Let these classes try preemption again."""
        for req_class in [each for each in self._tried if classes & each.bit]:
            for assoc in self._tried.pop(req_class):
                if assoc.waiting & req_class.bit:
                    for tenant in assoc.path:
                        tenant.untried |= req_class.bit

    def mark_tried(self, request: PendingRequest) -> None:
        request.job.assoc.untried &= ~request.req_class.bit
        self._tried.setdefault(request.req_class, {})[request.job.assoc] = None

    def sole_candidate(self, classes: ClassSet) -> PendingRequest | None:
        """A shortcut for `first` that needs no `refresh`. It answers only if just one of these
        classes is pending, for just one association, and is within quota."""
        classes &= self.waiting
        if classes.bit_count() != 1:
            return None
        index, newest = classes.bit_length() - 1, self._newest
        if newest and index not in self._heaps:
            return None if newest.job.assoc.queue.strict else newest
        self._insert_newest()
        if len(heaps := self._heaps[index]) == 1:
            for assoc, heap in heaps.items():
                if not assoc.queue.strict and self.is_within_quota(request := heap[0][-1]):
                    return request
        return None

    def first(
        self, fitting: ClassSet, preempting: ClassSet, reclaiming: ClassSet
    ) -> PendingRequest | None:
        """The first request that is of a `fitting` class and within quota, or of a `preempting`
        class and untried. For requests within a guarantee, `reclaiming` replaces `preempting`."""
        root, waiting = self._root, self.waiting
        if self._under_guarantee and (request := self._first_entitled(fitting, reclaiming)):
            return request
        fitting &= waiting & root.within_quota
        preempting = preempting and preempting & waiting & root.untried
        if fitting or preempting:
            for level in reversed(self._classes.levels):
                classes = self._classes.at_level[level]
                fits, preempts = fitting & classes, preempting & classes
                if (fits or preempts) and (request := self._search(root, fits, preempts)):
                    return request
        return None

    def in_order(self, queue: Queue, classes: ClassSet = ALL_CLASSES) -> Iterator[PendingRequest]:
        """The first request of each heap, over quota or not, in the current order."""
        for level in reversed(self._classes.levels):
            if wanted := classes & queue.waiting & self._classes.at_level[level]:
                yield from (rank[-1] for rank in self._ranks(queue, wanted))

    def refresh(self, now: float) -> None:
        """Rerank the dirty tenants, and record their past usage."""
        self._now = now
        if self._newest:
            self._insert_newest()
        if self.resized:
            self.resized = False
            self.dirty.update((assoc, None) for assoc in self._assocs if assoc.jobs)
        for changed in self.dirty:
            for tenant in changed.charged:
                if tenant.half_life:
                    tenant.past, tenant.past_at = tenant.past_share(now), now
                    tenant.rate = self._cluster.share(tenant.used)
                    self._past.note(tenant)
                if tenant.waiting or tenant.sort_key:
                    self._rerank(tenant)
            if isinstance(changed, Association) and changed.queue.strict:
                self._offer_head(changed.queue)
        self.dirty.clear()

    def _rerank(self, tenant: Tenant) -> None:
        parent = tenant.parent
        assert parent is not None
        if tenant.sort_key is None:
            # The parent cleared its sets if it had no pending request for a moment.
            parent.waiting |= tenant.waiting
            parent.within_quota |= tenant.within_quota
            parent.untried |= tenant.untried
        else:
            del parent.ranked[bisect_left(parent.ranked, tenant.sort_key)]
            tenant.sort_key = None
        if isinstance(tenant, Association):
            head = tenant.heads[0] if tenant.heads else None
            counts = parent.order.fair_share
        else:
            assert isinstance(tenant, Queue)
            head, counts = tenant.ranked[0][1] if tenant.ranked else None, True
            if tenant.guarantee or self._entry_of:
                self._rerank_by_guarantee(tenant, head)
        if head is None:
            tenant.waiting = tenant.within_quota = tenant.untried = NO_CLASSES
            return
        share = self._cluster.share(tenant.used + tenant.pending_delta) if counts else 0.0
        if tenant.half_life and counts:
            share += tenant.past_share(self._now)
        tenant.sort_key = (share / tenant.weight, head, tenant)
        insort(parent.ranked, tenant.sort_key)

    def _rerank_by_guarantee(self, queue: Queue, head: Rank | None) -> None:
        if queue in self._entry_of:
            self._under_guarantee.remove(self._entry_of.pop(queue))
        if head is not None and queue.guarantee:
            fraction = min((queue.settled >> at & FIELD) / bound for at, bound in queue.guarantee)
            if fraction < 1:
                self._entry_of[queue] = entry = (fraction, head, queue)
                insort(self._under_guarantee, entry, key=itemgetter(0, 1))

    def _offer_head(self, queue: Queue) -> None:
        """Another request may now be at the head of a queue that has no backfill."""
        for above in queue.path[1:]:
            above.within_quota |= queue.waiting
            above.untried |= queue.waiting
        for assoc in queue.assocs.values():
            queue.within_quota |= assoc.within_quota
            queue.untried |= assoc.untried

    def _first_entitled(self, fitting: ClassSet, reclaiming: ClassSet) -> PendingRequest | None:
        charges = self._classes.charges
        for _, _, queue in self._under_guarantee:
            fits, reclaims = fitting & queue.within_quota, reclaiming & queue.untried
            if not (fits or reclaims):
                continue
            for above in queue.path[1:]:
                fits &= above.within_quota
            free = headroom(queue.guarantee, queue.settled)
            entitled = charges.over(tuple((at, 0) for at, _ in free)) & ~charges.over(free)
            for level in reversed(self._classes.levels):
                classes = self._classes.at_level[level] & entitled
                here = fits & classes, reclaims & classes
                if any(here) and (request := self._search(queue, *here)):
                    return request
        return None

    def _search(
        self, queue: Queue, fitting: ClassSet, preempting: ClassSet
    ) -> PendingRequest | None:
        if queue.policy.half_life:
            self._fade(queue, queue.policy.half_life)
        sole = self._head_of(queue) if queue.strict and queue.assocs else None
        best: Rank | None = None
        for _, head, tenant in queue.ranked:
            if best is not None and (queue.order.fair_share or best < head):
                break
            fits = fitting & tenant.within_quota
            preempts = preempting and preempting & tenant.untried
            if not (fits or preempts):
                continue
            if isinstance(tenant, Association):
                classes = (fits | preempts) & tenant.waiting
                if queue.strict:
                    if sole is None or sole.job.assoc is not tenant:
                        continue
                    classes &= sole.req_class.bit
                rank = self._first_of(tenant, classes) if classes else None
                if rank is not None and (best is None or rank < best):
                    best = rank
            elif best is None:
                assert isinstance(tenant, Queue)
                if request := self._search(tenant, fits, preempts):
                    return request
        if best is None:
            queue.within_quota &= ~fitting
            queue.untried &= ~preempting
            return None
        return best[-1]

    def _fade(self, queue: Queue, half_life: float) -> None:
        if self._now >= queue.ranked_at + half_life / _RERANKS:
            queue.ranked_at = self._now
            for _, _, tenant in list(queue.ranked):
                self._rerank(tenant)

    def _head_of(self, queue: Queue) -> PendingRequest | None:
        """Growth that a job can do without is the head only if nothing else waits."""
        first = None
        for request in () if queue.claimed_gangs else self.in_order(queue):
            if request.job.assoc.queue is queue:
                if not request.is_optional:
                    return request
                first = first or request
        return first

    def _first_of(self, assoc: Association, classes: ClassSet) -> Rank | None:
        heads = assoc.heads
        if len(heads) > 8 and classes.bit_count() ** 2 < len(heads):
            return min(self._heads_of(assoc, classes), default=None)
        for rank in heads:
            if classes >> rank[-1].req_class.index & 1:
                return rank
        return None

    def _heads_of(self, assoc: Association, classes: ClassSet) -> Iterator[Rank]:
        while classes:
            index = classes.bit_length() - 1
            head = self._heaps[index][assoc][0]
            classes ^= head[-1].req_class.bit
            yield head

    def _ranks(self, tenant: Tenant, classes: ClassSet) -> Iterator[Rank]:
        if isinstance(tenant, Association):
            yield from (r for r in tenant.heads if classes >> r[-1].req_class.index & 1)
            return
        assert isinstance(tenant, Queue)
        below = (self._ranks(t, classes) for *_, t in tenant.ranked if t.waiting & classes)
        if tenant.order.fair_share or tenant.children:
            for ranks in below:
                yield from ranks
        else:
            yield from heapq.merge(*below)
