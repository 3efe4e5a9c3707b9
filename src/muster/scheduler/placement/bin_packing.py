"""Bin packing, the default placement: a task goes where it fragments the GPUs least.

The idea is that of Fragmentation Gradient Descent (Weng et al., USENIX ATC '23), which scores every
node. Here the loss is split in two, so that only a few need scoring. The loss of GPU capacity
depends only on the device taken, so nodes are put in buckets by their idle devices, and the buckets
are ranked once per task size. The loss from GPUs left without CPUs is then scored for a few nodes
of the best buckets.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress, count
from math import floor, inf
from operator import itemgetter

from muster.model.node import is_model
from muster.model.units import MILLI
from muster.scheduler.placement.indexes import Allowed, Bucket, Candidate, Index, IndexEntry
from muster.scheduler.requests.gangs import TaskKind, TaskRequest
from muster.scheduler.resources import CPU_AT, FIELD, MEMORY_AT, ResourceVector
from muster.scheduler.state.nodes import NUMBER, NUMBER_BITS, NodeState

_Rank = tuple[float, str, int]  # loss, GPU model, and the idle fraction or idle whole GPUs
_Ranking = tuple[list[_Rank], list[Bucket]]  # two lists, so that empty buckets are skipped quickly

_BUCKET = itemgetter(2)  # false while the bucket is empty
_MAX_BUCKETS = 3  # scored for one task
_MAX_CPU = (1 << 64 - NUMBER_BITS) - 1  # buckets are 64-bit arrays, for fewer cache misses
_TIGHTNESS = 0.001  # breaks near-ties in favour of the fuller node
_STEPS = 64  # entries of `stranded` up to the mean ratio of CPUs to GPUs
_LAST_STEP = 4 * _STEPS
_MAX_TASKS = 20_000  # above this, old counts are halved
_MAX_KINDS = 256
_MAX_WEIGHT = 16  # of one role, so that a huge job does not dominate the mix
# Large tasks may come even if none has yet, so whole GPUs and nodes always have some value.
_PRIOR = {gpus * MILLI: 0.01 for gpus in (1, 2, 4, 8)}


class WorkloadMix:
    """Counts recent GPU requests, to value idle GPUs. Its tables are rebuilt only now and then."""

    def __init__(self) -> None:
        self.version = 0
        self.kinds: dict[TaskKind, float] = {}  # the counts that this version was built from
        self.step = 1.0  # CPUs per GPU, from one entry of `stranded` to the next
        self.stranded = [0.0] * (_LAST_STEP + 1)
        """The fraction of a node's idle GPUs that lack CPUs, by its idle CPUs per idle GPU."""
        self.supply: Counter[str] = Counter()  # the cluster's GPUs, by model
        self._counts: dict[TaskKind, float] = {}
        self._until_next = 1.0
        self._demand: dict[str, tuple[list[int], list[float]]] = {}  # sizes, cumulative weights

    def count(self, kind: TaskKind, tasks: int) -> None:
        weight = tasks if tasks < _MAX_WEIGHT else _MAX_WEIGHT
        self._counts[kind] = self._counts.get(kind, 0) + weight
        self._until_next -= weight
        if self._until_next <= 0:
            self.publish(self._counts.items())

    def publish(self, counts: Iterable[tuple[TaskKind, float]]) -> None:
        most_common = sorted(counts, key=lambda item: (-item[1], item[0]))[:_MAX_KINDS]
        total = sum(n for _, n in most_common)
        scale = 0.5 if total > _MAX_TASKS else 1
        self.kinds = {kind: n * scale for kind, n in most_common}
        self._counts, self._until_next = dict(self.kinds), total / 4
        self._demand = {}
        self.version += 1
        self._tabulate_stranding()

    def usable(self, model: str, idle: int) -> float:
        """How much of these idle GPUs the next task could use, on average."""
        if model not in self._demand:
            demand = self._demand_for(model)
            weights = accumulate((weight for _, weight in demand), initial=0.0)
            self._demand[model] = [gpu for gpu, _ in demand], list(weights)
        sizes, up_to = self._demand[model]
        rest = idle % MILLI
        whole = idle - rest
        return whole * up_to[bisect_right(sizes, whole)] + rest * up_to[bisect_right(sizes, rest)]

    def _demand_for(self, model: str) -> list[tuple[int, float]]:
        total, demand = sum(self.kinds.values()), dict(_PRIOR)
        for (gpu, _, models), n in self.kinds.items():
            if not models or is_model(model, models):
                # Demand for a scarce GPU model weighs more.
                choice = sum(gpus for name, gpus in self.supply.items() if is_model(name, models))
                scarcity = self.supply.total() / choice if choice else 1.0
                demand[gpu] = demand.get(gpu, 0.0) + scarcity * n / total
        return sorted(demand.items())

    def _tabulate_stranding(self) -> None:
        gpus = sum(gpu * n for (gpu, _, _), n in self.kinds.items())
        cpus = sum(cpu * n for (_, cpu, _), n in self.kinds.items())
        if not cpus:
            return
        self.step = cpus / gpus / _STEPS
        ratios: dict[int, float] = {}
        for (gpu, cpu, _), n in self.kinds.items():
            steps = max(min(round(cpu / gpu / self.step), _LAST_STEP), 1)
            ratios[steps] = ratios.get(steps, 0) + gpu * n / gpus
        self.stranded = [
            sum(weight * (1 - have / want) for want, weight in ratios.items() if have < want)
            for have in range(_LAST_STEP + 1)
        ]


