"""Connections to one port of one task, wherever it runs."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Self

import aiohttp
from yarl import URL

from muster.model.proxy_routes import Target
from muster.proxy.listener import LOOPBACK

if TYPE_CHECKING:
    from muster.proxy.tunnel import Tunnel

# Shorter than servers keep an unused connection, so that none closes under a request.
_REUSE_WITHIN = 1.0


class Upstream:
    def __init__(self, target: Target, tunnel: Tunnel | None, stack: AsyncExitStack) -> None:
        self.target = target
        self.in_hand = 0  # requests and connections
        self._tunnel = tunnel
        self._stack = stack
        connector = (
            aiohttp.UnixConnector(tunnel.path, limit=0, keepalive_timeout=_REUSE_WITHIN)
            if tunnel
            else aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_WITHIN)
        )
        self.http = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(sock_connect=5),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=1 << 16,
        )
        stack.push_async_callback(self.http.close)

    @classmethod
    async def open(cls, target: Target) -> Self:
        stack, tunnel = AsyncExitStack(), None
        if target.pod:
            from muster.proxy.tunnel import tunnel_to  # needs the `kubernetes` extra

            tunnel = await stack.enter_async_context(tunnel_to(target.pod, target.port))
        return cls(target, tunnel, stack)

    async def close(self) -> None:
        await self._stack.aclose()

    @property
    def outage(self) -> str | None:
        """Why the way to the task is shut, which says nothing about the task itself."""
        return self._tunnel.outage if self._tunnel else None

    def url(self, raw_path: str) -> URL:
        return URL(f"http://{LOOPBACK}:{self.target.port}{raw_path}", encoded=True)

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._tunnel:
            return await asyncio.open_unix_connection(self._tunnel.path)
        return await asyncio.open_connection(LOOPBACK, self.target.port)

    @contextmanager
    def busy(self) -> Iterator[None]:
        self.in_hand += 1
        try:
            yield
        finally:
            self.in_hand -= 1
