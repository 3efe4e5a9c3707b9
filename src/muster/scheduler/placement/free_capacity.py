"""Idle capacity, claimed or not, summed over some nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from muster.model.units import MILLI
from muster.scheduler.placement.indexes import Watcher
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.resources import FIELD, GPU_AT, ZERO, ResourceVector, fields
from muster.scheduler.state.nodes import NodeState

_Idle = tuple[ResourceVector, tuple[int, ...]]  # as `NodeState.idle` gives it


class IdleCapacity(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._counted: dict[NodeState, ResourceVector] = {}
        self._total = ZERO

    def total(self) -> ResourceVector:
        for node in self._changed() if self.dirty else ():
            idle = node.free + node.claimed
            self._total += idle - self._counted.get(node, ZERO)
            self._counted[node] = idle
        return self._total

    def _drop(self, node: NodeState) -> None:
        self._total -= self._counted.pop(node, ZERO)


class FreeCapacity:
    def __init__(self, nodes: Iterable[NodeState], counted: Counter[_Idle] | None = None) -> None:
        self._counts = Counter(node.idle() for node in nodes)
        self._counts.update(counted)

    def total(self, at: int) -> int:
        return sum((idle >> at & FIELD) * count for (idle, _), count in self._counts.items())

    def largest(self, at: int) -> int:
        """The largest request that fits on one node. For GPUs: whole ones, or else a fraction."""
        if at == GPU_AT:
            best = (d.count(MILLI) * MILLI or max(d, default=0) for _, d in self._counts)
            return max(best, default=0)
        return max((idle >> at & FIELD for idle, _ in self._counts), default=0)

    def slots(self, resreq: TaskRequest, only_at: int | None = None) -> int:
        """How many such tasks fit, by all resources or only by one."""
        wanted = [(at, n) for at, n in fields(resreq.amounts) if only_at in (None, at)]
        cap = 1 if resreq.ports and only_at is None else FIELD
        return sum(
            count * min(cap, *(_fitting(state, resreq, at, n) for at, n in wanted))
            for state, count in self._counts.items()
        )


class FreeCapacityIndex(Watcher):
    """Keeps a node set's `FreeCapacity`, and recounts only the nodes that have changed."""

    def __init__(self) -> None:
        super().__init__()
        self._counted: dict[NodeState, _Idle] = {}
        self._counts: Counter[_Idle] = Counter()
        self._unschedulable: set[NodeState] = set()

    def snapshot(self) -> tuple[FreeCapacity, list[NodeState]]:
        """The capacity of the schedulable nodes, and the other nodes."""
        for node in self._changed():
            self._drop(node)
            if node.schedulable:
                state = self._counted[node] = node.idle()
                self._counts[state] += 1
            else:
                self._unschedulable.add(node)
        self._counts = +self._counts  # drops zero counts
        return FreeCapacity((), self._counts), sorted(self._unschedulable, key=attrgetter("number"))

    def _drop(self, node: NodeState) -> None:
        self._unschedulable.discard(node)
        if state := self._counted.pop(node, None):
            self._counts[state] -= 1


def _fitting(state: _Idle, resreq: TaskRequest, at: int, amount: int) -> int:
    idle, devices = state
    by_total = (idle >> at & FIELD) // amount
    if at != GPU_AT:
        return by_total
    return min(by_total, sum(free // resreq.per_gpu for free in devices) // resreq.count)
