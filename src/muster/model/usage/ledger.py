"""The entries of the usage ledger, and how its time is divided."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from operator import add
from typing import NamedTuple

from muster.model.units import MILLI
from muster.model.views.usage import Amounts

MICROSECOND, HOUR, DAY = 1e-6, 3600, 86400
SPANS = (HOUR, DAY, 16 * DAY)  # every entry is added at each, so that a long period reads few rows
KEEP_HOURS_FOR = 100 * DAY


class Charge(NamedTuple):
    """What a task was allocated, in the units of `Resources`. It is stored: only add fields."""

    user: str
    queue: str
    start: float
    end: float
    node: str = ""
    cpu: int = 0
    memory: int = 0
    gpu: int = 0
    jobs: int = 0  # that ended at `end`


class LedgerKey(NamedTuple):
    at: int
    user: str
    queue: str
    gpu_model: str = ""


class Sums(NamedTuple):
    """Resource-seconds, in cores, bytes and GPUs. Only `jobs` is a count."""

    jobs: float = 0.0
    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0
    cpu_measured: float = 0.0  # what was allocated while usage was measured
    memory_measured: float = 0.0
    gpu_measured: float = 0.0
    cpu_used: float = 0.0
    memory_used: float = 0.0
    gpu_used: float = 0.0

    @classmethod
    def of(cls, parts: Sequence[Sequence[float]]) -> Sums:
        return cls._make(parts[0]) if len(parts) == 1 else cls(*map(sum, zip(*parts, strict=True)))

    def plus(self, other: Sequence[float]) -> Sums:
        return Sums._make(map(float.__add__, self, other))


class HourlyAllocation(NamedTuple):
    """The allocation of running tasks that were placed in one hour, in the units of `Resources`."""

    jobs: int = 0
    cpu: int = 0
    memory: int = 0
    gpu: int = 0
    cpu_offset: int = 0  # each amount times the microseconds from the full hour until its start
    memory_offset: int = 0
    gpu_offset: int = 0

    def plus(self, other: Iterable[int]) -> HourlyAllocation:
        return HourlyAllocation._make(map(add, self, other))

    def over(self, hour: int, start: int, end: float, *, counted: bool) -> Sums:
        """For a period that begins at a full hour, and ends after `hour` has begun."""
        seconds, missed = end - max(start, hour), MICROSECOND if start <= hour else 0.0
        return Sums(
            float(self.jobs * counted),
            (self.cpu * seconds - self.cpu_offset * missed) / MILLI,
            self.memory * seconds - self.memory_offset * missed,
            (self.gpu * seconds - self.gpu_offset * missed) / MILLI,
        )


@dataclass(frozen=True, slots=True)
class AllocationSnapshot:
    """The allocations of all running tasks at one moment. A key's `at` is the hour of placement."""

    at: float
    allocations: Mapping[LedgerKey, HourlyAllocation]


def amounts(resources: Mapping[str, int]) -> Amounts:
    cpu, gpu = resources.get("cpu", 0), resources.get("gpu", 0)
    return Amounts(cpu / MILLI, float(resources.get("memory", 0)), gpu / MILLI)


def slices(start: float, end: float, span: int) -> Iterator[tuple[int, float]]:
    """The beginning of each span that a period touches, and the seconds that fall in it."""
    for at in range(floor(start, span), math.ceil(end), span):
        if (seconds := min(end, at + span) - max(start, at)) > 0:
            yield at, seconds


def floor(moment: float, span: int) -> int:
    return int(moment // span) * span


def widen(since: float, until: float, now: float) -> tuple[int, int]:
    """To whole hours, or to whole days where hours are no longer kept."""
    first, last = (HOUR if at >= now - KEEP_HOURS_FOR else DAY for at in (since, until))
    return floor(since, first), -floor(-until, last)


def midnights(first: date, days: int, zone: tzinfo, now: float) -> tuple[int, ...]:
    """Where these days begin, and the last one ends, as nearly as the ledger can tell."""
    found = []
    for day in (first + timedelta(days=later) for later in range(days + 1)):
        at = datetime.combine(day, time(), zone).timestamp()
        is_hourly = at >= now - KEEP_HOURS_FOR + DAY
        found.append(
            floor(at if is_hourly else datetime.combine(day, time(), UTC).timestamp(), HOUR)
        )
    return tuple(found)


def cover(since: int, until: int, spans: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Divide a period into runs of the longest spans: each with its span, start and end."""
    *finer, span = spans
    first, last = -floor(-since, span), floor(until, span)
    if since >= until:
        return
    if finer and first >= last:
        yield from cover(since, until, finer)
        return
    yield span, first, last
    if finer:
        yield from cover(since, first, finer)
        yield from cover(last, until, finer)
