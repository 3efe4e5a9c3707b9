"""A port on the loopback of a task's node, as an owner-only Unix socket."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from muster.model.proxy_routes import Gate
from muster.proxy.tcp import splice

_CONNECT_TIMEOUT = 10.0


@dataclass(slots=True)
class Tunnel:
    path: str
    outage: str | None = None


def through_gate(gate: Gate, port: int) -> AbstractAsyncContextManager[Tunnel]:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                far = await asyncio.open_connection(gate.host, gate.port)
            with closing(far[1]):
                far[1].write(f"{gate.key} {port}\n".encode())
                await splice((reader, writer), far)

    return _serving(handle)


def through_command(argv: Sequence[str], port: int) -> AbstractAsyncContextManager[Tunnel]:
    """The command gets the port as its last argument. Its input and output are the connection."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            process = await asyncio.create_subprocess_exec(
                *argv, str(port), stdin=PIPE, stdout=PIPE, stderr=DEVNULL
            )
            assert process.stdin is not None
            assert process.stdout is not None
            sending = asyncio.create_task(_copy(reader, process.stdin))
            try:
                await _copy(process.stdout, writer)
            finally:
                sending.cancel()
                process.stdin.close()  # at which its far end closes the connection
            await process.wait()

    return _serving(handle)


@asynccontextmanager
async def _serving(
    handle: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
) -> AsyncIterator[Tunnel]:
    # Not in MUSTER_HOME, whose path may be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="muster-tunnel-") as directory:
        tunnel = Tunnel(f"{directory}/task")
        with closing(await asyncio.start_unix_server(handle, tunnel.path)):
            yield tunnel


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError), closing(sink):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
