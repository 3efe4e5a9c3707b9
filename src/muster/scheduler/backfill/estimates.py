"""Feeds what is learnt into decisions, and hands it over to be stored."""

from __future__ import annotations

import json
import math
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any

from muster.scheduler.backfill.history import SEPARATOR, RunTimes, Series
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.state import SchedulerState

_MIX = "mix"
_RUNS = "runs:"
_USE = "use:"
_FIRST_BATCH, _BATCH = 16, 2


class Estimates:
    def __init__(self, state: SchedulerState) -> None:
        self.run_times = RunTimes()
        self._state = state
        self._exported_edition = 0
        # The waiting jobs that came before their history.
        self._unknown: dict[Series, OrderedDict[JobInfo, None]] = defaultdict(OrderedDict)

    def note_arrival(self, job: JobInfo, *, is_new: bool) -> None:
        job.length = self._length(job)
        for part in job.gang.parts if is_new else ():
            if part.kind is not None:
                self._state.mix.count(part.kind, part.count)

    def note_waiting(self, job: JobInfo) -> None:
        if self.run_times.bound(job.series) == math.inf:
            peers = self._unknown[job.series]
            if peers:
                job.series = next(iter(peers)).series  # one copy will do for a long backlog
            peers[job] = None

    def note_departure(self, job: JobInfo, ran: float | None) -> None:
        series = job.series
        # A job that was stopped, or that failed, says little about how long the work takes.
        newly_known = ran is not None and not job.ending and self.run_times.record(series, ran)
        if not self._unknown or (unknown := self._unknown.get(series)) is None:
            return
        unknown.pop(job, None)
        # The oldest get their lengths now, and the rest faster than they can start.
        known = self.run_times.bound(series) < math.inf
        batch = _FIRST_BATCH if newly_known else _BATCH if known else 0
        for _ in range(min(batch, len(unknown))):
            waiting = unknown.popitem(last=False)[0]
            if waiting.started is None:
                waiting.length = self._length(waiting)
                self._state.ask_again(waiting)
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
        if mix.kinds and (everything or mix.edition != self._exported_edition):
            entries[_MIX] = [
                [gpu, cpu, list(models), n] for (gpu, cpu, models), n in mix.kinds.items()
            ]
        if not everything:
            past.changed, times.changed, self._exported_edition = {}, {}, mix.edition
        return entries

    def recall(self, entries: Mapping[str, Any]) -> None:
        state = self._state
        for key, value in entries.items():
            if key == _MIX:
                state.mix.publish(((gpu, cpu, tuple(models)), n) for gpu, cpu, models, n in value)
                self._exported_edition = state.mix.edition
            elif key.startswith(_USE):
                state.past.records[key.removeprefix(_USE)] = list(value)
            elif key.startswith(_RUNS):
                series = SEPARATOR.join(json.loads(key.removeprefix(_RUNS)))
                self.run_times.restore(series, list(value))
        for queue in state.tree.queues.values():
            state.past.recall(queue)

    def _length(self, job: JobInfo) -> float:
        timeout, learnt = job.spec.timeout, self.run_times.bound(job.series)
        return timeout if timeout and timeout < learnt else learnt
