"""Reads the output of the jobs that have a `watchdog`, and reports what it finds."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.backends.router import BackendRouter
from muster.control.workers.worker import Ask, BackgroundWorker
from muster.lifecycle.hangs import HangDetector
from muster.model.state.job import Attempt, AttemptState, Job, JobState, Outcome
from muster.model.units import MIB

_POLLS_PER_LIMIT = 5
_MIN_POLL, _MAX_POLL = 0.1, 30.0
_MAX_READ = 4 * MIB  # in one poll, from the end


@dataclass(slots=True)
class _Watched:
    run: int
    detector: HangDetector
    every: float
    attempts: list[Attempt] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)


class Watchdog(BackgroundWorker):
    def __init__(self, backends: BackendRouter, change: Ask) -> None:
        super().__init__()
        self._backends = backends
        self._change = change
        self._watched: dict[str, _Watched] = {}

    def notice(self, jobs: Iterable[Job]) -> None:
        """Called by the control loop with the jobs that have changed."""
        for job in jobs:
            if (rules := job.spec.watchdog) is None:
                continue
            if job.state is not JobState.RUNNING or job.ending is not None:
                self._watched.pop(job.id, None)
                continue
            watched = self._watched.get(job.id)
            if watched is None or watched.run != job.run:
                every = min(max(min(rules.limits) / _POLLS_PER_LIMIT, _MIN_POLL), _MAX_POLL)
                watched = _Watched(job.run, HangDetector(rules, time.monotonic()), every)
            watched.attempts = list(job.attempts.values())
            self._watched[job.id] = watched
            self.wake()

    def work(self) -> float | None:
        jobs = self._watched.copy()
        for job, watched in jobs.items():
            running = [a for a in watched.attempts if a.state is AttemptState.RUNNING]
            if not all(self._backends.of(a).is_log_reachable(a) for a in running):
                running = []  # an unreachable node's silence means nothing
            for attempt in running:
                self._read_output(watched, attempt)
            if finding := watched.detector.judge(running, time.monotonic()):
                self._report(job, watched.run, *finding)
        return min((watched.every for watched in jobs.values()), default=None)

    def _report(self, job: str, run: int, finding: Outcome, reason: str) -> None:
        self._change(lambda engine, now: engine.report_hang(job, run, finding, reason, now))

    def _read_output(self, watched: _Watched, attempt: Attempt) -> None:
        size = self._backends.log_size(attempt)
        offset = max(watched.offsets.get(attempt.name, 0), size - _MAX_READ)
        while offset < size:
            offset, output = self._backends.read_log(attempt, offset, MIB)
            if not output:
                break
            watched.detector.read(attempt.name, output, time.monotonic())
            offset += len(output)
        watched.offsets[attempt.name] = offset
