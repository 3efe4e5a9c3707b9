"""The listening end of a named pipe that other processes ring."""

from __future__ import annotations

import os
import select
from contextlib import suppress
from pathlib import Path


def open_bell(path: Path) -> int:
    """A descriptor that becomes readable after each ring."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    # Open for writing too, or it would read as ended between two rings.
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


class WakeupPipe:
    """A leader that has yet to learn of its successor listens too, and may take a ring first.

    So whoever expects news also looks by the clock, and `wake` has a pipe of its own.
    """

    def __init__(self, path: Path) -> None:
        self._rung = open_bell(path)
        self._woken, self._waking = os.pipe()
        os.set_blocking(self._waking, False)
        self._either = select.poll()
        for fd in (self._rung, self._woken):
            self._either.register(fd, select.POLLIN)

    def wait(self, seconds: float | None) -> bytes:
        """What has been rung, which may be nothing."""
        if self._woken in dict(self._either.poll(None if seconds is None else seconds * 1000)):
            os.read(self._woken, 1 << 16)
        try:
            return os.read(self._rung, 1 << 16)
        except BlockingIOError:
            return b""

    def wake(self) -> None:
        with suppress(BlockingIOError):  # then it will wake anyway
            os.write(self._waking, b"\n")

    def close(self) -> None:
        for fd in (self._rung, self._woken, self._waking):
            os.close(fd)
