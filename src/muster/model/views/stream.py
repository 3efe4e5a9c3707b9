"""The records of a job's stream, which is one JSON object per line."""

from __future__ import annotations

from msgspec import Struct

from muster.model.state.job import JobState

HEARTBEAT_EVERY = 10.0  # a quiet stream sends a blank line this often


class _Record(Struct, frozen=True, tag_field="type", tag=str.lower):
    pass


class Output(_Record, frozen=True):
    """Part of what a task wrote to standard output and error. It may end inside a line."""

    task: str
    attempt: int
    offset: int  # of `data`, among all the bytes that this attempt wrote
    data: bytes  # Base64 in JSON
    dropped: int = 0  # bytes just before `data` that were not kept


class Closed(_Record, frozen=True):
    """An attempt has ended, and all its output has been sent."""

    task: str
    attempt: int


class Happened(_Record, frozen=True):
    """An event of the job's history. The first has the `number` 1."""

    number: int
    kind: str
    message: str


class Waiting(_Record, frozen=True):
    """The job is in its queue, or has a new reason to be."""

    reason: str


class End(_Record, frozen=True):
    """The last record. A stream that stops without one was cut."""

    state: JobState


Record = Output | Closed | Happened | Waiting | End
