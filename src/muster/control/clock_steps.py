"""Notices when the wall clock has been set."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from muster.home import boot_id

_MIN_STEP = 2.0
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # it runs on through a suspend


class ClockSteps:
    """With a `file`, it also notices a step from before this process began."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._offset = _offset()
        with suppress(OSError, ValueError):
            boot, offset = file.read_text().split() if file else ("", "")
            if boot == boot_id():
                self._offset = float(offset)
        self._save()

    @property
    def pending(self) -> float:
        """How many seconds it has jumped ahead since the last `take`, or 0."""
        step = _offset() - self._offset
        return step if abs(step) >= _MIN_STEP and abs(_offset() - self._offset - step) < 1 else 0.0

    def take(self, step: float) -> None:
        self._offset += step
        self._save()

    def _save(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.touch(0o600)
                self._file.write_text(f"{boot_id()} {self._offset}")


def _offset() -> float:
    return time.time() - time.clock_gettime(_STEADY)
