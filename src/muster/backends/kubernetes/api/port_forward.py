"""Carries one TCP connection to a port of a pod, through the API server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp

from muster.backends.kubernetes.api.client import Client, Socket

_DATA = b"\0"  # the other channel has errors, such as that nothing listens on the port
_CHUNK = 1 << 16


async def forward(
    client: Client,
    pod_path: str,
    port: int,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    on_connected: Callable[[], None],
) -> None:
    """Call `on_connected` once the pod's node has answered. Return when either end closes."""
    async with client.socket(f"{pod_path}/portforward", {"ports": port}) as socket:
        on_connected()
        sending = asyncio.create_task(_send(reader, socket))
        try:
            with suppress(ConnectionError):
                await _receive(socket, writer)
        finally:
            sending.cancel()
            writer.close()


async def _send(reader: asyncio.StreamReader, socket: Socket) -> None:
    with suppress(ConnectionError):
        while data := await reader.read(_CHUNK):
            await socket.send_bytes(_DATA + data)
    await socket.close()


async def _receive(socket: Socket, writer: asyncio.StreamWriter) -> None:
    greeted: set[bytes] = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY:
            return
        channel, data = message.data[:1], message.data[1:]
        if channel not in greeted:  # each channel begins with the port's number
            greeted.add(channel)
        elif channel == _DATA:
            writer.write(data)
            await writer.drain()
        else:
            return
