"""The nodes that match one filter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from muster.scheduler.placement.bin_packing import CpuPacking, GpuPacking, WorkloadMix
from muster.scheduler.placement.free_capacity import FreeCapacityIndex, IdleCapacity
from muster.scheduler.placement.indexes import RANKINGS, Allowed, Candidate, Index, Ranking, Watcher
from muster.scheduler.requests.filters import Terms, label_of
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.resources import ResourceVector
from muster.scheduler.state.nodes import NodeState

_Watcher = TypeVar("_Watcher", bound=Watcher)
_PACKINGS: dict[str, Callable[[Sequence[NodeState], WorkloadMix], Index]] = {
    "gpus": GpuPacking,
    "cpus": partial(CpuPacking, beside_gpus=False),
    "cpus beside gpus": partial(CpuPacking, beside_gpus=True),
}


class NodeSet:
    """Each index of the nodes is built when it is first needed."""

    def __init__(self, nodes: Sequence[NodeState], mix: WorkloadMix) -> None:
        self.numbers: set[int] = set()
        self._nodes = nodes
        self._mix = mix
        self._domains: dict[tuple[str, ...], list[Terms]] = {}
        self._watchers: list[Watcher] = []
        self._indexes: dict[str, Index] = {}
        self._idle: IdleCapacity | None = None
        self._free_capacity: FreeCapacityIndex | None = None

    def nodes(self) -> list[NodeState]:
        return [self._nodes[number] for number in sorted(self.numbers)]

    def domains(self, labels: tuple[str, ...]) -> list[Terms]:
        """Each combination of values that its nodes have for these labels."""
        if labels not in self._domains:
            found = {tuple(label_of(node.spec, key) for key in labels) for node in self.nodes()}
            self._domains[labels] = sorted(
                tuple((label, (value or "",)) for label, value in zip(labels, values, strict=True))
                for values in found
                if None not in values
            )
        return self._domains[labels]

    def choose(self, strategy: str, resreq: TaskRequest, allowed: Allowed) -> Candidate | None:
        name = strategy if strategy != "pack" else "gpus" if resreq.gpu else "cpus"
        candidate = (self._indexes.get(name) or self._index(name)).choose(resreq, allowed)
        # Most nodes of a GPU cluster are in this second index, which is seldom read or repaired.
        if candidate is None and name == "cpus":
            return self._index("cpus beside gpus").choose(resreq, allowed)
        return candidate

    def emptiest_first(self, count: int) -> list[NodeState]:
        index = self._index("spread")
        assert isinstance(index, Ranking)
        return list(islice(index.starting_at(), count))

    def idle(self) -> ResourceVector:
        """The idle capacity of its schedulable nodes, claimed or not."""
        if self._idle is None:
            self._idle = self._watched_by(IdleCapacity())
        return self._idle.total()

    def free_capacity(self) -> FreeCapacityIndex:
        if self._free_capacity is None:
            self._free_capacity = self._watched_by(FreeCapacityIndex())
        return self._free_capacity

    def add(self, node: NodeState) -> None:
        self.numbers.add(node.number)
        self._domains.clear()
        for watcher in self._watchers:
            watcher.dirty[node] = None

    def remove(self, node: NodeState) -> None:
        self.numbers.remove(node.number)
        self._domains.clear()
        for watcher in self._watchers:
            watcher.forget(node)

    def _index(self, name: str) -> Index:
        if name not in self._indexes:
            if name in _PACKINGS:
                index = _PACKINGS[name](self._nodes, self._mix)
            else:
                index = RANKINGS[name](self._nodes)
            self._indexes[name] = self._watched_by(index)
        return self._indexes[name]

    def _watched_by(self, watcher: _Watcher) -> _Watcher:
        watcher.dirty.update(dict.fromkeys(self.nodes()))
        self._watchers.append(watcher)
        return watcher
