"""A command that someone runs inside a task, and what flows to and from it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

STDOUT, STDERR = 1, 2


@dataclass(frozen=True, slots=True)
class Resize:
    columns: int
    rows: int


Input = bytes | Resize
Write = Callable[[int, bytes], Awaitable[None]]  # takes STDOUT or STDERR, and what came on it


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    stdin: AsyncIterable[Input] | None = None
    tty: bool = False


class _Record(Struct, frozen=True, tag_field="type", tag=str.lower):
    """A line of the reply to an `exec`."""


class Opened(_Record, frozen=True):
    """The first record. Input can be sent from now on."""


class Printed(_Record, frozen=True):
    stream: int
    data: bytes  # Base64 in JSON


class Exited(_Record, frozen=True):
    """The last record. It has an exit code, or else why the command could not be run."""

    code: int | None
    problem: str = ""


ExecRecord = Opened | Printed | Exited
