"""What the scheduler learns from the past: how long jobs ran, and who used how much."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass
from statistics import median
from string import digits

from muster.scheduler.state.queue_tree import ShareNode, UserNode

# A user, and a job's name without its serial number. One string is smaller and faster than a pair.
Series = str
SEPARATOR = "\0"

_KEPT_RUNS = 10
_MIN_RUNS = 3
_MAX_SERIES = 50_000
_STEPS = 8  # for each doubling; rounding up to one is the margin, and lets jobs share a shape
_FADED = 20  # half-lives


def series_of(user: str, name: str) -> Series:
    stem = name.rstrip(digits)
    if stem != name and stem.endswith(("-", "_", ".")):
        stem = stem[:-1]
    return f"{user}{SEPARATOR}{stem}"


@dataclass(slots=True)
class Runs:
    seconds: array[float]  # of the last few
    bound: float = math.inf  # that the next run is unlikely to pass

    def find_bound(self) -> None:
        if len(self.seconds) >= _MIN_RUNS:
            step = math.floor(math.log2(max(*self.seconds, 1.0)) * _STEPS)
            self.bound = math.exp2((step + 1) / _STEPS)


class RunTimes:
    def __init__(self) -> None:
        self.runs: dict[Series, Runs] = {}  # the least recently run first
        self.changed: dict[Series, None] = {}

    def bound(self, series: Series) -> float:
        return runs.bound if (runs := self.runs.get(series)) else math.inf

    def usual(self, series: Series) -> float | None:
        return median(runs.seconds) if (runs := self.runs.get(series)) else None

    def record(self, series: Series, seconds: float) -> bool:
        """Returns whether this run is the one that gives the series a bound."""
        earlier = self.runs.pop(series, None)
        runs = self.runs[series] = earlier or Runs(array("d"))
        self.changed[series] = None
        kept = runs.seconds
        kept.append(seconds)
        if len(kept) > _KEPT_RUNS and kept.pop(0) <= seconds < runs.bound:
            return False  # the longest run still rounds up to the same bound
        runs.find_bound()
        if len(self.runs) > _MAX_SERIES:
            for oldest in list(self.runs)[: _MAX_SERIES // 10]:
                del self.runs[oldest]
                self.changed[oldest] = None
        return len(kept) == _MIN_RUNS

    def restore(self, series: Series, seconds: list[float]) -> None:
        self.runs[series] = runs = Runs(array("d", seconds[-_KEPT_RUNS:]))
        runs.find_bound()


class PastUse:
    """Outlives the accounts, which come and go with their jobs and with the queue file."""

    def __init__(self) -> None:
        self.records: dict[str, list[float]] = {}  # mean share, its time, share since, half-life
        self.changed: dict[str, None] = {}

    def note(self, account: ShareNode) -> None:
        key = _key(account)
        self.records[key] = [account.past, account.past_at, account.rate, account.half_life]
        self.changed[key] = None

    def recall(self, account: ShareNode) -> None:
        if account.half_life and (record := self.records.get(_key(account))):
            account.past, account.past_at, account.rate, _ = record

    def prune(self, now: float) -> None:
        for key, (_, at, rate, half_life) in list(self.records.items()):
            if not rate and now > at + _FADED * half_life:
                del self.records[key]
                self.changed[key] = None


def _key(account: ShareNode) -> str:
    return f"{account.queue.name}/{account.name}" if isinstance(account, UserNode) else account.name
