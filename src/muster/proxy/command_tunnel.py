"""A task's port as an owner-only Unix socket, through a command that is run for each connection."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE


@dataclass(slots=True)
class Tunnel:
    path: str
    outage: str | None = None


@asynccontextmanager
async def tunnel_through(argv: Sequence[str], port: int) -> AsyncIterator[Tunnel]:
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
