"""Every error that Muster raises on purpose.

MusterError
├── InvalidInput      a file, flag or request is wrong; nothing was stored
│   └── Refused       it is well formed, but can never run here
├── NotFound
├── Conflict          it contradicts something already stored
├── Unauthorized      the token is missing or not valid
├── Forbidden         the user lacks a role
├── Throttled         the user has sent too many requests
├── Unavailable       the server cannot be reached, or cannot store anything now
│   └── Busy          it is expected to pass in moments, so clients try again
└── WaitTimeout
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

FieldPath = tuple[str | int, ...]


class MusterError(Exception):
    """The message is written for the user and needs no traceback."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with an input, and where."""

    message: str
    path: FieldPath = ()
    source: str | None = None  # a file or a flag
    line: int | None = None

    @property
    def field(self) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{_tame(part)}" for part in self.path)
        return "".join(parts).removeprefix(".")

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.source and self.line else self.source
        return ": ".join(part for part in (place, self.field, self.message) if part)


class InvalidInput(MusterError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    @classmethod
    def at(cls, path: FieldPath, message: str) -> Self:
        return cls(Problem(message, path))

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Refused(InvalidInput):
    pass


def without_places(error: Exception) -> str:
    """For people who wrote no job file, to whom its fields mean nothing."""
    if isinstance(error, InvalidInput):
        return "; ".join(problem.message for problem in error.problems)
    return str(error)


class NotFound(MusterError):
    pass


class Conflict(MusterError):
    pass


class Unauthorized(MusterError):
    pass


class Forbidden(MusterError):
    pass


class Throttled(MusterError):
    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(MusterError):
    pass


class Busy(Unavailable):
    pass


class WaitTimeout(MusterError, TimeoutError):
    pass


def quoted(value: object) -> str:
    """Show a user's value in a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def closest(word: str, known: Iterable[str]) -> str | None:
    spellings = {choice.lower(): choice for choice in known}
    matches = difflib.get_close_matches(word[:100].lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """End a message about an unknown word with the likely one, or else with the choices."""
    choices = sorted(known)
    if match := closest(word, choices):
        return f"did you mean {match!r}?"
    more = f" and {len(choices) - 30} more" if len(choices) > 30 else ""
    return f"choose from {', '.join(choices[:30])}{more}" if choices else "there are none"


def path_as_written(data: object, path: FieldPath) -> FieldPath:
    """Drop `roles.worker` from the path of a one-role job that was written without `roles`."""
    for depth, part in enumerate(path):
        if isinstance(data, Mapping):
            if path[depth : depth + 2] == ("roles", "worker") and not data.get("roles"):
                return path[:depth] + path[depth + 2 :]
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int) and part < len(data):
            data = data[part]
        else:
            break
    return path


def _tame(key: str) -> str:
    return key if key.isprintable() and 0 < len(key) <= 60 else quoted(key)
