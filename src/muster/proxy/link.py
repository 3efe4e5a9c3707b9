"""A link that the proxy serves: whether its task is up yet, and whether anyone still uses it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from muster.model.proxy_routes import LinkRoute
from muster.proxy.upstream import Upstream

_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(slots=True, eq=False)
class ActiveLink:
    job: str
    route: LinkRoute
    credentials: Mapping[str, str]  # headers that authenticate the proxy to the task
    upstream: Upstream | None
    ready: bool = False
    used_at: float | None = None  # by the monotonic clock
    last_activity: str = ""  # as Jupyter last gave it
    probe: asyncio.Task[None] | None = None  # runs `wait_until_ready`

    def touch(self) -> None:
        self.used_at = time.monotonic()

    async def wait_until_ready(self, upstream: Upstream) -> None:
        """Any response will do: it only shows that the task's server is up."""
        delay, url = 0.05, upstream.url("/")
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with upstream.session.options(url, timeout=_TIMEOUT, allow_redirects=False):
                    self.ready = True
                    return self.touch()
            await asyncio.sleep(delay := min(delay * 1.2, 5))


async def is_idle(links: Sequence[ActiveLink], idle_timeout: float) -> bool:
    """A job that cannot be asked is not idle: ending it might lose someone's work."""
    if not _unused_for(links, idle_timeout):
        return False
    for link in links:
        if link.route.app == "jupyter":
            try:
                active_at = await _jupyter_last_activity(link)
            except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
                return False
            link.used_at = max(link.used_at or 0, active_at)
    return _unused_for(links, idle_timeout)


def _unused_for(links: Sequence[ActiveLink], seconds: float) -> bool:
    uses = [link.used_at for link in links if link.used_at is not None]
    return bool(uses) and time.monotonic() - max(uses) >= seconds


async def _jupyter_last_activity(link: ActiveLink) -> float:
    """Kernels and terminals go on working after the browser has disconnected."""
    if any(kernel["execution_state"] == "busy" for kernel in await _jupyter_get(link, "kernels")):
        return time.monotonic()
    status = await _jupyter_get(link, "status")
    # Its clock may be another machine's, or be set, so only a change counts.
    before, link.last_activity = link.last_activity, status["last_activity"]
    return time.monotonic() if link.last_activity != before else 0.0


async def _jupyter_get(link: ActiveLink, resource: str) -> Any:
    if link.upstream is None:
        raise LookupError("its task has ended")
    url = link.upstream.url(f"/api/{resource}?no_track_activity=1")
    async with link.upstream.session.get(
        url, headers=link.credentials, timeout=_TIMEOUT, allow_redirects=False
    ) as response:
        response.raise_for_status()
        return await response.json()
