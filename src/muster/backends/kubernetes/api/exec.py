"""Runs a command inside a container, through the API server."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Sequence
from contextlib import suppress
from enum import IntEnum

import aiohttp
import msgspec

from muster.backends.kubernetes.api.client import Client, Socket
from muster.backends.kubernetes.api.errors import ApiError
from muster.model.views.exec import Command, Input, Resize, Write

_MAX_KEPT = 1 << 20


class _Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    RESULT = 3
    RESIZE = 4
    CLOSE = 255


async def run_in(
    client: Client, pod_path: str, container: str, command: Command, write: Write
) -> int:
    """Return the command's exit code."""
    argv, stdin, tty = command.argv, command.stdin, command.tty
    flags = {"stdin": stdin is not None, "stdout": True, "stderr": not tty, "tty": tty}
    query = [("container", container), *(("command", word) for word in argv)]
    query += [(flag, "true") for flag, wanted in flags.items() if wanted]
    async with client.socket(f"{pod_path}/exec", query) as socket:
        feeding = None if stdin is None else asyncio.create_task(_feed(socket, stdin, tty))
        try:
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY or len(message.data) < 2:
                    continue
                channel, data = message.data[0], message.data[1:]
                if channel == _Channel.RESULT:
                    return _exit_code(data)
                await write(channel, data)
        finally:
            if feeding:
                feeding.cancel()
    raise ApiError("the connection to the container broke before the command ended")


async def output_of(
    client: Client,
    pod_path: str,
    container: str,
    argv: Sequence[str],
    stdin: AsyncIterable[bytes] | None = None,
    *,
    timeout: float,
) -> tuple[int, str]:
    """For Muster's own commands: the exit code, and the end of what was printed."""
    output = bytearray()

    async def keep(_: int, data: bytes) -> None:
        output.extend(data)
        del output[:-_MAX_KEPT]

    try:
        async with asyncio.timeout(timeout):
            code = await run_in(client, pod_path, container, Command(argv, stdin), keep)
    except TimeoutError:
        raise ApiError("its node did not answer in time") from None
    return code, output.decode(errors="replace")


async def _feed(socket: Socket, stdin: AsyncIterable[Input], tty: bool) -> None:
    with suppress(ConnectionError):  # the command may end without reading it all
        async for piece in stdin:
            if isinstance(piece, Resize):
                size = msgspec.json.encode({"Width": piece.columns, "Height": piece.rows})
                await socket.send_bytes(bytes([_Channel.RESIZE]) + size)
            else:
                await socket.send_bytes(bytes([_Channel.STDIN]) + piece)
        # Before v5 input cannot be closed, and closing a terminal's would end its output too.
        if (socket.protocol or "").startswith("v5") and not tty:
            await socket.send_bytes(bytes([_Channel.CLOSE, _Channel.STDIN]))


def _exit_code(result: bytes) -> int:
    status = msgspec.json.decode(result)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ApiError(status.get("message", "the command could not be started"), 400)
