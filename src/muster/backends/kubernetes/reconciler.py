"""Runs a step for each thing that may need one, as Kubernetes' own controllers do."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from muster.backends.kubernetes.api.client import backoff
from muster.backends.kubernetes.api.errors import ApiError

K = TypeVar("K", bound=Hashable)

logger = logging.getLogger(__name__)


class Reconciler(Generic[K]):
    """A key has one step at a time. A step returns in how many seconds to run it again, if at all.

    Steps look at how things are and not at what changed, so a missed or repeated wake is harmless.
    """

    def __init__(self, step: Callable[[K], Awaitable[float | None]]) -> None:
        self._step = step
        self._running: dict[K, asyncio.Task[None]] = {}
        self._again: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def wake(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key in self._running:
            self._again.add(key)
        else:
            self._running[key] = asyncio.create_task(self._run(key))

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for task in self._running.values():
            task.cancel()

    async def _run(self, key: K) -> None:
        try:
            while True:
                self._again.discard(key)
                delay = await self._try(key)
                if key not in self._again:
                    break
        finally:
            del self._running[key]
        if delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.wake, key)

    async def _try(self, key: K) -> float | None:
        try:
            delay = await self._step(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            if not isinstance(error, ApiError):
                logger.error("will try %s again", key, exc_info=failures == 1)
                return backoff(failures)
            if failures == 1 and not error.transient:
                logger.warning("will try %s again: %s", key, error)
            return max(error.retry_after, backoff(failures))
        self._failures.pop(key, None)
        return delay
