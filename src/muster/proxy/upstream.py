"""Connections to one port of one task, wherever it runs."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Self

import aiohttp
from yarl import URL

from muster.model.proxy_routes import Target
from muster.proxy.relay import new_session
from muster.proxy.tcp import LOOPBACK, Connection

if TYPE_CHECKING:
    from muster.proxy.tunnel import Tunnel

# Shorter than servers' own keep-alive, so that none closes a connection just as it is reused.
_KEEPALIVE_TIMEOUT = 1.0
_CONNECT_TIMEOUT = 5.0


class Upstream:
    def __init__(self, target: Target, tunnel: Tunnel | None, stack: AsyncExitStack) -> None:
        self.target = target
        self.origin = f"http://{LOOPBACK}:{target.port}"
        self.in_flight = 0  # requests and connections
        self._tunnel = tunnel
        self._stack = stack
        connector = (
            aiohttp.UnixConnector(tunnel.path, limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT)
            if tunnel
            else aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT)
        )
        self.session = new_session(connector, _CONNECT_TIMEOUT)
        stack.push_async_callback(self.session.close)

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
        """Why the tunnel is down, which says nothing about the task's health."""
        return self._tunnel.outage if self._tunnel else None

    def url(self, raw_path: str) -> URL:
        return URL(self.origin + raw_path, encoded=True)

    async def connect(self) -> Connection:
        if self._tunnel:
            return await asyncio.open_unix_connection(self._tunnel.path)
        return await asyncio.open_connection(LOOPBACK, self.target.port)

    @contextmanager
    def busy(self) -> Iterator[None]:
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
