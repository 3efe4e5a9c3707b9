"""Where the output of a step's tasks goes."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Mapping, Sequence

from . import syntax
from .request import Request

_MAX_LINE = 1 << 16


class Output:
    """Whole lines, so that those of different tasks do not mix."""

    def __init__(self, request: Request, envs: Sequence[Mapping[str, str]], directory: str) -> None:
        self._width = len(str(len(envs) - 1)) if request.flag("label") else 0
        self._is_raw = not self._width and (len(envs) == 1 or "unbuffered" in request.typed)
        self._partial: dict[tuple[int, int], bytes] = {}
        self._targets: dict[tuple[int, int], int | None] = {}
        mode = request.options.get("open-mode") or envs[0].get("SLURM_OPEN_MODE", "")
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if mode[:1] == "a" else os.O_TRUNC)
        opened = {"/dev/stdout": 1, "/dev/stderr": 2}
        output = request.options.get("output", "all")
        for stream, pattern in ((1, output), (2, request.options.get("error", output))):
            for rank, env in enumerate(envs):
                if pattern in ("all", "-", "none") or pattern.isdecimal():
                    shown = pattern in ("all", "-", str(rank))
                    self._targets[rank, stream] = stream if shown else None
                    continue
                path = Path(directory, syntax.filename(pattern, env))
                if str(path) not in opened:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    opened[str(path)] = os.open(path, flags, 0o666)
                self._targets[rank, stream] = opened[str(path)]

    def write(self, rank: int, stream: int, data: bytes) -> None:
        data = self._partial.pop((rank, stream), b"") + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        end = len(data) if self._is_raw or len(data) - end > _MAX_LINE else end
        self._partial[rank, stream] = data[end:]
        self._emit(rank, stream, data[:end])

    def flush(self, rank: int) -> None:
        for stream in (1, 2):
            rest = self._partial.pop((rank, stream), b"")
            self._emit(rank, stream, rest + b"\n" if rest and self._width else rest)

    def _emit(self, rank: int, stream: int, data: bytes) -> None:
        if self._width:
            data = re.sub(rb"(?m)^(?!\Z)", b"%*d: " % (self._width, rank), data)
        with suppress(BrokenPipeError):
            while data and (fd := self._targets[rank, stream]) is not None:
                data = data[os.write(fd, data) :]
