"""A shared server's port for links. On every replica it relays to the leader's proxy."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from urllib.parse import urlsplit

from muster.home import Home
from muster.model.errors import Unavailable
from muster.model.ha import Replica
from muster.proxy.shared_files import ProxyFiles
from muster.proxy.tcp import LOOPBACK, Connection, splice

# Marks a connection from another replica, so that none loops. No HTTP request starts with it.
_FORWARDED = b"\0"
_CONNECT_TIMEOUT = 5.0
_FIRST_BYTE_TIMEOUT = 120.0
_NO_PROXY = b"HTTP/1.1 503 Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


class LinkListener:
    """It only copies bytes: the proxy authenticates every request."""

    def __init__(self, home: Home, port: int, leader: Callable[[], Replica | None]) -> None:
        """`leader` returns None unless the leader, and so the proxy, has another home."""
        self._files = ProxyFiles(home)
        self._port = port
        self._leader = leader

    async def listen(self, host: str) -> asyncio.Server:
        try:
            return await asyncio.start_server(self._serve, host, self._port)
        except OSError as error:
            raise Unavailable(
                f"cannot listen for links on {host}:{self._port}: {error.strerror}; "
                "give each replica an address of its own, or change MUSTER_LINKS_PORT"
            ) from None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Shutdown cancels this, which asyncio would log as an error.
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            first = await asyncio.wait_for(reader.readexactly(1), _FIRST_BYTE_TIMEOUT)
            try:
                upstream = await asyncio.wait_for(self._connect(first), _CONNECT_TIMEOUT)
            except OSError:
                writer.write(_NO_PROXY)
                return
            await splice((reader, writer), upstream)

    async def _connect(self, first: bytes) -> Connection:
        if (leader := self._leader()) is None:
            host, port = LOOPBACK, self._files.status.read().links.port
            first = first.removeprefix(_FORWARDED)
        elif first == _FORWARDED:
            raise ConnectionRefusedError
        else:
            host, port, first = urlsplit(leader.url).hostname or "", self._port, _FORWARDED + first
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(first)
        return reader, writer
