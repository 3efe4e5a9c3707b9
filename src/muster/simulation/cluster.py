"""Stands in for a backend: tasks start at once, work on a virtual clock and report their end."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, replace

from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.errors import MusterError
from muster.model.proxy_routes import Health, TaskHealth
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    AttemptState,
    Job,
    JobState,
    Outcome,
)

INSTANT = 1e-6  # times this close are one instant, so that 0.1 + 0.2 coincides with 0.3
_MAX_CYCLES = 100_000  # at one instant, with no job finishing


class Livelock(MusterError):
    """The scheduler keeps deciding while no time passes. This is a bug in Muster."""


@dataclass(slots=True, eq=False)
class _Work:
    job: Job
    left: float  # seconds that no checkpoint covers yet; may be infinite
    exit_delay: float
    since: float | None = None  # the start of the run that is doing it now
    run: int = 0


class VirtualCluster:
    """Knows how long each job really takes, which the engine never does."""

    def __init__(self, engine: Engine, now: float) -> None:
        self.engine = engine
        self.attempts: list[Attempt] = []  # all that ever started, in that order
        self.unsaved_since: dict[tuple[str, int], float] = {}  # by job and interrupted run
        self.last_change = now  # when a task last started or ended
        self.progress_count = 0  # jobs finished, and checkpoints that brought one nearer its end
        self._work: dict[str, _Work] = {}
        self._running: dict[str, _Work] = {}
        self._order = itertools.count()
        self._ends: list[tuple[float, int, _Work, int]] = []  # may hold interrupted runs
        self._exits: list[tuple[float, int, Attempt]] = []

    def add(self, job: Job, work: float | None, exit_delay: float = 0.0) -> None:
        """Say how many seconds a job needs. None never ends by itself."""
        left = math.inf if work is None else work
        self._work[job.id] = _Work(job, left, min(exit_delay, job.spec.grace))

    def adopt(self, job: Job, now: float) -> None:
        """Take over the live tasks of a job that was added in mid-run."""
        live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
        if not live:
            return
        work = self._work[job.id]
        self._start([attempt for attempt in live if attempt.started_at is None], now)
        self._report_healthy(job, now)
        for attempt in live:
            if attempt.state is AttemptState.STOPPING:
                self._stop(attempt, now)
        if job.ending is None:
            self._begin_run(work, now if job.run_started_at is None else job.run_started_at)

    def fail(self, node: str, now: float) -> None:
        self.engine.set_node(replace(self.engine.nodes[node], ready=False), now)
        candidates = [a for work in self._running.values() for a in work.job.attempts.values()]
        candidates += [attempt for _, _, attempt in self._exits]
        for attempt in candidates:
            if attempt.node == node:
                self._end(attempt, Outcome.LOST, now, f"was lost when node {node} failed")

    def next_ending(self) -> float | None:
        """When a task next ends, if nothing disturbs it."""
        ends = self._ends
        while ends and (ends[0][2].since is None or ends[0][2].run != ends[0][3]):
            heapq.heappop(ends)
        if ends and self._exits:
            return min(ends[0][0], self._exits[0][0])
        return ends[0][0] if ends else self._exits[0][0] if self._exits else None

    def next_instant(self, *others: float | None) -> float | None:
        times = [
            at for at in (self.next_ending(), self.engine.next_wakeup(), *others) if at is not None
        ]
        if not times:
            return None
        limit = min(times) + INSTANT
        return max(at for at in times if at <= limit)

    def end_due_tasks(self, now: float) -> None:
        due = now + INSTANT
        while self._exits and self._exits[0][0] <= due:
            self._end(heapq.heappop(self._exits)[2], Outcome.STOPPED, now)
        while self._ends and self._ends[0][0] <= due:
            _, _, work, run = heapq.heappop(self._ends)
            if work.since is not None and work.run == run and work.since + work.left <= due:
                self._succeed(work, now)

    def settle(self, now: float) -> None:
        """Run scheduling cycles until nothing more happens at this instant."""
        cycles, progress_count = 0, self.progress_count
        while cycles < _MAX_CYCLES:
            self.end_due_tasks(now)
            self._apply(self.engine.catch_up(now), now)
            if not (self._exits and self._exits[0][0] <= now):
                self._apply(self.engine.decide(now), now)
                if (upcoming := self.next_instant()) is None or upcoming > now:
                    return
            cycles = cycles + 1 if progress_count == self.progress_count else 0
            progress_count = self.progress_count
        raise Livelock(f"the scheduler took {cycles:,} cycles at {now:g}s and did not settle")

    def _apply(self, changes: Changes, now: float) -> None:
        for job in changes.jobs:
            work = self._running.get(job.id)
            if work is not None and (job.ending is not None or job.state is not JobState.RUNNING):
                self._interrupt(work, now)
            if job.state.finished and job.id in self._work:
                del self._work[job.id]
                self.progress_count += 1
        for job, attempts in changes.starts:
            self._start(attempts, now)
            self._report_healthy(job, now)
            if job.id not in self._running:
                self._begin_run(self._work[job.id], now)
        for attempt in changes.stops:
            self._stop(attempt, now)

    def _begin_run(self, work: _Work, at: float) -> None:
        job = work.job
        work.since, work.run = at, job.run
        self._running[job.id] = work
        # The engine enforces a timeout; it is listed here as an end that is sure to come.
        lasts = min(work.left, job.spec.timeout or math.inf)
        if lasts < math.inf:
            heapq.heappush(self._ends, (at + lasts, next(self._order), work, job.run))

    def _interrupt(self, work: _Work, now: float) -> None:
        """Keep what the last checkpoint covers."""
        job, since = work.job, self._end_run(work)
        interval = job.spec.checkpoints
        saved = (now - since + INSTANT) // interval * interval if interval else 0.0
        work.left = max(work.left - saved, 0.0)
        self.progress_count += saved > 0 and work.left < math.inf
        if job.state is JobState.QUEUED or job.ending in (Outcome.PREEMPTED, Outcome.LOST):
            self.unsaved_since[job.id, work.run] = since + saved

    def _succeed(self, work: _Work, now: float) -> None:
        self._end_run(work)
        if work.job.service_state:
            self.engine.complete(work.job, "its simulated run time is over", now)
        for attempt in list(work.job.attempts.values()):
            stopping = attempt.state is AttemptState.STOPPING
            self._end(attempt, Outcome.STOPPED if stopping else Outcome.SUCCEEDED, now)

    def _end_run(self, work: _Work) -> float:
        """Returns when the run began."""
        del self._running[work.job.id]
        since, work.since = work.since, None
        assert since is not None
        return since

    def _start(self, attempts: list[Attempt], now: float) -> None:
        self.attempts += attempts
        self.last_change = now
        for a in attempts:
            self.engine.report(AttemptStarted(a.job, a.role, a.index, a.number, now), now)

    def _report_healthy(self, job: Job, now: float) -> None:
        if job.service_state:
            healthy = dict.fromkeys(job.service_state.tasks, TaskHealth(Health.HEALTHY))
            self.engine.services.report_health(job, healthy, now)

    def _stop(self, attempt: Attempt, now: float) -> None:
        if attempt.outcome is None:
            at = now + self._work[attempt.job].exit_delay
            heapq.heappush(self._exits, (at, next(self._order), attempt))

    def _end(self, a: Attempt, outcome: Outcome, now: float, message: str = "") -> None:
        if a.outcome is None:
            self.last_change = now
            code = 0 if outcome is Outcome.SUCCEEDED else None
            report = AttemptEnded(a.job, a.role, a.index, a.number, now, outcome, code, message)
            self.engine.report(report, now)
