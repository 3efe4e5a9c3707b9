"""The waiting requests, in the order in which they deserve room.

First come those within their queue's guarantee, then each priority in turn. Within a priority the
search goes down the tree, always to the account with the smallest share that has a wanted shape.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter

from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.queueing.class_index import RequestClasses
from muster.scheduler.requests.classes import ALL
from muster.scheduler.requests.resource_vector import FIELD
from muster.scheduler.state.jobs import PendingRequest, Rank
from muster.scheduler.state.queue_tree import PastUse, Queue, QueueTree, ShareNode, UserNode

_RERANKS = 100  # for each half-life, since past use fades while nothing else changes


class PendingQueue:
    def __init__(
        self, tree: QueueTree, shapes: RequestClasses, cluster: Cluster, past: PastUse
    ) -> None:
        self.size = 0
        self.waiting = 0  # the shapes of its requests
        self.stale: dict[ShareNode, None] = {}  # their use or their requests have changed
        self._root = tree.root
        self._shapes = shapes
        self._cluster = cluster
        self._past = past
        self._members = tree.members
        self._rescaled = False
        self._now = 0.0
        self._newest: PendingRequest | None = None  # in `size` and `waiting`, but in no lane yet
        self._lanes: dict[int, dict[UserNode, list[Rank]]] = {}  # by the index of their shape
        self._owed: list[tuple[float, Rank, Queue]] = []  # below their guarantee, neediest first
        self._claims: dict[Queue, tuple[float, Rank, Queue]] = {}

    def add(self, ticket: PendingRequest, rank: Rank) -> None:
        """The newest request is filed only when that is needed, since most start at once."""
        if self._newest:
            self._file_newest()
        ticket.rank, self._newest = rank, ticket
        self.size += 1
        self.waiting |= ticket.shape.bit

    def _file_newest(self) -> None:
        ticket, self._newest = self._newest, None
        if ticket is None or (rank := ticket.rank) is None:
            return
        member, shape = ticket.job.member, ticket.shape
        lane = member.lanes.get(shape)
        if lane is None:
            member.lanes[shape] = self._lanes.setdefault(shape.index, {})[member] = [rank]
        else:
            head = lane[0]
            heapq.heappush(lane, rank)
            if lane[0] is head:
                return
            del member.heads[bisect_left(member.heads, head)]
        insort(member.heads, rank)
        bit = shape.bit
        for account in member.path:
            account.waiting |= bit
            account.open |= bit
            account.untried |= bit
        self.stale[member] = None

    def remove(self, ticket: PendingRequest) -> None:
        member, shape, rank = ticket.job.member, ticket.shape, ticket.rank
        ticket.rank = None
        self.size -= 1
        if ticket is self._newest:
            self._newest = None
            if shape.index not in self._lanes:
                self.waiting ^= shape.bit
            return
        self._file_newest()
        lane = member.lanes[shape]
        if lane[0] is not rank:
            return
        del member.heads[bisect_left(member.heads, lane[0])]
        while lane and lane[0][-1].rank is not lane[0]:
            heapq.heappop(lane)
        if lane:
            insort(member.heads, lane[0])
        else:
            del member.lanes[shape]
            member.waiting ^= shape.bit
            del self._lanes[shape.index][member]
            if not self._lanes[shape.index]:
                del self._lanes[shape.index]
                self.waiting ^= shape.bit
        self.stale[member] = None

    def bar(self, account: ShareNode, shapes: int) -> None:
        """Pass over these shapes in and below the account, until it is reopened."""
        self._file_newest()
        account.open &= ~shapes

    def reopen(self, account: ShareNode) -> None:
        for above in account.path:
            above.open |= account.waiting

    def is_open(self, ticket: PendingRequest) -> bool:
        index = ticket.shape.index
        shapes = ALL
        for account in ticket.job.member.path:
            shapes &= account.open
        return bool(shapes >> index & 1)

    def untry(self, shapes: int) -> None:
        """Let these shapes try eviction again."""
        accounts: list[ShareNode] = [self._root]
        for account in accounts:
            if again := account.waiting & shapes:
                account.untried |= again
                if isinstance(account, Queue):
                    accounts += [standing[2] for standing in account.line]

    def mark_tried(self, ticket: PendingRequest) -> None:
        ticket.job.member.untried &= ~ticket.shape.bit

    def only(self, shapes: int) -> PendingRequest | None:
        """The first request with one of these shapes, if it has no rival and is not barred.
        Unlike `first`, this needs no `refresh`."""
        shapes &= self.waiting
        if shapes.bit_count() != 1:
            return None
        index, newest = shapes.bit_length() - 1, self._newest
        if newest and index not in self._lanes:
            return None if newest.job.member.queue.strict else newest
        self._file_newest()
        if len(lanes := self._lanes[index]) == 1:
            for member, lane in lanes.items():
                if not member.queue.strict and self.is_open(ticket := lane[0][-1]):
                    return ticket
        return None

    def first(
        self, fitting: int, contending: int = 0, reclaiming: int = 0
    ) -> PendingRequest | None:
        """The first request that has a `fitting` shape and is not barred, or that has a
        `contending` shape and is untried. Within a guarantee, `reclaiming` shapes contend."""
        root, waiting = self._root, self.waiting
        if self._owed and (ticket := self._first_owed(fitting, reclaiming)):
            return ticket
        fitting &= waiting & root.open
        contending = contending and contending & waiting & root.untried
        if fitting or contending:
            for level in reversed(self._shapes.levels):
                shapes = self._shapes.at_level[level]
                fits, contends = fitting & shapes, contending & shapes
                if (fits or contends) and (ticket := self._search(root, fits, contends)):
                    return ticket
        return None

    def in_order(self, queue: Queue, shapes: int = ALL) -> Iterator[PendingRequest]:
        """The first request of each lane, barred or not, as the order stands now."""
        for level in reversed(self._shapes.levels):
            if wanted := shapes & queue.waiting & self._shapes.at_level[level]:
                yield from (rank[-1] for rank in self._ranks(queue, wanted))

    def rescale(self) -> None:
        """The cluster's size has changed, and with it every share."""
        self._rescaled = True

    def refresh(self, now: float) -> None:
        """Move the changed accounts to their places, and record their past use."""
        self._now = now
        if self._newest:
            self._file_newest()
        if self._rescaled:
            self._rescaled = False
            self.stale.update((member, None) for member in self._members if member.jobs)
        for changed in self.stale:
            for account in changed.payers:
                if account.half_life:
                    account.past, account.past_at = account.past_share(now), now
                    account.rate = self._cluster.share(account.used)
                    self._past.note(account)
                if account.waiting or account.standing:
                    self._rerank(account)
            if isinstance(changed, UserNode) and changed.queue.strict:
                self._offer_head(changed.queue)
        self.stale.clear()

    def _rerank(self, account: ShareNode) -> None:
        parent = account.parent
        assert parent is not None
        if account.standing is None:
            # The parent forgot its shapes if its line was empty for a moment.
            parent.waiting |= account.waiting
            parent.open |= account.open
            parent.untried |= account.untried
        else:
            del parent.line[bisect_left(parent.line, account.standing)]
            account.standing = None
        if isinstance(account, UserNode):
            head = account.heads[0] if account.heads else None
            counts = parent.order.fair_share
        else:
            assert isinstance(account, Queue)
            head, counts = account.line[0][1] if account.line else None, True
            if account.guarantee or self._claims:
                self._restate_claim(account, head)
        if head is None:
            account.waiting = account.open = account.untried = 0
            return
        share = self._cluster.share(account.used + account.shift) if counts else 0.0
        if account.half_life and counts:
            share += account.past_share(self._now)
        account.standing = (share / account.weight, head, account)
        insort(parent.line, account.standing)

    def _restate_claim(self, queue: Queue, head: Rank | None) -> None:
        if queue in self._claims:
            self._owed.remove(self._claims.pop(queue))
        if head is not None and queue.guarantee:
            part = min((queue.settled >> at & FIELD) / bound for at, bound in queue.guarantee)
            if part < 1:
                self._claims[queue] = claim = (part, head, queue)
                insort(self._owed, claim, key=itemgetter(0, 1))

    def _offer_head(self, queue: Queue) -> None:
        """Another request may have come to the head of a queue that has no backfill."""
        for above in queue.path[1:]:
            above.open |= queue.waiting
            above.untried |= queue.waiting
        for member in queue.members.values():
            queue.open |= member.open
            queue.untried |= member.untried

    def _first_owed(self, fitting: int, reclaiming: int) -> PendingRequest | None:
        charges = self._shapes.charges
        for _, _, queue in self._owed:
            fits, reclaims = fitting & queue.open, reclaiming & queue.untried
            if not (fits or reclaims):
                continue
            for above in queue.path[1:]:
                fits &= above.open
            room = tuple(
                (at, max(n - (queue.settled >> at & FIELD), 0)) for at, n in queue.guarantee
            )
            entitled = charges.over(tuple((at, 0) for at, _ in room)) & ~charges.over(room)
            for level in reversed(self._shapes.levels):
                shapes = self._shapes.at_level[level] & entitled
                here = fits & shapes, reclaims & shapes
                if any(here) and (ticket := self._search(queue, *here)):
                    return ticket
        return None

    def _search(self, queue: Queue, fitting: int, contending: int) -> PendingRequest | None:
        if queue.policy.half_life:
            self._fade(queue, queue.policy.half_life)
        only = self._head_of(queue) if queue.strict and queue.members else None
        best: Rank | None = None
        for _, head, account in queue.line:
            if best is not None and (queue.order.fair_share or best < head):
                break
            fits = fitting & account.open
            contends = contending and contending & account.untried
            if not (fits or contends):
                continue
            if isinstance(account, UserNode):
                shapes = (fits | contends) & account.waiting
                if queue.strict:
                    shapes &= only.shape.bit if only and only.job.member is account else 0
                rank = self._first_of(account, shapes) if shapes else None
                if rank is not None and (best is None or rank < best):
                    best = rank
            elif best is None:
                assert isinstance(account, Queue)
                if ticket := self._search(account, fits, contends):
                    return ticket
        if best is None:
            queue.open &= ~fitting
            queue.untried &= ~contending
            return None
        return best[-1]

    def _fade(self, queue: Queue, half_life: float) -> None:
        if self._now >= queue.ranked_at + half_life / _RERANKS:
            queue.ranked_at = self._now
            for _, _, account in list(queue.line):
                self._rerank(account)

    def _head_of(self, queue: Queue) -> PendingRequest | None:
        own = (ticket for ticket in self.in_order(queue) if ticket.job.member.queue is queue)
        return None if queue.held else next(own, None)

    def _first_of(self, member: UserNode, shapes: int) -> Rank | None:
        heads = member.heads
        if len(heads) > 8 and shapes.bit_count() ** 2 < len(heads):
            return min(self._heads_of(member, shapes), default=None)
        for rank in heads:
            if shapes >> rank[-1].shape.index & 1:
                return rank
        return None

    def _heads_of(self, member: UserNode, shapes: int) -> Iterator[Rank]:
        while shapes:
            index = shapes.bit_length() - 1
            shapes ^= 1 << index
            yield self._lanes[index][member][0]

    def _ranks(self, account: ShareNode, shapes: int) -> Iterator[Rank]:
        if isinstance(account, UserNode):
            yield from (rank for rank in account.heads if shapes >> rank[-1].shape.index & 1)
            return
        assert isinstance(account, Queue)
        below = (self._ranks(child, shapes) for *_, child in account.line if child.waiting & shapes)
        if account.order.fair_share or account.children:
            for ranks in below:
                yield from ranks
        else:
            yield from heapq.merge(*below)
