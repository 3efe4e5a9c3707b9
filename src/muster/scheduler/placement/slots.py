"""Upper bounds on how many tasks fit on each node and in each domain, to rule most out at once."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator

from muster.scheduler.placement.indexes import Watcher
from muster.scheduler.requests.filters import Terms, label_of
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.resources import fields
from muster.scheduler.state.nodes import NodeState


def leading_need(resreq: TaskRequest) -> tuple[int, int]:
    """The position and the amount of its GPUs, or else of its first resource.

    Any amount but whole GPUs is rounded down to a power of two, so that requests share indexes.
    """
    at, amount = next(fields(resreq.amounts))
    return at, amount if resreq.count * resreq.per_gpu == amount >= 1000 else _power_of_two(amount)


def _power_of_two(amount: int) -> int:
    return 1 << amount.bit_length() - 1


class SlotIndex(Watcher):
    def __init__(self, slots_of: Callable[[NodeState], int], labels: tuple[str, ...]) -> None:
        super().__init__()
        self.slots: dict[NodeState, int] = {}  # of those that have any, the last to change last
        self.total = 0
        self._slots_of = slots_of
        self._labels = labels
        self._domain_of: dict[NodeState, Terms | None] = {}
        self._by_domain: dict[Terms, int] = {}  # in the same order as `slots`
        self._ranked: list[tuple[int, Terms]] = []

    def refresh(self) -> None:
        slots, slots_of = self.slots, self._slots_of
        for node in self._changed() if self.dirty else ():
            change = -slots.pop(node, 0)
            if node.schedulable and (count := slots_of(node)):
                slots[node] = count
                change += count
            if change:
                self._add(node, change)

    def has(self, count: int) -> bool:
        """Whether one domain, or all nodes if there are no labels, may hold this many."""
        return (
            (self._ranked[-1][0] if self._ranked else 0) >= count
            if self._labels
            else self.total >= count
        )

    def fullest_first(self, count: int) -> Iterator[Terms]:
        position = bisect_left(self._ranked, (count,))
        while position < len(self._ranked):
            yield self._ranked[position][1]
            position += 1

    def emptiest_first(self, count: int) -> Iterator[Terms]:
        for slots, domain in reversed(self._ranked):
            if slots < count:
                return
            yield domain

    def latest_first(self, count: int) -> Iterator[Terms]:
        return (domain for domain, n in reversed(self._by_domain.items()) if n >= count)

    def domains_of(self, nodes: Iterable[NodeState], count: int) -> Iterator[Terms]:
        found = (self._domain(node) for node in nodes if node in self.slots)
        return (domain for domain in found if domain and self._by_domain[domain] >= count)

    def _add(self, node: NodeState, change: int) -> None:
        self.total += change
        if self._labels and (domain := self._domain(node)):
            if before := self._by_domain.pop(domain, 0):
                del self._ranked[bisect_left(self._ranked, (before, domain))]
            if after := before + change:
                self._by_domain[domain] = after
                insort(self._ranked, (after, domain))

    def _domain(self, node: NodeState) -> Terms | None:
        if node not in self._domain_of:
            values = [label_of(node.spec, label) for label in self._labels]
            terms = (
                (label, (value or "",)) for label, value in zip(self._labels, values, strict=True)
            )
            self._domain_of[node] = None if None in values else tuple(terms)
        return self._domain_of[node]

    def _drop(self, node: NodeState) -> None:
        if count := self.slots.pop(node, 0):
            self._add(node, -count)
        self._domain_of.pop(node, None)
