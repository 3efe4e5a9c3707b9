"""What recent GPU tasks asked for, and so what a node's idle GPUs are worth to the next ones."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from muster.model.units import MILLI
from muster.scheduler.requests.gangs import Kind

STEPS = 64  # of the table of stranded GPUs, for each mean ratio of CPUs to GPUs
LAST_STEP = 4 * STEPS
_MEMORY = 20_000  # tasks; past this, old counts are halved
_MAX_KINDS = 256
_MAX_WEIGHT = 16  # of one role, so that a huge job does not stand for all
# Large tasks may come though none has yet, so whole GPUs and whole nodes always have some worth.
_PRIOR = {gpus * MILLI: 0.01 for gpus in (1, 2, 4, 8)}


class WorkloadMix:
    """Counts tasks as they come. The figures drawn from the counts change only now and then."""

    def __init__(self) -> None:
        self.edition = 0
        self.kinds: dict[Kind, float] = {}  # the counts that this edition was drawn from
        self.step = 1.0  # CPUs for each GPU, from one entry of `stranded` to the next
        self.stranded = [0.0] * (LAST_STEP + 1)
        """The part of a node's idle GPUs that its idle CPUs cannot feed, by their ratio."""
        self.supply: Counter[str] = Counter()  # the cluster's GPUs, by model
        self._counts: dict[Kind, float] = {}
        self._until_next = 1.0
        self._demand: dict[str, tuple[list[int], list[float]]] = {}  # sizes, running weights

    def count(self, kind: Kind, tasks: int) -> None:
        weight = tasks if tasks < _MAX_WEIGHT else _MAX_WEIGHT
        self._counts[kind] = self._counts.get(kind, 0) + weight
        self._until_next -= weight
        if self._until_next <= 0:
            self.publish(self._counts.items())

    def publish(self, counts: Iterable[tuple[Kind, float]]) -> None:
        commonest = sorted(counts, key=lambda item: (-item[1], item[0]))[:_MAX_KINDS]
        total = sum(count for _, count in commonest)
        scale = 0.5 if total > _MEMORY else 1
        self.kinds = {kind: count * scale for kind, count in commonest}
        self._counts, self._until_next = dict(self.kinds), total / 4
        self._demand = {}
        self.edition += 1
        self._tabulate_stranding()

    def usable(self, model: str, idle: int) -> float:
        """How much of some whole GPUs and a part of one the next task could use, on average."""
        if model not in self._demand:
            demand = self._demand_for(model)
            weights = accumulate((weight for _, weight in demand), initial=0.0)
            self._demand[model] = [gpu for gpu, _ in demand], list(weights)
        sizes, up_to = self._demand[model]
        part = idle % MILLI
        whole = idle - part
        return whole * up_to[bisect_right(sizes, whole)] + part * up_to[bisect_right(sizes, part)]

    def _demand_for(self, model: str) -> list[tuple[int, float]]:
        total, demand = sum(self.kinds.values()), dict(_PRIOR)
        for (gpu, _, models), count in self.kinds.items():
            if not models or model in models:
                # A task that has few GPUs to choose from needs each of them the more.
                choice = sum(self.supply[name] for name in models)
                scarcity = self.supply.total() / choice if choice else 1.0
                demand[gpu] = demand.get(gpu, 0.0) + scarcity * count / total
        return sorted(demand.items())

    def _tabulate_stranding(self) -> None:
        gpus = sum(gpu * count for (gpu, _, _), count in self.kinds.items())
        cpus = sum(cpu * count for (_, cpu, _), count in self.kinds.items())
        if not cpus:
            return
        self.step = cpus / gpus / STEPS
        ratios: dict[int, float] = {}
        for (gpu, cpu, _), count in self.kinds.items():
            steps = max(min(round(cpu / gpu / self.step), LAST_STEP), 1)
            ratios[steps] = ratios.get(steps, 0) + gpu * count / gpus
        self.stranded = [
            sum(weight * (1 - have / want) for want, weight in ratios.items() if have < want)
            for have in range(LAST_STEP + 1)
        ]
