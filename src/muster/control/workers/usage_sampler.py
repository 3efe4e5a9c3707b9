"""Gathers the samples of tasks into each job's measurements. A job without any costs nothing."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from muster.control.workers.worker import Ask, PacedWorker, drain
from muster.model.state.job import Job, Usage
from muster.model.usage.ledger import amounts
from muster.model.usage.measurements import FINEST_STEP, Measurements
from muster.model.views.usage import Amounts
from muster.store import Store

_MAX_SAMPLE = 120.0  # after a longer silence, what went on meanwhile is not known
_MIN_SAVE_INTERVAL, _MAX_SAVE_INTERVAL = 4.0, 300.0
_SAVES_PER_AGE = 20
_SAVED_AT_ONCE = 200


@dataclass(slots=True)
class _Series:
    since: float
    noted_at: float
    save_at: float
    unsaved: Measurements = field(default_factory=Measurements)
    over: bool = False


class UsageSampler(PacedWorker):
    def __init__(self, store: Store, ask: Ask) -> None:
        super().__init__(ask, first_pause=FINEST_STEP / 4)
        self._measurements = store.measurements
        self._sampled: deque[str] = deque()
        self._changed: deque[Job] = deque()
        self._series: dict[str, _Series] = {}

    def sampled(self, job: str) -> None:
        """From any thread: the control loop has been sent a sample of one of the job's tasks."""
        self._sampled.append(job)
        self.nudge()

    def notice(self, jobs: Iterable[Job]) -> None:
        if self._series:
            self._changed.extend(jobs)

    def tick(self) -> float | None:
        ids = set(drain(self._sampled))
        found = self.ask(lambda engine, _: [*map(engine.jobs.get, ids)]) if ids else []
        now = time.time()
        for job in filter(None, found):
            self._note(job, now)
        for job in drain(self._changed):
            if not job.live and (series := self._series.get(job.id)):
                series.over = True
        for series in self._series.values():
            series.over |= now - series.noted_at > _MAX_SAMPLE
        self._save([job for job, s in self._series.items() if s.over or s.save_at <= now], now)
        return FINEST_STEP if self._series else None

    def finish(self) -> None:
        self._save(list(self._series), time.time())

    def _note(self, job: Job, now: float) -> None:
        roles: dict[str, list[tuple[Amounts, Usage]]] = defaultdict(list)
        requests: dict[tuple[str, int], Amounts] = {}
        started = now
        for attempt in list(job.attempts.values()):
            if attempt.outcome is None and (usage := attempt.usage):
                if (kind := (attempt.role, attempt.revision)) not in requests:
                    requests[kind] = amounts(job.spec_of(attempt).roles[attempt.role].request)
                roles[attempt.role].append((requests[kind], usage))
                started = min(started, attempt.started_at or now)
        if not roles:
            return
        if (series := self._series.get(job.id)) is None:
            # Of a task that is much older than this, another server has noted the past.
            noted_at = started if now - started < 2 * FINEST_STEP else now - FINEST_STEP
            series = self._series[job.id] = _Series(started, noted_at, now)
        if now > series.noted_at:
            series.unsaved.add_sample(series.noted_at, now, roles)
        series.noted_at, series.over = now, False

    def _save(self, due: list[str], now: float) -> None:
        rest = iter(due)
        while part := {job: self._series[job] for job in islice(rest, _SAVED_AT_ONCE)}:
            if unsaved := {job: s.unsaved for job, s in part.items() if s.unsaved.points}:
                self._measurements.add(unsaved)
            for job, series in part.items():
                pause = (now - series.since) / _SAVES_PER_AGE
                series.save_at = now + min(max(pause, _MIN_SAVE_INTERVAL), _MAX_SAVE_INTERVAL)
                series.unsaved = Measurements()
                if series.over:
                    del self._series[job]
