"""Tells how far a copy has come, in lines that suit a log."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection

from muster.model.units import counted, round_bytes, round_duration

Say = Callable[[str], None]

_FIRST_PAUSE = 2.0
_MAX_PAUSE = 30.0


def silence(_: str) -> None:
    return


class Progress:
    """May be advanced from any thread."""

    def __init__(
        self,
        say: Say,
        subject: str,
        sizes: Collection[int],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._say = say
        self._subject = subject
        self._files, self._total, self._copied = len(sizes), sum(sizes), 0
        self._clock, self._began = clock, clock()
        self._pause = _FIRST_PAUSE
        self._next_line_at = self._began + self._pause
        self._lock = threading.Lock()

    def begin(self, doing: str) -> None:
        amount = f"{counted(self._files, 'file')}, {round_bytes(self._total)}"
        self._say(f"{self._subject}: {doing} ({amount})")

    def advance(self, size: int) -> None:
        with self._lock:
            self._copied += size
            now = self._clock()
            if now < self._next_line_at or not 0 < self._copied < self._total:
                return
            self._pause = min(self._pause * 1.5, _MAX_PAUSE)
            self._next_line_at = now + self._pause
            rate = self._copied / (now - self._began)
            left = round_duration((self._total - self._copied) / rate)
            self._say(
                f"{self._subject}: {100 * self._copied // self._total}% of "
                f"{round_bytes(self._total)} at {round_bytes(int(rate))}/s, {left} left"
            )

    def end(self, done: str) -> None:
        self._say(f"{self._subject}: {done} in {round_duration(self._clock() - self._began)}")
