"""Wakes the requests that wait for a job to change."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from muster.api.auth.rate_limit import release_slot
from muster.model.state.parents import split_member


class Subscription:
    def __init__(self) -> None:
        self.changed = asyncio.Event()

    async def wait(self, timeout: float) -> bool:
        """Whether the job has changed since the last call, or does within this time."""
        release_slot()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.changed.wait(), timeout)
        changed = self.changed.is_set()
        self.changed.clear()
        return changed


class Subscriptions:
    """Belongs to the event loop that made it. Only `publish` is for other threads."""

    def __init__(self) -> None:
        self.closed = False
        self.listeners: list[Callable[[Collection[str]], None]] = []  # hear of every job
        self._loop = asyncio.get_running_loop()
        self._subscriptions: dict[str, set[Subscription]] = {}

    def publish(self, job_ids: Collection[str]) -> None:
        if job_ids:
            self._loop.call_soon_threadsafe(self._wake, job_ids)

    def close(self) -> None:
        """Ends every waiting request, so that the server can shut down."""
        self.closed = True
        self._wake(self._subscriptions)

    @contextmanager
    def subscribe(self, job_id: str) -> Iterator[Subscription]:
        """Subscribe first and read the job second, and no change is missed."""
        subscription = Subscription()
        # A member that was never created ends with its parent, without a change of its own.
        keys = (job_id, split[0]) if (split := split_member(job_id)) else (job_id,)
        for key in keys:
            self._subscriptions.setdefault(key, set()).add(subscription)
        try:
            yield subscription
        finally:
            for key in keys:
                self._subscriptions[key].remove(subscription)
                if not self._subscriptions[key]:
                    del self._subscriptions[key]

    def _wake(self, job_ids: Collection[str]) -> None:
        for listener in self.listeners:
            listener(job_ids)
        for job_id in job_ids:
            for subscription in self._subscriptions.get(job_id, ()):
                subscription.changed.set()
