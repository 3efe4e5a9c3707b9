"""Keeps one user's flood from stalling the others.

Each user has a token bucket, which limits their rate, and a few slots, which limit how many of
their requests are worked on at once. So no request queues behind hundreds of another user's. A
request that only waits, for a job or for its client, releases its slot.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from muster.model.errors import Throttled

_BURST_SECONDS = 20  # the bucket's size, in seconds of the rate
SLOTS_PER_USER = 4  # fewer than the threads that even the smallest server has for requests
_MAX_SLOT_SECONDS = 10.0
_MAX_OPEN = 1000  # streams and long polls too
_PRUNE_THRESHOLD = 10_000

_release: ContextVar[Callable[[], None] | None] = ContextVar("release", default=None)


def release_slot() -> None:
    """Gives the current request's slot to its user's next request."""
    if release := _release.get():
        release()


class TokenBucket:
    def __init__(self, rate: float, now: float) -> None:
        self._rate = rate
        self._empty_at = now - _BURST_SECONDS  # when it was empty, or would have been

    def take(self, now: float) -> float:
        """Takes a token and returns 0, or else returns the seconds until there is one."""
        empty_at = max(self._empty_at, now - _BURST_SECONDS) + 1 / self._rate
        if empty_at > now:
            return empty_at - now
        self._empty_at = empty_at
        return 0

    def is_full(self, now: float) -> bool:
        return self._empty_at <= now - _BURST_SECONDS


class _UserState:
    def __init__(self, rate: float, now: float) -> None:
        self.bucket = TokenBucket(rate, now)
        self.slots = asyncio.Semaphore(SLOTS_PER_USER)
        self.open = 0


class RateLimiter:
    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._users: dict[str, _UserState] = {}

    @asynccontextmanager
    async def slot(self, user: str) -> AsyncIterator[None]:
        """Raises Throttled."""
        state = self._state_of(user, now := time.monotonic())
        if state.open >= _MAX_OPEN:
            raise Throttled(f"you have {_MAX_OPEN:,} requests open; close some")
        if wait := state.bucket.take(now):
            problem = f"you send more than {self._rate:,} requests a second; slow down"
            raise Throttled(problem, math.ceil(wait))
        state.open += 1
        try:
            await state.slots.acquire()
            release = _once(state.slots.release)
            timer = asyncio.get_running_loop().call_later(_MAX_SLOT_SECONDS, release)
            previous = _release.set(release)
            try:
                yield
            finally:
                _release.reset(previous)
                timer.cancel()
                release()
        finally:
            state.open -= 1

    def _state_of(self, user: str, now: float) -> _UserState:
        if user not in self._users:
            if len(self._users) >= _PRUNE_THRESHOLD:
                states = self._users.items()
                self._users = {u: s for u, s in states if s.open or not s.bucket.is_full(now)}
            self._users[user] = _UserState(self._rate, now)
        return self._users[user]


def _once(action: Callable[[], None]) -> Callable[[], None]:
    pending = [action]
    return lambda: pending.pop()() if pending else None
