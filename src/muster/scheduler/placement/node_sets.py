"""The nodes that match one filter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from muster.scheduler.placement.bin_packing import CpuPacking, GpuPacking, WorkloadMix
from muster.scheduler.placement.free_capacity import FreeCapacityIndex, IdleCapacity
from muster.scheduler.placement.indexes import RANKINGS, Allowed, Candidate, Index, Ranking, Watcher
from muster.scheduler.placement.slots import SlotIndex, leading_need
from muster.scheduler.requests.filters import Terms, label_of
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.resources import FIELD, ResourceVector
from muster.scheduler.state.nodes import NodeState

_Watcher = TypeVar("_Watcher", bound=Watcher)
_MAX_SLOT_INDEXES = 128
_PACKINGS: dict[str, Callable[[Sequence[NodeState], WorkloadMix], Index]] = {
    "gpus": GpuPacking,
    "cpus": partial(CpuPacking, beside_gpus=False),
    "cpus beside gpus": partial(CpuPacking, beside_gpus=True),
}


def _idle_slots(at: int, need: int, node: NodeState) -> int:
    return (node.free + node.claimed >> at & FIELD) // need


class NodeSet:
    """Each index of the nodes is built when it is first needed."""

    def __init__(self, nodes: Sequence[NodeState], mix: WorkloadMix) -> None:
        self.numbers: set[int] = set()
        self._nodes = nodes
        self._mix = mix
        self._domains: dict[tuple[str, ...], list[Terms]] = {}
        self._watchers: list[Watcher] = []
        self._indexes: dict[str, Index] = {}
        self._slots: dict[Hashable, SlotIndex] = {}  # the least recently read first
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

    def slot_index(
        self, key: Hashable, labels: tuple[str, ...], slots_of: Callable[[NodeState], int]
    ) -> SlotIndex:
        """Up to date. `key` stands for `slots_of`."""
        if (index := self._slots.pop((key, labels), None)) is None:
            if len(self._slots) == _MAX_SLOT_INDEXES:
                self._watchers.remove(self._slots.pop(next(iter(self._slots))))
            index = self._watched_by(SlotIndex(slots_of, labels))
        self._slots[key, labels] = index
        index.refresh()
        return index

    def free_slots(self, resreq: TaskRequest, labels: tuple[str, ...]) -> SlotIndex:
        at, need = key = leading_need(resreq)
        return self.slot_index(key, labels, partial(_idle_slots, at, need))

    def forget_slots(self) -> None:
        while self._slots:
            self._watchers.remove(self._slots.popitem()[1])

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
