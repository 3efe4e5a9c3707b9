"""The port on which a shared server takes links. Any replica's leads to the leader's proxy."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from muster.home import Home
from muster.model.errors import Unavailable
from muster.model.ha import Replica
from muster.proxy.listener import LOOPBACK
from muster.proxy.shared_files import ProxyFiles

# It begins a connection from another replica, which is never passed on again. No request does.
_PASSED_ON = b"\0"
_TIMEOUT = 5.0
_FIRST_BYTE_TIMEOUT = 120.0
_NO_PROXY = b"HTTP/1.1 503 Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


class LinkListener:
    """It carries bytes and judges nothing: the proxy checks every request."""

    def __init__(self, home: Home, port: int, leader: Callable[[], Replica | None]) -> None:
        """`leader` gives None unless the leader, and so the proxy, is in another home."""
        self._folder = ProxyFiles(home)
        self._port = port
        self._leader = leader
        self._visits: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def open(self, host: str) -> AsyncIterator[None]:
        try:
            server = await asyncio.start_server(self._admit, host, self._port)
        except OSError as error:
            raise Unavailable(
                f"cannot listen for links on {host}:{self._port}: {error.strerror}; "
                "give each replica an address of its own, or change MUSTER_LINKS_PORT"
            ) from None
        with closing(server):
            yield
        for visit in self._visits:
            visit.cancel()

    def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._visits.add(visit := asyncio.create_task(self._serve(reader, writer)))
        visit.add_done_callback(self._visits.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            first = await asyncio.wait_for(reader.readexactly(1), _FIRST_BYTE_TIMEOUT)
            try:
                far_reader, far_writer = await asyncio.wait_for(self._connect(first), _TIMEOUT)
            except OSError:
                writer.write(_NO_PROXY)
                return
            with closing(far_writer):
                await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer))

    async def _connect(self, first: bytes) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if (leader := self._leader()) is None:
            host, port = LOOPBACK, self._folder.sightings.read().links.port
            first = first.removeprefix(_PASSED_ON)
        elif first == _PASSED_ON:
            raise ConnectionRefusedError
        else:
            host, port, first = urlsplit(leader.url).hostname or "", self._port, _PASSED_ON + first
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(first)
        return reader, writer


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while piece := await reader.read(1 << 16):
            writer.write(piece)
            await writer.drain()
