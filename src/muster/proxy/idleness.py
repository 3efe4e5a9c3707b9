"""Tells whether anyone still uses a job's links."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import aiohttp

from muster.proxy.link_auth import OpenLink

_TIMEOUT = aiohttp.ClientTimeout(total=10)


async def is_idle(links: Sequence[OpenLink], limit: float) -> bool:
    """A job that cannot be asked is not idle: ending it might lose someone's work."""
    if not _unused(links, limit):
        return False
    for link in links:
        if link.route.app == "jupyter":
            try:
                worked_at = await _jupyter_worked_at(link)
            except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
                return False
            link.used_at = max(link.used_at or 0, worked_at)
    return _unused(links, limit)


def _unused(links: Sequence[OpenLink], limit: float) -> bool:
    uses = [link.used_at for link in links if link.used_at is not None]
    return bool(uses) and time.time() - max(uses) >= limit


async def _jupyter_worked_at(link: OpenLink) -> float:
    """Kernels and terminals go on working after the browser has left."""
    if any(kernel["execution_state"] == "busy" for kernel in await _ask(link, "kernels")):
        return time.time()
    return datetime.fromisoformat((await _ask(link, "status"))["last_activity"]).timestamp()


async def _ask(link: OpenLink, topic: str) -> Any:
    if link.upstream is None:
        raise LookupError("its task has ended")
    url = link.upstream.url(f"/api/{topic}?no_track_activity=1")
    async with link.upstream.http.get(
        url, headers=link.credentials, timeout=_TIMEOUT, allow_redirects=False
    ) as reply:
        reply.raise_for_status()
        return await reply.json()
