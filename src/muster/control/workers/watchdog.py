"""Reads the output of the jobs that have a `watchdog`, and reports what it finds."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from muster.backends.router import BackendRouter
from muster.control.workers.worker import Ask, BackgroundWorker
from muster.engine import Engine
from muster.lifecycle.hangs import HangDetector
from muster.model import stacks
from muster.model.errors import MusterError
from muster.model.state.job import Attempt, AttemptState, Job, JobState, Outcome
from muster.model.units import MIB
from muster.model.views.exec import Command

_POLLS_PER_LIMIT = 5
_MIN_POLL, _MAX_POLL = 0.1, 30.0
_MAX_READ = 4 * MIB  # in one poll, from the end
_DUMPS_AT_ONCE, _DUMP_TIMEOUT = 16, 20.0
_MAX_REPORT, _MAX_VERDICT = 16_000, 1000  # characters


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
                found = self._stacks(running) if finding[0] is Outcome.HUNG else []
                self._report(job, watched.run, *finding, found)
        return min((watched.every for watched in jobs.values()), default=None)

    def _report(
        self, job: str, run: int, finding: Outcome, reason: str, found: list[stacks.Stack]
    ) -> None:
        verdict = stacks.compare(found)

        def report(engine: Engine, now: float) -> None:
            if verdict and (record := engine.jobs.get(job)):
                engine.notice(record, f"Python stacks:\n{stacks.report(found)[:_MAX_REPORT]}", now)
            why = f"{reason}; {verdict[:_MAX_VERDICT]}" if verdict else reason
            engine.report_hang(job, run, finding, why, now)

        self._change(report)

    def _stacks(self, running: list[Attempt]) -> list[stacks.Stack]:
        """Of those tasks that answer in time, before they are stopped."""
        outputs = {attempt.task: bytearray() for attempt in running}

        async def dump(attempt: Attempt, turn: asyncio.Semaphore) -> None:
            async def write(_: int, data: bytes) -> None:
                outputs[attempt.task] += data[: MIB - len(outputs[attempt.task])]

            async with turn:
                with suppress(MusterError, OSError):
                    await self._backends.of(attempt).execute(attempt, Command(stacks.DUMP), write)

        async def dump_all() -> None:
            turn = asyncio.Semaphore(_DUMPS_AT_ONCE)
            dumps = asyncio.gather(*(dump(attempt, turn) for attempt in running))
            with suppress(TimeoutError):
                await asyncio.wait_for(dumps, _DUMP_TIMEOUT)

        asyncio.run(dump_all())
        return stacks.parse({task: out.decode(errors="replace") for task, out in outputs.items()})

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
