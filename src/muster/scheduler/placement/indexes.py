"""Sorted indexes that find a node without a scan. Each is repaired lazily, when it is read."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, MutableSequence, Sequence

from muster.model.resources import CPU
from muster.model.units import MILLI
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.resources import CPU_AT, FIELD, MEMORY_AT, SPARE_CPU_AT
from muster.scheduler.state.nodes import NUMBER, NUMBER_BITS, NodeState

_CPU_BITS = 64
_FINE = 1 << 20

Bucket = MutableSequence[int]
IndexEntry = tuple[int, tuple[Bucket, ...]]  # a node's key, and the buckets that contain it
Allowed = Callable[[NodeState], bool] | None
Candidate = tuple[NodeState, tuple[int, ...]]  # with the devices to use


class Watcher:
    """Follows nodes lazily. Each node is either in `dirty`, or will add itself when it changes."""

    def __init__(self) -> None:
        self.dirty: dict[NodeState, None] = {}

    def forget(self, node: NodeState) -> None:
        self.dirty.pop(node, None)
        node.watchers = [watcher for watcher in node.watchers if watcher is not self.dirty]
        self._drop(node)

    def _changed(self) -> list[NodeState]:
        """The nodes that are new, or have changed since the last call."""
        dirty, changed = self.dirty, [*self.dirty]
        dirty.clear()
        for node in changed:
            node.watchers.append(dirty)
        return changed

    def _drop(self, node: NodeState) -> None:
        raise NotImplementedError


class Index(Watcher):
    """Nodes in sorted buckets. A subclass chooses each node's buckets, and searches them."""

    def __init__(self, nodes: Sequence[NodeState]) -> None:
        super().__init__()
        self._nodes = nodes
        self._entries: dict[NodeState, IndexEntry] = {}

    def choose(self, resreq: TaskRequest, allowed: Allowed) -> Candidate | None:
        raise NotImplementedError

    def _entry_of(self, node: NodeState) -> IndexEntry | None:
        raise NotImplementedError

    def _repair(self) -> None:
        entries, dirty = self._entries, self.dirty
        for node in dirty:  # as `_changed` does, without the copy
            node.watchers.append(dirty)
            old, new = entries.get(node), self._entry_of(node)
            if old == new:  # as after a trial placement, or when a task replaced an equal one
                continue
            if old:
                key, buckets = old
                for bucket in buckets:
                    del bucket[bisect_left(bucket, key)]
            if new:
                key, buckets = entries[node] = new
                for bucket in buckets:
                    insort(bucket, key)
            else:
                del entries[node]
        dirty.clear()

    def _drop(self, node: NodeState) -> None:
        key, buckets = self._entries.pop(node, (0, ()))
        for bucket in buckets:
            del bucket[bisect_left(bucket, key)]


class Ranking(Index):
    """One order for all tasks: a task goes to the first node on which it fits."""

    def __init__(self, nodes: Sequence[NodeState]) -> None:
        super().__init__(nodes)
        self._bucket: list[int] = []

    def choose(self, resreq: TaskRequest, allowed: Allowed) -> Candidate | None:
        for node in self.starting_at(self._lowest_rank(resreq)):
            if node.fits(resreq) and (allowed is None or allowed(node)):
                return node, node.pick_devices(resreq)
        return None

    def starting_at(self, rank: int = 0) -> Iterator[NodeState]:
        """Valid until the next call."""
        self._repair()
        bucket = self._bucket
        for position in range(bisect_left(bucket, rank << NUMBER_BITS), len(bucket)):
            yield self._nodes[bucket[position] & NUMBER]

    def _rank(self, node: NodeState) -> int:
        raise NotImplementedError

    def _lowest_rank(self, resreq: TaskRequest) -> int:
        return 0

    def _entry_of(self, node: NodeState) -> IndexEntry | None:
        if not node.schedulable:
            return None
        return self._rank(node) << NUMBER_BITS | node.number, (self._bucket,)


class BestFit(Ranking):
    """The fewest idle GPUs, then the fewest idle CPUs."""

    def _rank(self, node: NodeState) -> int:
        return (node.free & FIELD) << _CPU_BITS | node.free >> CPU_AT & FIELD

    def _lowest_rank(self, resreq: TaskRequest) -> int:
        return resreq.gpu << _CPU_BITS | resreq.cpu


class Spread(Ranking):
    """The node whose most allocated resource is least allocated."""

    def _rank(self, node: NodeState) -> int:
        fractions = [
            _FINE - _FINE * (node.free >> at & FIELD) // total
            for at in (0, CPU_AT, MEMORY_AT)
            if (total := node.capacity >> at & FIELD)
        ]
        return max(fractions, default=_FINE)


class LeastLoaded(Ranking):
    """The lowest measured CPU usage. A task that has not been measured counts as its request."""

    def _rank(self, node: NodeState) -> int:
        cpus = node.spec.resources.get(CPU, 0) or 1
        unmeasured = sum(task.resreq.cpu for task in node.tasks if task.usage is None) / cpus
        load = node.spec.load
        if load is None:
            load = sum(task.usage.cpu for task in node.tasks if task.usage) * MILLI / cpus
        return round(_FINE * (load + unmeasured))


class MostSpare(Ranking):
    """For best-effort tasks: the most spare CPU, where eviction is least likely."""

    def _rank(self, node: NodeState) -> int:
        return FIELD - (node.free >> SPARE_CPU_AT & FIELD)


RANKINGS = {"best_fit": BestFit, "spread": Spread, "load": LeastLoaded, "spare": MostSpare}
