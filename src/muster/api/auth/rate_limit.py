"""Keeps one user's flood from stalling the others.

A user's requests spend an allowance that refills at a steady rate. Even within it only a few are
worked on at once, so that another user's request never queues behind hundreds of them. One that
only waits, for a job or for its caller, steps aside and counts no longer.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from muster.model.errors import Throttled

_BURST = 20  # seconds' worth of requests that may come at once
AT_ONCE = 4  # fewer than the threads that even the smallest server has for requests
_MAX_TURN = 10.0
_MAX_OPEN = 1000  # streams and long polls too
_SWEEP_ABOVE = 10_000

_leave: ContextVar[Callable[[], None] | None] = ContextVar("leave", default=None)


def step_aside() -> None:
    """The present request gives its place to its user's next one."""
    if leave := _leave.get():
        leave()


class TokenBucket:
    """A token bucket."""

    def __init__(self, rate: float, now: float) -> None:
        self._rate = rate
        self._empty_at = now - _BURST  # when it was empty, or would have been

    def spend(self, now: float) -> float:
        """0, or else the seconds until there is enough for a request."""
        empty_at = max(self._empty_at, now - _BURST) + 1 / self._rate
        if empty_at > now:
            return empty_at - now
        self._empty_at = empty_at
        return 0

    def is_full(self, now: float) -> bool:
        return self._empty_at <= now - _BURST


class _Lane:
    def __init__(self, rate: float, now: float) -> None:
        self.allowance = TokenBucket(rate, now)
        self.places = asyncio.Semaphore(AT_ONCE)
        self.open = 0


class RateLimiter:
    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._lanes: dict[str, _Lane] = {}

    @asynccontextmanager
    async def turn(self, user: str) -> AsyncIterator[None]:
        """Raises Throttled."""
        lane = self._lane(user, now := time.monotonic())
        if lane.open >= _MAX_OPEN:
            raise Throttled(f"you have {_MAX_OPEN:,} requests open; close some")
        if wait := lane.allowance.spend(now):
            problem = f"you send more than {self._rate:,} requests a second; slow down"
            raise Throttled(problem, math.ceil(wait))
        lane.open += 1
        try:
            await lane.places.acquire()
            leave = _once(lane.places.release)
            timer = asyncio.get_running_loop().call_later(_MAX_TURN, leave)
            previous = _leave.set(leave)
            try:
                yield
            finally:
                _leave.reset(previous)
                timer.cancel()
                leave()
        finally:
            lane.open -= 1

    def _lane(self, user: str, now: float) -> _Lane:
        if user not in self._lanes:
            if len(self._lanes) >= _SWEEP_ABOVE:
                lanes = self._lanes.items()
                self._lanes = {u: it for u, it in lanes if it.open or not it.allowance.is_full(now)}
            self._lanes[user] = _Lane(self._rate, now)
        return self._lanes[user]


def _once(action: Callable[[], None]) -> Callable[[], None]:
    left = [action]
    return lambda: left.pop()() if left else None
