"""Keeps a server that no longer leads from writing to a cluster."""

from __future__ import annotations

from typing import Any

from aiohttp import BytesPayload

from muster.backends.kubernetes.api.errors import NotSent
from muster.model.errors import Busy
from muster.model.ha import NO_FENCE, Fence


def fenced(method: str, body: bytes | None, fence: Fence) -> bytes | BytesPayload | None:
    """The body to send. Once the mandate has ended, the call fails in a way that may be retried."""
    if method == "GET" or fence is NO_FENCE:
        return body
    try:
        fence.check()
    except Busy as error:
        raise NotSent(str(error)) from None
    return _Fenced(body or b"{}", fence)


class _Fenced(BytesPayload):
    """A server may be paused while it connects. Nothing is awaited from this check to the write."""

    def __init__(self, body: bytes, fence: Fence) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, *arguments: Any, **options: Any) -> None:
        self._fence.check()
        await super().write_with_length(*arguments, **options)
