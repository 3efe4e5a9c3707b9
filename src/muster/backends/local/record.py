"""The file in which a supervisor tells any server, now or later, what its task did.

It has slots of JSON, padded with spaces. All are written blank before the task starts, so that a
full disk cannot lose an exit code. The supervisor locks the file until it has written the end.
Supervisors outlive upgrades, so slots and fields may be added, but never changed.
"""

from __future__ import annotations

import fcntl
import json
import os
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

_SLOT_SIZE = 1024
_MAX_MESSAGE_LENGTH = 600  # as JSON; what remains of a slot holds the other fields


class Slot(IntEnum):
    CLAIM = 0  # supervisor, boot, user, slots: written before the spawn, so that there is only one
    START = 1  # pid, created, at; the pid is 0 while its data is fetched
    USAGE = 2  # the fields of `Usage`
    END = 3  # at, outcome, exit_code, message: written once no process is left
    STOP = 4  # at, wraps_up: written by a server, before it signals the supervisor
    TIMEOUT = 5  # seconds: written by a server, in place of the timeout that the task began with


class Record:
    def __init__(self, attempt_dir: Path, *, create: bool = False) -> None:
        if create:
            attempt_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._fd = os.open(attempt_dir / "record", os.O_RDWR | (os.O_CREAT if create else 0), 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def reserve(self) -> None:
        while (size := os.fstat(self._fd).st_size) < _SLOT_SIZE * len(Slot):
            os.pwrite(self._fd, b" " * (_SLOT_SIZE * len(Slot) - size), size)

    def lock(self, *, wait: bool) -> bool:
        """The lock lasts until this record is closed."""
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def read(self, slot: Slot) -> dict[str, Any] | None:
        try:
            fields: dict[str, Any] = json.loads(os.pread(self._fd, _SLOT_SIZE, slot * _SLOT_SIZE))
        except ValueError:  # blank, or half written
            return None
        return fields

    def write(self, slot: Slot, **fields: object) -> None:
        line = json.dumps(fields).ljust(_SLOT_SIZE - 1) + "\n"
        os.pwrite(self._fd, line.encode(), slot * _SLOT_SIZE)

    def end(self, at: float, outcome: str, exit_code: int | None, message: str) -> None:
        message = message[:_MAX_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
        while len(json.dumps(message)) > _MAX_MESSAGE_LENGTH:
            message = message[:-1]
        self.write(Slot.END, at=at, outcome=outcome, exit_code=exit_code, message=message)

    def sync(self) -> None:
        os.fsync(self._fd)