class GpuPacking(Index):
    """For tasks that need GPUs."""

    def __init__(self, nodes: Sequence[NodeState], mix: WorkloadMix) -> None:
        super().__init__(nodes)
        self._mix = mix
        self._mix_version = mix.version
        self._smallest = MILLI  # the smallest request so far; smaller fractions are not indexed
        self._buckets: dict[str, dict[int, tuple[Bucket]]] = defaultdict(dict)  # by model, idle GPU
        self._rankings: dict[int, _Ranking] = {}  # by the task's GPUs

    def choose(self, resreq: TaskRequest, allowed: Allowed) -> Candidate | None:
        if resreq.gpu < self._smallest:
            self._smallest = resreq.gpu
            for node in self._entries:
                if node.partial_gpus:
                    node.touch()
        if self.dirty:
            self._repair()
        mix, nodes, gpu = self._mix, self._nodes, resreq.gpu
        if self._mix_version != mix.version:
            self._mix_version, self._rankings = mix.version, {}
        probe, guard, stranded, step = resreq.probe, resreq.guard, mix.stranded, mix.step
        own_cpus = resreq.cpu / step
        lowest = (resreq.cpu if resreq.cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS
        best, min_loss, best_left, budget = None, inf, 0, _MAX_BUCKETS
        ranks, buckets = self._rankings.get(gpu) or self._ranking(gpu)
        for at in compress(count(), buckets):
            if (bucket := buckets[at])[-1] < lowest:
                continue
            gpu_loss, _, left = ranks[at]
            # Try the node with the fewest CPUs that suffice; if that strands GPUs, the most.
            position, end, stride = bisect_left(bucket, lowest), len(bucket), 1
            while position != end:
                key = bucket[position]
                node = nodes[key & NUMBER]
                if node.free + probe & guard != guard or not (allowed is None or allowed(node)):
                    position += stride
                    continue
                idle = node.free & FIELD
                if idle == gpu and best is None:  # it fills the node, and strands nothing
                    return node, node.pick_devices(resreq, left)
                cpus = (key >> NUMBER_BITS) / step
                ratio = cpus / idle
                loss = -idle * stranded[floor(ratio)] if ratio < _LAST_STEP else 0.0
                if (idle := idle - gpu) and (ratio := (cpus - own_cpus) / idle) < _LAST_STEP:
                    loss += idle * stranded[floor(ratio)]
                if (total := gpu_loss + loss + _TIGHTNESS * idle) < min_loss:
                    best, min_loss, best_left = node, total, left
                if stride < 0:
                    break
                budget -= 1
                if loss <= 0:
                    break
                position, end, stride = end - 1, position, -1
            if not budget:
                break
        return None if best is None else (best, best.pick_devices(resreq, best_left))

    def _entry_of(self, node: NodeState) -> IndexEntry | None:
        if not node.free & FIELD:
            return None
        buckets: tuple[Bucket, ...] = ()
        by_idle = self._buckets[node.model]
        if node.whole_gpus:
            idle = node.whole_gpus.bit_count() * MILLI
            buckets = by_idle.get(idle) or self._add(node.model, idle)
        if node.partial_gpus:
            for idle in {*node.partial_gpus.values()}:
                if idle >= self._smallest:
                    buckets += by_idle.get(idle) or self._add(node.model, idle)
        if not buckets:
            return 0, ()  # keep an entry, in case a smaller fraction is requested later
        cpu = node.free >> CPU_AT & FIELD
        return (cpu if cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS | node.number, buckets

    def _add(self, model: str, idle: int) -> tuple[Bucket]:
        bucket = array("Q")
        self._buckets[model][idle] = (bucket,)
        for gpu, (ranks, buckets) in self._rankings.items():
            if gpu <= idle:
                rank = self._rank(gpu, model, idle)
                ranks.insert(position := bisect_left(ranks, rank), rank)
                buckets.insert(position, bucket)
        return (bucket,)

    def _ranking(self, gpu: int) -> _Ranking:
        ranks = sorted(
            self._rank(gpu, model, idle)
            for model, by_idle in self._buckets.items()
            for idle in by_idle
            if gpu <= idle
        )
        self._rankings[gpu] = ranks, [self._buckets[model][idle][0] for _, model, idle in ranks]
        return self._rankings[gpu]

    def _rank(self, gpu: int, model: str, idle: int) -> _Rank:
        usable = self._mix.usable
        return round(usable(model, idle) - usable(model, idle - gpu), 6), model, idle


class CpuPacking(Index):
    """For tasks without GPUs. Among nodes with no idle GPU it chooses the best fit. With
    `beside_gpus` it indexes the other nodes, and chooses where the fewest GPUs get stranded."""

    def __init__(self, nodes: Sequence[NodeState], mix: WorkloadMix, *, beside_gpus: bool) -> None:
        super().__init__(nodes)
        self._beside_gpus = beside_gpus
        self._mix = mix
        # By idle GPUs and the magnitude of idle memory, so that a search skips nodes short of it.
        self._buckets: dict[tuple[int, int], tuple[Bucket]] = {}
        self._order: list[tuple[int, int, Bucket]] = []

    def choose(self, resreq: TaskRequest, allowed: Allowed) -> Candidate | None:
        if self.dirty:
            self._repair()
        nodes, stranded, step = self._nodes, self._mix.stranded, self._mix.step
        probe, guard, lowest = resreq.probe, resreq.guard, _cpu_key(resreq.amounts)
        magnitude = _magnitude(resreq.amounts)
        best: tuple[float, int, int] | None = None
        for gpus, memory, bucket in filter(_BUCKET, self._order):
            if memory < magnitude or bucket[-1] < lowest:
                continue
            if best is not None and not best[0] and gpus > best[1]:
                break
            # The fewest CPUs that suffice, so that nodes rich in CPUs stay whole for large tasks.
            for position in range(bisect_left(bucket, lowest), len(bucket)):
                node = nodes[bucket[position] & NUMBER]
                if node.free + probe & guard == guard and (allowed is None or allowed(node)):
                    loss, cpus = 0.0, bucket[position] >> NUMBER_BITS
                    if idle := node.free & FIELD:
                        before = stranded[min(int(cpus / idle / step), _LAST_STEP)]
                        after = stranded[min(int((cpus - resreq.cpu) / idle / step), _LAST_STEP)]
                        loss = idle * (after - before)
                    if best is None or (loss, gpus, bucket[position]) < best:
                        best = loss, gpus, bucket[position]
                    break
        return None if best is None else (nodes[best[2] & NUMBER], ())

    def _entry_of(self, node: NodeState) -> IndexEntry | None:
        idle = node.free & FIELD
        if (idle > 0) != self._beside_gpus or not (key := _cpu_key(node.free)):
            return None
        group = (-(-idle // MILLI), _magnitude(node.free))
        return key | node.number, self._buckets.get(group) or self._add(group)

    def _add(self, group: tuple[int, int]) -> tuple[Bucket]:
        bucket = array("Q")
        self._buckets[group] = (bucket,)
        insort(self._order, (*group, bucket))
        return self._buckets[group]


def _cpu_key(amounts: ResourceVector) -> int:
    cpu = amounts >> CPU_AT & FIELD
    return (cpu if cpu < _MAX_CPU else _MAX_CPU) << NUMBER_BITS


def _magnitude(amounts: ResourceVector) -> int:
    return (amounts >> MEMORY_AT & FIELD).bit_length() // 2
