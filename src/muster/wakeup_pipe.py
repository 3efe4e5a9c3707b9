"""The reading end of a named pipe, by which other processes wake this one."""

from __future__ import annotations

import os
import select
from contextlib import suppress
from pathlib import Path


def open_fifo(path: Path) -> int:
    """A descriptor that becomes readable after each write."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    # Open for writing too, or it would read as ended between two writers.
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


class WakeupPipe:
    """A deposed leader may still read the pipe, and take a wake-up that was for its successor.

    So every reader also polls on a timer, and `wake` uses a pipe of its own.
    """

    def __init__(self, path: Path) -> None:
        self._fifo = open_fifo(path)
        self._woken, self._waking = os.pipe()
        os.set_blocking(self._waking, False)
        self._either = select.poll()
        for fd in (self._fifo, self._woken):
            self._either.register(fd, select.POLLIN)

    def wait(self, seconds: float | None) -> bytes:
        """Return what other processes have written, which may be nothing."""
        if self._woken in dict(self._either.poll(None if seconds is None else seconds * 1000)):
            os.read(self._woken, 1 << 16)
        try:
            return os.read(self._fifo, 1 << 16)
        except BlockingIOError:
            return b""

    def wake(self) -> None:
        with suppress(BlockingIOError):  # then it will wake anyway
            os.write(self._waking, b"\n")

    def close(self) -> None:
        for fd in (self._fifo, self._woken, self._waking):
            os.close(fd)
