"""What a job was measured to use, in a bounded space however long it runs.

These records are stored, so fields may be added at the end but never changed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from msgspec import Struct, field

from muster.model.state.job import Usage
from muster.model.usage.ledger import Sums, floor, slices
from muster.model.views.usage import Amounts

MAX_POINTS = 240
FINEST_STEP = 2


class UsageStats(Struct, array_like=True, gc=False):
    """The usage of some tasks over a period. All but the peaks are amounts times seconds."""

    seconds: float = 0.0
    task_seconds: float = 0.0
    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0
    cpu_requested: float = 0.0
    memory_requested: float = 0.0
    gpu_requested: float = 0.0
    gpu_measured: float = 0.0  # the part of `gpu_requested` whose use is known
    memory_if_requested: float = 0.0  # the part of `memory` in tasks that requested some
    busiest_cpu: float = 0.0
    peak_memory: int = 0  # of one task
    peak_gpu_memory: int = 0
    peak_total_memory: int = 0  # of all the tasks at one moment
    peak_total_gpu_memory: int = 0

    @classmethod
    def of(cls, tasks: Iterable[tuple[Amounts, Usage]]) -> UsageStats:
        """One second of these tasks, each with its request and its use."""
        stats = cls(seconds=1.0)
        for asked, used in tasks:
            stats.task_seconds += 1
            stats.cpu += used.cpu
            stats.memory += used.memory
            stats.cpu_requested += asked.cpu
            stats.memory_requested += asked.memory
            stats.gpu_requested += asked.gpu
            stats.memory_if_requested += used.memory if asked.memory else 0
            stats.busiest_cpu = max(stats.busiest_cpu, used.cpu)
            stats.peak_memory = max(stats.peak_memory, used.peak_memory, used.memory)
            stats.peak_total_memory += used.memory
            if used.gpu is not None:
                stats.gpu += min(used.gpu, asked.gpu)  # a shared device is busy for others too
                stats.gpu_measured += asked.gpu
                stats.peak_gpu_memory = max(stats.peak_gpu_memory, used.gpu_memory or 0)
                stats.peak_total_gpu_memory += used.gpu_memory or 0
        return stats

    def extend(self, later: UsageStats, times: float = 1.0) -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(later, name) * times)
        for name in _PEAKS:
            setattr(self, name, max(getattr(self, name), getattr(later, name)))

    def sums(self) -> Sums:
        measured = self.cpu_requested, self.memory_requested, self.gpu_measured
        return Sums(0.0, 0.0, 0.0, 0.0, *measured, self.cpu, self.memory_if_requested, self.gpu)


_PEAKS = [name for name in UsageStats.__struct_fields__ if name.startswith("peak_")]
_SUMS = [name for name in UsageStats.__struct_fields__ if name not in _PEAKS]


class Measurements(Struct, array_like=True):
    step: int = FINEST_STEP  # it doubles whenever there are too many points
    points: dict[int, UsageStats] = field(
        default_factory=dict
    )  # by the moment at which each begins
    roles: dict[str, UsageStats] = field(default_factory=dict)

    def add_sample(
        self, start: float, end: float, roles: Mapping[str, Sequence[tuple[Amounts, Usage]]]
    ) -> None:
        """Record a sample of each role's tasks, as their usage for the whole period."""
        for role, tasks in roles.items():
            self.roles.setdefault(role, UsageStats()).extend(UsageStats.of(tasks), end - start)
        while self.step * 2 < end - start:  # a finer series would only repeat the sample
            self._coarsen(self.step * 2)
        whole = UsageStats.of(task for tasks in roles.values() for task in tasks)
        for at, seconds in slices(start, end, self.step):
            self.points.setdefault(at, UsageStats()).extend(whole, seconds)
        self._bound()

    def extend(self, later: Measurements) -> None:
        if later.step > self.step:
            self._coarsen(later.step)
        self._take(later.points)
        self._bound()
        for role, stats in later.roles.items():
            self.roles.setdefault(role, UsageStats()).extend(stats)

    def sums(self) -> Sums:
        return reduce(Sums.plus, (stats.sums() for stats in self.roles.values()), Sums())

    def _bound(self) -> None:
        while len(self.points) > MAX_POINTS:
            self._coarsen(self.step * 2)

    def _coarsen(self, step: int) -> None:
        finer, self.points, self.step = self.points, {}, step
        self._take(finer)

    def _take(self, points: Mapping[int, UsageStats]) -> None:
        for at, stats in points.items():
            self.points.setdefault(floor(at, self.step), UsageStats()).extend(stats)
