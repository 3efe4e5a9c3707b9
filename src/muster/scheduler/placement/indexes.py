"""Orders of nodes that find room without a scan. Each is repaired lazily, as it is read."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, MutableSequence, Sequence

from muster.model.resources import CPU
from muster.model.units import MILLI
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.requests.resource_vector import CPU_AT, FIELD, MEMORY_AT, SPARE_CPU_AT
from muster.scheduler.state.nodes import NodeState

NUMBER_BITS = 24  # an entry is a rank with the host's number below it, which breaks ties
NUMBER = (1 << NUMBER_BITS) - 1
_CPU_BITS = 64
_FINE = 1 << 20

Shelf = MutableSequence[int]
Filing = tuple[int, tuple[Shelf, ...]]  # a host's entry, and the shelves that it belongs on
Allowed = Callable[[NodeState], bool] | None
Spot = tuple[NodeState, tuple[int, ...]]  # with the devices to use


class Watcher:
    """Each host that it follows is either in `stale`, or has `stale` among its watchers."""

    def __init__(self) -> None:
        self.stale: dict[NodeState, None] = {}

    def forget(self, host: NodeState) -> None:
        self.stale.pop(host, None)
        host.watchers = [watcher for watcher in host.watchers if watcher is not self.stale]
        self._drop(host)

    def _changed(self) -> list[NodeState]:
        """The hosts that are new to it, or have changed since the last call."""
        stale, changed = self.stale, [*self.stale]
        stale.clear()
        for host in changed:
            host.watchers.append(stale)
        return changed

    def _drop(self, host: NodeState) -> None:
        raise NotImplementedError


class Index(Watcher):
    """Hosts on sorted shelves. A subclass says where each goes, and how to search them."""

    def __init__(self, hosts: Sequence[NodeState]) -> None:
        super().__init__()
        self._hosts = hosts
        self._filed: dict[NodeState, Filing] = {}

    def choose(self, need: TaskRequest, allowed: Allowed) -> Spot | None:
        raise NotImplementedError

    def _filing_of(self, host: NodeState) -> Filing | None:
        raise NotImplementedError

    def _repair(self) -> None:
        filed, stale = self._filed, self.stale
        for host in stale:  # as `_changed` does, without the copy
            host.watchers.append(stale)
            old, new = filed.get(host), self._filing_of(host)
            if old == new:  # as after a trial, or when a task has replaced its like
                continue
            if old:
                entry, shelves = old
                for shelf in shelves:
                    del shelf[bisect_left(shelf, entry)]
            if new:
                entry, shelves = filed[host] = new
                for shelf in shelves:
                    insort(shelf, entry)
            else:
                del filed[host]
        stale.clear()

    def _drop(self, host: NodeState) -> None:
        entry, shelves = self._filed.pop(host, (0, ()))
        for shelf in shelves:
            del shelf[bisect_left(shelf, entry)]


class Ranking(Index):
    """One order for all tasks: the first host that fits takes the task."""

    def __init__(self, hosts: Sequence[NodeState]) -> None:
        super().__init__(hosts)
        self._shelf: list[int] = []

    def choose(self, need: TaskRequest, allowed: Allowed) -> Spot | None:
        for host in self.starting_at(self._lowest_rank(need)):
            if host.fits(need) and (allowed is None or allowed(host)):
                return host, host.pick_devices(need)
        return None

    def starting_at(self, rank: int = 0) -> Iterator[NodeState]:
        """Valid until the next call."""
        self._repair()
        shelf = self._shelf
        for position in range(bisect_left(shelf, rank << NUMBER_BITS), len(shelf)):
            yield self._hosts[shelf[position] & NUMBER]

    def _rank(self, host: NodeState) -> int:
        raise NotImplementedError

    def _lowest_rank(self, need: TaskRequest) -> int:
        return 0

    def _filing_of(self, host: NodeState) -> Filing | None:
        if not host.open:
            return None
        return self._rank(host) << NUMBER_BITS | host.number, (self._shelf,)


class BestFit(Ranking):
    """The fewest idle GPUs, then the fewest idle CPUs."""

    def _rank(self, host: NodeState) -> int:
        return (host.free & FIELD) << _CPU_BITS | host.free >> CPU_AT & FIELD

    def _lowest_rank(self, need: TaskRequest) -> int:
        return need.gpu << _CPU_BITS | need.cpu


class Spread(Ranking):
    """The smallest part requested of the busiest resource."""

    def _rank(self, host: NodeState) -> int:
        parts = [
            _FINE - _FINE * (host.free >> at & FIELD) // total
            for at in (0, CPU_AT, MEMORY_AT)
            if (total := host.capacity >> at & FIELD)
        ]
        return max(parts, default=_FINE)


class LeastLoaded(Ranking):
    """The lowest measured CPU use. A task that has not been measured counts as it requested."""

    def _rank(self, host: NodeState) -> int:
        cpus = host.node.resources.get(CPU, 0) or 1
        unmeasured = sum(task.need.cpu for task in host.tasks if task.usage is None) / cpus
        load = host.node.load
        if load is None:
            load = sum(task.usage.cpu for task in host.tasks if task.usage) * MILLI / cpus
        return round(_FINE * (load + unmeasured))


class MostSpare(Ranking):
    """For best-effort tasks: the most unused CPU, where they are least likely to be evicted."""

    def _rank(self, host: NodeState) -> int:
        return FIELD - (host.free >> SPARE_CPU_AT & FIELD)
