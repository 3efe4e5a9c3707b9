"""Puts first the jobs that have waited too long."""

from __future__ import annotations

import heapq
import math
from collections import OrderedDict

from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo

_DAY = 86400.0
_MAX_PER_TURN = 64


class Aging:
    """A job with a `max_wait` goes first after that long. So does any job after a day, but only
    one a day for each user, or else an old backlog would push aside everyone's fair share."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._deadlines: list[tuple[float, int, float, str]] = []
        self._waiting: OrderedDict[str, float] = OrderedDict()  # with when to look at each
        self._next_look = math.inf

    def watch(self, job: JobInfo) -> None:
        """A job that has not started at its first chance."""
        stated, floor = job.spec.max_wait, job.member.queue.policy.max_wait
        if stated is not None or floor is not None:
            deadline = job.since + max(stated or 0.0, floor or 0.0)
            heapq.heappush(self._deadlines, (deadline, job.number, job.since, job.id))
        elif not job.spec.best_effort:
            self._waiting[job.id] = job.since + _DAY
            self._next_look = min(self._next_look, job.since + _DAY)

    def forget(self, job: str) -> None:
        self._waiting.pop(job, None)

    def next_deadline(self) -> float:
        deadlines = self._deadlines
        while deadlines and self._still_waiting(*deadlines[0][2:]) is None:
            heapq.heappop(deadlines)
        return deadlines[0][0] if deadlines else math.inf

    def promote_due(self, now: float) -> None:
        while self._deadlines and self.next_deadline() <= now:
            self._promote(self._state.jobs[heapq.heappop(self._deadlines)[-1]])
        if now >= self._next_look:
            self._promote_oldest(now)

    def _promote_oldest(self, now: float) -> None:
        for _ in range(_MAX_PER_TURN):
            name, self._next_look = next(iter(self._waiting.items()), ("", math.inf))
            if self._next_look > now:
                return
            del self._waiting[name]
            job = self._state.jobs[name]
            if job.started is not None:
                continue
            if now >= job.member.promoted_at + _DAY:
                job.member.promoted_at = now
                self._promote(job)
            else:
                self._waiting[name] = now + _DAY

    def _still_waiting(self, since: float, name: str) -> JobInfo | None:
        job = self._state.jobs.get(name)
        return job if job and job.since == since and job.started is None else None

    def _promote(self, job: JobInfo) -> None:
        if not job.member.queue.strict and not job.spec.best_effort:
            job.urgent = True
            self._state.ask_again(job)
