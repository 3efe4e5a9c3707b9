"""Streams a directory as a tar archive."""

from __future__ import annotations

from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from contextlib import suppress

from muster.model.errors import Unavailable


def tar_command(directory: str) -> tuple[str, ...]:
    return "sh", "-c", '[ ! -d "$0" ] || { cd "$0" && exec tar -cf - .; }', directory


async def output_of(process: Process) -> AsyncIterator[bytes]:
    """Raises at its end if the process has failed, which breaks off a reply."""
    assert process.stdout is not None
    try:
        while piece := await process.stdout.read(1 << 18):
            yield piece
        if await process.wait():
            raise Unavailable("a checkpoint could not be read, or changed meanwhile; try again")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
