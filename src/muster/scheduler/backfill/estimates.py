"""Run-time estimates, and the export of all that the scheduler learns, for storage."""

from __future__ import annotations

import json
import math
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from string import digits
from typing import Any

from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo

_MIX = "mix"
_RUNS = "runs:"
_USE = "use:"
_FIRST_BATCH, _BATCH = 16, 2
# A user and a job name without its serial number. One string is smaller and faster than a pair.
Series = str
SEPARATOR = "\0"

_MAX_RUNS = 10
_MIN_RUNS = 3
_MAX_SERIES = 50_000
_STEPS = 8  # per doubling; rounding up gives a safety margin, and lets jobs share a class


def series_of(user: str, name: str) -> Series:
    stem = name.rstrip(digits)
    if stem != name and stem.endswith(("-", "_", ".")):
        stem = stem[:-1]
    return f"{user}{SEPARATOR}{stem}"


@dataclass(slots=True)
class Runs:
    seconds: array[float]  # of the last few runs
    bound: float = math.inf  # the next run is unlikely to take longer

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
        recent = runs.seconds
        recent.append(seconds)
        if len(recent) > _MAX_RUNS and recent.pop(0) <= seconds < runs.bound:
            return False  # the longest run still rounds up to the same bound
        runs.find_bound()
        if len(self.runs) > _MAX_SERIES:
            for oldest in list(self.runs)[: _MAX_SERIES // 10]:
                del self.runs[oldest]
                self.changed[oldest] = None
        return len(recent) == _MIN_RUNS

    def restore(self, series: Series, seconds: list[float]) -> None:
        self.runs[series] = runs = Runs(array("d", seconds[-_MAX_RUNS:]))
        runs.find_bound()


class Estimates:
    def __init__(self, state: SchedulerState) -> None:
        self.run_times = RunTimes()
        self._state = state
        self._exported_version = 0
        # Pending jobs whose series has no estimate yet.
        self._unknown: dict[Series, OrderedDict[JobInfo, None]] = defaultdict(OrderedDict)

    def note_arrival(self, job: JobInfo, *, is_new: bool) -> None:
        job.length = self._length(job)
        for role_req in job.gang.role_reqs if is_new else ():
            if role_req.kind is not None:
                self._state.mix.count(role_req.kind, role_req.count)

    def note_timeout(self, job: JobInfo) -> None:
        """The job's timeout has changed, so the reservations that await it are planned again."""
        if job.tasks:
            self._state.running.remove(job)
        job.length = self._length(job)
        if job.tasks:
            self._state.running.add(job)
        self._state.reclassify(job)
        for claim in {claim for task in job.tasks.values() for claim in task.awaited_by}:
            if claim.is_reservation:
                claim.expires = -math.inf

    def note_waiting(self, job: JobInfo) -> None:
        if self.run_times.bound(job.series) == math.inf:
            peers = self._unknown[job.series]
            if peers:
                job.series = next(iter(peers)).series  # a long backlog shares one string
            peers[job] = None

    def note_departure(self, job: JobInfo, ran: float | None) -> None:
        series = job.series
        # A job that was stopped, or that failed, says little about how long the work takes.
        newly_known = ran is not None and not job.ending and self.run_times.record(series, ran)
        if not self._unknown or (unknown := self._unknown.get(series)) is None:
            return
        unknown.pop(job, None)
        # The oldest get their estimates now, and the rest faster than they can start.
        known = self.run_times.bound(series) < math.inf
        batch = _FIRST_BATCH if newly_known else _BATCH if known else 0
        for _ in range(min(batch, len(unknown))):
            waiting = unknown.popitem(last=False)[0]
            if waiting.started is None:
                waiting.length = self._length(waiting)
                self._state.reclassify(waiting)
        if not unknown:
            del self._unknown[series]

    def export(self, *, everything: bool) -> dict[str, Any]:
        mix, past, times = self._state.mix, self._state.past, self.run_times
        entries: dict[str, Any] = {}
        for key in past.records if everything else past.changed:
            entries[_USE + key] = past.records.get(key)
        for series in times.runs if everything else times.changed:
            key, runs = json.dumps(series.rsplit(SEPARATOR, 1)), times.runs.get(series)
            entries[_RUNS + key] = list(runs.seconds) if runs else None
        if mix.kinds and (everything or mix.version != self._exported_version):
            entries[_MIX] = [[*sizes, [*models], n] for (*sizes, models), n in mix.kinds.items()]
        if not everything:
            past.changed, times.changed, self._exported_version = {}, {}, mix.version
        return entries

    def restore(self, entries: Mapping[str, Any]) -> None:
        state = self._state
        for key, value in entries.items():
            if key == _MIX:
                state.mix.publish(((gpu, cpu, tuple(models)), n) for gpu, cpu, models, n in value)
                self._exported_version = state.mix.version
            elif key.startswith(_USE):
                state.past.records[key.removeprefix(_USE)] = list(value)
            elif key.startswith(_RUNS):
                series = SEPARATOR.join(json.loads(key.removeprefix(_RUNS)))
                self.run_times.restore(series, list(value))
        for queue in state.tree.queues.values():
            state.past.restore(queue)

    def _length(self, job: JobInfo) -> float:
        timeout, learnt = job.spec.timeout, self.run_times.bound(job.series)
        return timeout if timeout and timeout < learnt else learnt
