"""The server's end of `forker`, which it starts again if that has died."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from muster.backends.local.messages import TaskConfig
from muster.home import open_private


class Launcher:
    def __init__(self, error_log: Path) -> None:
        self._error_log = error_log
        self._lock = threading.Lock()
        self._process = self._spawn()

    def send(self, configs: Sequence[TaskConfig]) -> None:
        line = json.dumps(configs, default=_fields_of).encode() + b"\n"
        with self._lock:
            try:
                self._write(line)
            except BrokenPipeError:
                self.close()
                self._process = self._spawn()
                self._write(line)

    def close(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()

    def _write(self, line: bytes) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(line)
        self._process.stdin.flush()

    def _spawn(self) -> subprocess.Popen[bytes]:
        with open(self._error_log, "ab", opener=open_private) as errors:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "muster.backends.local.forker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd=self._error_log.parent,
                start_new_session=True,
            )


def _fields_of(record: Any) -> dict[str, Any]:
    """`asdict` would copy each value too, which takes longer than the rest of a start."""
    return {field.name: getattr(record, field.name) for field in fields(record)}
