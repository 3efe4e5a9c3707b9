"""What is told about a secret, and how its value is kept out of output."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

MAX_SECRET_SIZE = 64 * 1024
_STRUCTURE = re.compile(rb"[][{}(),;-]{0,5}")  # a line such as `},` in a JSON key file
_MASK = b"***"


@dataclass(frozen=True, slots=True)
class SecretInfo:
    name: str
    updated_at: datetime


class Mask:
    """Hides values in a stream. Each line of a value is hidden by itself."""

    def __init__(self, values: Iterable[str]) -> None:
        lines = {line for value in values for line in _secret_lines(value)}
        self._hidden = sorted(lines, key=len, reverse=True)
        self._held = b""

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self._hidden)))

    def hide(self, whole: bytes) -> bytes:
        return self._pattern.sub(_MASK, whole) if self._hidden else whole

    def feed(self, piece: bytes) -> bytes:
        """What can be shown so far. An end that may be the start of a value is held back."""
        if not self._hidden:
            return piece
        data = self._held + piece
        cut = min(_unfinished_from(data, value) for value in self._hidden)
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return self.hide(data[:cut])

    def flush(self) -> bytes:
        rest, self._held = self._held, b""
        return self.hide(rest)


def _secret_lines(value: str) -> list[bytes]:
    lines = [line for each in value.encode().splitlines() if (line := each.strip())]
    return [line for line in lines if not _STRUCTURE.fullmatch(line)] or lines


def _unfinished_from(data: bytes, value: bytes) -> int:
    start = max(len(data) - len(value) + 1, 0)
    while (start := data.find(value[:1], start)) >= 0:
        if value.startswith(data[start:]):
            return start
        start += 1
    return len(data)
