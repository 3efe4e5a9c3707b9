"""Aging: jobs that have waited too long are promoted above every priority."""

from __future__ import annotations

import heapq
import math
from collections import OrderedDict

from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo

_DAY = 86400.0
_MAX_PER_CYCLE = 64


class Aging:
    """A job with a `max_wait` is promoted after that time. Other jobs are promoted after a day, but
    only one a day per user, so that an old backlog cannot override fair share."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._deadlines: list[tuple[float, int, float, str]] = []
        self._waiting: OrderedDict[str, float] = OrderedDict()  # with when to check each
        self._next_check = math.inf

    def watch(self, job: JobInfo) -> None:
        """Track a job that did not start in its first cycle."""
        stated, floor = job.spec.max_wait, job.assoc.queue.policy.max_wait
        if stated is not None or floor is not None:
            deadline = job.since + max(stated or 0.0, floor or 0.0)
            heapq.heappush(self._deadlines, (deadline, job.number, job.since, job.id))
        elif not job.spec.best_effort:
            self._waiting[job.id] = job.since + _DAY
            self._next_check = min(self._next_check, job.since + _DAY)

    def forget(self, job: str) -> None:
        self._waiting.pop(job, None)

    def next_deadline(self) -> float:
        deadlines = self._deadlines
        while deadlines and not self._still_waiting(*deadlines[0][2:]):
            heapq.heappop(deadlines)
        return deadlines[0][0] if deadlines else math.inf

    def promote_due(self, now: float) -> None:
        while self._deadlines and self.next_deadline() <= now:
            self._promote(self._state.jobs[heapq.heappop(self._deadlines)[-1]])
        if now >= self._next_check:
            self._promote_oldest(now)

    def _promote_oldest(self, now: float) -> None:
        for _ in range(_MAX_PER_CYCLE):
            name, self._next_check = next(iter(self._waiting.items()), ("", math.inf))
            if self._next_check > now:
                return
            del self._waiting[name]
            job = self._state.jobs[name]
            if job.started is not None:
                continue
            if now >= job.assoc.promoted_at + _DAY:
                job.assoc.promoted_at = now
                self._promote(job)
            else:
                self._waiting[name] = now + _DAY

    def _still_waiting(self, since: float, name: str) -> bool:
        job = self._state.jobs.get(name)
        return job is not None and job.since == since and job.started is None

    def _promote(self, job: JobInfo) -> None:
        if not job.assoc.queue.strict and not job.spec.best_effort:
            job.urgent = True
            self._state.reclassify(job)
