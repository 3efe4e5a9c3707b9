"""Reads the output of the jobs that have a `watchdog`, and reports what it finds."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from muster.backends.protocol import LogSource
from muster.control.workers.worker import BackgroundWorker
from muster.lifecycle.hangs import HangDetector
from muster.model.state.job import Attempt, AttemptState, Job, JobState, Outcome
from muster.model.units import MIB

_LOOKS_PER_LIMIT = 5
_QUICKEST_LOOK, _SLOWEST_LOOK = 0.1, 30.0
_MAX_READ = 4 * MIB  # at one look, from the end

Suspect = Callable[[str, int, Outcome, str], object]  # the job, its run, the finding and why


@dataclass(slots=True)
class _Watched:
    run: int
    detector: HangDetector
    every: float
    attempts: list[Attempt] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)


class Watchdog(BackgroundWorker):
    def __init__(
        self, logs: LogSource, can_hear: Callable[[Attempt], bool], suspect: Suspect
    ) -> None:
        super().__init__()
        self._logs = logs
        self._can_hear = can_hear
        self._suspect = suspect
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
                every = min(
                    max(min(rules.limits) / _LOOKS_PER_LIMIT, _QUICKEST_LOOK), _SLOWEST_LOOK
                )
                watched = _Watched(job.run, HangDetector(rules, time.monotonic()), every)
            watched.attempts = list(job.attempts.values())
            self._watched[job.id] = watched
            self.wake()

    def work(self) -> float | None:
        everyone = self._watched.copy()
        for job, watched in everyone.items():
            running = [a for a in watched.attempts if a.state is AttemptState.RUNNING]
            if not all(map(self._can_hear, running)):  # silence from an unreachable node is none
                running = []
            for attempt in running:
                self._listen(watched, attempt)
            if finding := watched.detector.judge(running, time.monotonic()):
                self._suspect(job, watched.run, *finding)
        return min((watched.every for watched in everyone.values()), default=None)

    def _listen(self, watched: _Watched, attempt: Attempt) -> None:
        size = self._logs.log_size(attempt)
        offset = max(watched.offsets.get(attempt.name, 0), size - _MAX_READ)
        while offset < size:
            offset, output = self._logs.read_log(attempt, offset, MIB)
            if not output:
                break
            watched.detector.hear(attempt.name, output, time.monotonic())
            offset += len(output)
        watched.offsets[attempt.name] = offset
