"""The default placement: put a task where it costs the tasks to come the least GPU capacity.

The idea is that of Fragmentation Gradient Descent (Weng et al., USENIX ATC '23), which scores
every node. Here the loss is split in two, so that only a few need scoring. What a task does to the
GPUs depends only on the device that it takes, so nodes are shelved by their idle devices and the
shelves are ranked once for each size of task. What it does to the balance of CPUs and GPUs is then
scored for a few nodes from the best shelves.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count
from math import floor, inf
from operator import itemgetter

from muster.model.units import MILLI
from muster.scheduler.placement.indexes import (
    NUMBER,
    NUMBER_BITS,
    Allowed,
    Filing,
    Index,
    Shelf,
    Spot,
)
from muster.scheduler.placement.workload_mix import LAST_STEP, WorkloadMix
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.requests.resource_vector import CPU_AT, FIELD, MEMORY_AT
from muster.scheduler.state.nodes import NodeState

_Rank = tuple[float, str, int]  # a loss, a model, and the idle part of one GPU or all whole ones
_Ranking = tuple[list[_Rank], list[Shelf]]  # apart, so that empty shelves are passed quickly

_STOCK = itemgetter(2)  # the shelf, which is false while it is empty
_SHELVES = 3  # the most that are scored for one task
_MAX_CPU = (1 << 64 - NUMBER_BITS) - 1  # shelves are arrays, which spares cache misses
_TIGHTNESS = 0.001  # breaks near-ties in favour of the fuller node


class GpuPacking(Index):
    """For tasks that need GPUs."""

    def __init__(self, hosts: Sequence[NodeState], mix: WorkloadMix) -> None:
        super().__init__(hosts)
        self._mix = mix
        self._edition = mix.edition
        self._smallest = MILLI  # of the shares asked for so far: no smaller part is shelved
        self._shelves: dict[str, dict[int, tuple[Shelf]]] = defaultdict(dict)  # each by idle CPU
        self._rankings: dict[int, _Ranking] = {}  # by the task's GPUs

    def choose(self, need: TaskRequest, allowed: Allowed) -> Spot | None:
        if need.gpu < self._smallest:
            self._smallest = need.gpu
            for host in self._filed:
                if host.parts:
                    host.touch()
        if self.stale:
            self._repair()
        mix, hosts, gpu = self._mix, self._hosts, need.gpu
        if self._edition != mix.edition:
            self._edition, self._rankings = mix.edition, {}
        probe, guard, stranded, step = need.probe, need.guard, mix.stranded, mix.step
        own_cpus = need.cpu / step
        lowest = (need.cpu if need.cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS
        best, least_loss, best_left, looks = None, inf, 0, _SHELVES
        ranks, shelves = self._rankings.get(gpu) or self._ranking(gpu)
        for place in compress(count(), shelves):
            if (shelf := shelves[place])[-1] < lowest:
                continue
            gpu_loss, _, left = ranks[place]
            # The node with the fewest CPUs that suffice and, if that strands GPUs, with the most.
            position, end, stride = bisect_left(shelf, lowest), len(shelf), 1
            while position != end:
                entry = shelf[position]
                host = hosts[entry & NUMBER]
                if host.free + probe & guard != guard or not (allowed is None or allowed(host)):
                    position += stride
                    continue
                idle = host.free & FIELD
                if idle == gpu and best is None:  # it fills the node, and strands nothing
                    return host, host.pick_devices(need, left)
                cpus = (entry >> NUMBER_BITS) / step
                ratio = cpus / idle
                loss = -idle * stranded[floor(ratio)] if ratio < LAST_STEP else 0.0
                if (idle := idle - gpu) and (ratio := (cpus - own_cpus) / idle) < LAST_STEP:
                    loss += idle * stranded[floor(ratio)]
                if (total := gpu_loss + loss + _TIGHTNESS * idle) < least_loss:
                    best, least_loss, best_left = host, total, left
                if stride < 0:
                    break
                looks -= 1
                if loss <= 0:
                    break
                position, end, stride = end - 1, position, -1
            if not looks:
                break
        return None if best is None else (best, best.pick_devices(need, best_left))

    def _filing_of(self, host: NodeState) -> Filing | None:
        if not host.free & FIELD:
            return None
        shelves: tuple[Shelf, ...] = ()
        by_idle = self._shelves[host.model]
        if host.whole:
            idle = host.whole.bit_count() * MILLI
            shelves = by_idle.get(idle) or self._add(host.model, idle)
        if host.parts:
            for idle in {*host.parts.values()}:
                if idle >= self._smallest:
                    shelves += by_idle.get(idle) or self._add(host.model, idle)
        if not shelves:
            return 0, ()  # it is still known, in case a smaller share is asked for
        cpu = host.free >> CPU_AT & FIELD
        return (cpu if cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS | host.number, shelves

    def _add(self, model: str, idle: int) -> tuple[Shelf]:
        shelf = array("Q")
        self._shelves[model][idle] = (shelf,)
        for gpu, (ranks, shelves) in self._rankings.items():
            if gpu <= idle:
                rank = self._rank(gpu, model, idle)
                ranks.insert(place := bisect_left(ranks, rank), rank)
                shelves.insert(place, shelf)
        return (shelf,)

    def _ranking(self, gpu: int) -> _Ranking:
        ranks = sorted(
            self._rank(gpu, model, idle)
            for model, by_idle in self._shelves.items()
            for idle in by_idle
            if gpu <= idle
        )
        self._rankings[gpu] = ranks, [self._shelves[model][idle][0] for _, model, idle in ranks]
        return self._rankings[gpu]

    def _rank(self, gpu: int, model: str, idle: int) -> _Rank:
        usable = self._mix.usable
        return round(usable(model, idle) - usable(model, idle - gpu), 6), model, idle


class CpuPacking(Index):
    """For tasks that need no GPU. Of the nodes without idle GPUs it chooses the tightest. Of those
    `beside_gpus`, it chooses where the GPUs would miss the CPUs least."""

    def __init__(self, hosts: Sequence[NodeState], mix: WorkloadMix, *, beside_gpus: bool) -> None:
        super().__init__(hosts)
        self._beside_gpus = beside_gpus
        self._mix = mix
        # By idle GPUs and the magnitude of idle memory, so that a search skips nodes short of it.
        self._shelves: dict[tuple[int, int], tuple[Shelf]] = {}
        self._order: list[tuple[int, int, Shelf]] = []

    def choose(self, need: TaskRequest, allowed: Allowed) -> Spot | None:
        if self.stale:
            self._repair()
        hosts, stranded, step = self._hosts, self._mix.stranded, self._mix.step
        probe, guard, lowest = need.probe, need.guard, _entry(need.amounts)
        magnitude = _magnitude(need.amounts)
        best: tuple[float, int, int] | None = None
        for gpus, memory, shelf in filter(_STOCK, self._order):
            if memory < magnitude or shelf[-1] < lowest:
                continue
            if best is not None and not best[0] and gpus > best[1]:
                break
            positions = range(bisect_left(shelf, lowest), len(shelf))
            for position in reversed(positions) if gpus else positions:
                host = hosts[shelf[position] & NUMBER]
                if host.free + probe & guard == guard and (allowed is None or allowed(host)):
                    loss, cpus = 0.0, shelf[position] >> NUMBER_BITS
                    if idle := host.free & FIELD:
                        before = stranded[min(int(cpus / idle / step), LAST_STEP)]
                        after = stranded[min(int((cpus - need.cpu) / idle / step), LAST_STEP)]
                        loss = idle * (after - before)
                    if best is None or (loss, gpus, shelf[position]) < best:
                        best = loss, gpus, shelf[position]
                    break
        return None if best is None else (hosts[best[2] & NUMBER], ())

    def _filing_of(self, host: NodeState) -> Filing | None:
        idle = host.free & FIELD
        if (idle > 0) != self._beside_gpus or not (entry := _entry(host.free)):
            return None
        key = (-(-idle // MILLI), _magnitude(host.free))
        return entry | host.number, self._shelves.get(key) or self._add(key)

    def _add(self, key: tuple[int, int]) -> tuple[Shelf]:
        shelf = array("Q")
        self._shelves[key] = (shelf,)
        insort(self._order, (*key, shelf))
        return self._shelves[key]


def _entry(amounts: int) -> int:
    cpu = amounts >> CPU_AT & FIELD
    return (cpu if cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS


def _magnitude(amounts: int) -> int:
    return (amounts >> MEMORY_AT & FIELD).bit_length() // 2
