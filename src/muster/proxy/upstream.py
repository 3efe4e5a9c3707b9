"""Connections to one port of one task, wherever it runs."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from ssl import SSLContext
from typing import Self

import aiohttp
from yarl import URL

from muster.model.proxy_routes import Target
from muster.proxy.node_tunnel import Tunnel, through_command, through_gate
from muster.proxy.relay import new_session
from muster.proxy.tcp import LOOPBACK, Connection, splice

# Shorter than servers' own keep-alive, so that none closes a connection just as it is reused.
_KEEPALIVE_TIMEOUT = 1.0
_CONNECT_TIMEOUT = 5.0


async def _relay_to(
    tunnel: Tunnel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError):
        await splice((reader, writer), await asyncio.open_unix_connection(tunnel.path))


class Upstream:
    def __init__(
        self, target: Target, tunnel: Tunnel | None, stack: AsyncExitStack, tls: SSLContext | None
    ) -> None:
        self.target = target
        self.origin = f"{'https' if tls else 'http'}://{LOOPBACK}:{target.port}"
        self.in_flight = 0  # requests and connections
        self._tunnel = tunnel
        self._stack = stack
        connector = (
            aiohttp.UnixConnector(tunnel.path, limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT)
            if tunnel
            else aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT, ssl=tls or True
            )
        )
        self.session = new_session(connector, _CONNECT_TIMEOUT)
        stack.push_async_callback(self.session.close)

    @classmethod
    async def open(cls, target: Target, tls: SSLContext | None = None) -> Self:
        stack, tunnel = AsyncExitStack(), None
        if target.pod:
            from muster.proxy.tunnel import tunnel_to  # needs the `kubernetes` extra

            tunnel = await stack.enter_async_context(tunnel_to(target.pod, target.port))
        elif target.command:
            tunnel = await stack.enter_async_context(through_command(target.command, target.port))
        elif target.gate:
            tunnel = await stack.enter_async_context(through_gate(target.gate, target.port))
        if tunnel and tls:  # aiohttp speaks no TLS over a Unix socket
            relay = partial(_relay_to, tunnel)
            server = await asyncio.start_server(relay, LOOPBACK, 0)
            stack.callback(server.close)
            target, tunnel = replace(target, port=server.sockets[0].getsockname()[1]), None
        return cls(target, tunnel, stack, tls)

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
