"""The nodes that match one filter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from muster.scheduler.placement.bin_packing import CpuPacking, GpuPacking
from muster.scheduler.placement.free_capacity import FreeCapacityIndex, IdleCapacity
from muster.scheduler.placement.indexes import (
    Allowed,
    BestFit,
    Index,
    LeastLoaded,
    MostSpare,
    Ranking,
    Spot,
    Spread,
    Watcher,
)
from muster.scheduler.placement.workload_mix import WorkloadMix
from muster.scheduler.requests.filters import Terms, label_of
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.requests.resource_vector import ResourceVector
from muster.scheduler.state.nodes import NodeState

_Watcher = TypeVar("_Watcher", bound=Watcher)

_RANKINGS = {"best_fit": BestFit, "spread": Spread, "load": LeastLoaded, "spare": MostSpare}
_PACKINGS: dict[str, Callable[[Sequence[NodeState], WorkloadMix], Index]] = {
    "gpus": GpuPacking,
    "cpus": partial(CpuPacking, beside_gpus=False),
    "cpus beside gpus": partial(CpuPacking, beside_gpus=True),
}


class NodeSet:
    """The hosts that match a filter. Each index of them is made when it is first needed."""

    def __init__(self, hosts: Sequence[NodeState], mix: WorkloadMix) -> None:
        self.members: set[int] = set()
        self._hosts = hosts
        self._mix = mix
        self._places: dict[tuple[str, ...], list[Terms]] = {}
        self._watchers: list[Watcher] = []
        self._indexes: dict[str, Index] = {}
        self._idle: IdleCapacity | None = None
        self._survey: FreeCapacityIndex | None = None

    def hosts(self) -> list[NodeState]:
        return [self._hosts[number] for number in sorted(self.members)]

    def places(self, labels: tuple[str, ...]) -> list[Terms]:
        """Each combination of values that its hosts have for all these labels."""
        if labels not in self._places:
            found = {tuple(label_of(host.node, key) for key in labels) for host in self.hosts()}
            self._places[labels] = sorted(
                tuple((label, (value or "",)) for label, value in zip(labels, values, strict=True))
                for values in found
                if None not in values
            )
        return self._places[labels]

    def choose(self, strategy: str, need: TaskRequest, allowed: Allowed) -> Spot | None:
        name = strategy if strategy != "pack" else "gpus" if need.gpu else "cpus"
        spot = (self._indexes.get(name) or self._index(name)).choose(need, allowed)
        # Most nodes of a GPU cluster are in this second index, which is seldom read or repaired.
        if spot is None and name == "cpus":
            return self._index("cpus beside gpus").choose(need, allowed)
        return spot

    def emptiest_first(self, count: int) -> list[NodeState]:
        index = self._index("spread")
        assert isinstance(index, Ranking)
        return list(islice(index.starting_at(), count))

    def idle(self) -> ResourceVector:
        """All unused room on open hosts, held or not."""
        if self._idle is None:
            self._idle = self._watched_by(IdleCapacity())
        return self._idle.total()

    def survey(self) -> FreeCapacityIndex:
        if self._survey is None:
            self._survey = self._watched_by(FreeCapacityIndex())
        return self._survey

    def add(self, host: NodeState) -> None:
        self.members.add(host.number)
        self._places.clear()
        for watcher in self._watchers:
            watcher.stale[host] = None

    def remove(self, host: NodeState) -> None:
        self.members.remove(host.number)
        self._places.clear()
        for watcher in self._watchers:
            watcher.forget(host)

    def _index(self, name: str) -> Index:
        if name not in self._indexes:
            if name in _PACKINGS:
                index = _PACKINGS[name](self._hosts, self._mix)
            else:
                index = _RANKINGS[name](self._hosts)
            self._indexes[name] = self._watched_by(index)
        return self._indexes[name]

    def _watched_by(self, watcher: _Watcher) -> _Watcher:
        watcher.stale.update(dict.fromkeys(self.hosts()))
        self._watchers.append(watcher)
        return watcher
