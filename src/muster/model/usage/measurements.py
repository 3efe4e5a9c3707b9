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


class Tally(Struct, array_like=True, gc=False):
    """Of a group of tasks over some time. All but the peaks are amounts times seconds."""

    seconds: float = 0.0
    task_seconds: float = 0.0
    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0
    cpu_asked: float = 0.0
    memory_asked: float = 0.0
    gpu_asked: float = 0.0
    gpu_measured: float = 0.0  # the part of `gpu_asked` whose use is known
    memory_stated: float = 0.0  # the part of `memory` in tasks that asked for some
    busiest_cpu: float = 0.0
    peak_memory: int = 0  # of one task
    peak_gpu_memory: int = 0
    most_memory: int = 0  # of all the tasks at one moment
    most_gpu_memory: int = 0

    @classmethod
    def of(cls, tasks: Iterable[tuple[Amounts, Usage]]) -> Tally:
        """One second of these tasks, each with its request and its use."""
        tally = cls(seconds=1.0)
        for asked, used in tasks:
            tally.task_seconds += 1
            tally.cpu += used.cpu
            tally.memory += used.memory
            tally.cpu_asked += asked.cpu
            tally.memory_asked += asked.memory
            tally.gpu_asked += asked.gpu
            tally.memory_stated += used.memory if asked.memory else 0
            tally.busiest_cpu = max(tally.busiest_cpu, used.cpu)
            tally.peak_memory = max(tally.peak_memory, used.peak_memory, used.memory)
            tally.most_memory += used.memory
            if used.gpu is not None:
                tally.gpu += min(used.gpu, asked.gpu)  # a shared device is busy for others too
                tally.gpu_measured += asked.gpu
                tally.peak_gpu_memory = max(tally.peak_gpu_memory, used.gpu_memory or 0)
                tally.most_gpu_memory += used.gpu_memory or 0
        return tally

    def extend(self, later: Tally, times: float = 1.0) -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(later, name) * times)
        for name in _PEAKS:
            setattr(self, name, max(getattr(self, name), getattr(later, name)))

    def sums(self) -> Sums:
        measured = self.cpu_asked, self.memory_asked, self.gpu_measured
        return Sums(0.0, 0.0, 0.0, 0.0, *measured, self.cpu, self.memory_stated, self.gpu)


_PEAKS = [name for name in Tally.__struct_fields__ if name.startswith(("peak_", "most_"))]
_SUMS = [name for name in Tally.__struct_fields__ if name not in _PEAKS]


class Measurements(Struct, array_like=True):
    step: int = FINEST_STEP  # it doubles whenever there are too many points
    points: dict[int, Tally] = field(default_factory=dict)  # by the moment at which each begins
    roles: dict[str, Tally] = field(default_factory=dict)

    def note(
        self, start: float, end: float, roles: Mapping[str, Sequence[tuple[Amounts, Usage]]]
    ) -> None:
        """Take it that each role's tasks used this much throughout the period."""
        for role, tasks in roles.items():
            self.roles.setdefault(role, Tally()).extend(Tally.of(tasks), end - start)
        while self.step * 2 < end - start:  # a finer series would only repeat the sample
            self._coarsen(self.step * 2)
        whole = Tally.of(task for tasks in roles.values() for task in tasks)
        for at, seconds in slices(start, end, self.step):
            self.points.setdefault(at, Tally()).extend(whole, seconds)
        self._bound()

    def extend(self, later: Measurements) -> None:
        if later.step > self.step:
            self._coarsen(later.step)
        self._take(later.points)
        self._bound()
        for role, tally in later.roles.items():
            self.roles.setdefault(role, Tally()).extend(tally)

    def sums(self) -> Sums:
        return reduce(Sums.plus, (tally.sums() for tally in self.roles.values()), Sums())

    def _bound(self) -> None:
        while len(self.points) > MAX_POINTS:
            self._coarsen(self.step * 2)

    def _coarsen(self, step: int) -> None:
        finer, self.points, self.step = self.points, {}, step
        self._take(finer)

    def _take(self, points: Mapping[int, Tally]) -> None:
        for at, tally in points.items():
            self.points.setdefault(floor(at, self.step), Tally()).extend(tally)
