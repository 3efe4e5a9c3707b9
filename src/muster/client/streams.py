"""The client's side of the streamed replies: a job's output and events, and `exec`."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain

import msgspec

from muster.client.connection import Backoff, Connection
from muster.model.errors import MusterError, Unavailable
from muster.model.views.exec import ExecRecord, Exited, Input, Opened, Printed, Resize
from muster.model.views.stream import Closed, End, Happened, Output, Record, Waiting

_HEALTHY_AFTER = 1.0  # a stream that lasted this many seconds resets the backoff
_MAX_PIECE_SIZE = 1 << 18
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_decode_exec = msgspec.json.Decoder(ExecRecord).decode


def records(connection: Connection, path: str, selection: Mapping[str, object]) -> Iterator[Record]:
    """A job's stream, resumed after each disconnection. Every byte and event comes once."""
    offsets: dict[str, int] = {}
    closed: set[Closed] = set()
    events_seen, waiting = 0, None
    backoff = Backoff(connection.retry_timeout)
    while True:
        opened = 0.0
        for line in connection.lines(path, {**selection, "offsets": offsets}):
            record, is_new, opened = _decode(line), True, opened or time.monotonic()
            match record:
                case Output(task, attempt, offset, data):
                    offsets[f"{task}.{attempt}"] = offset + len(data)
                case Closed():
                    is_new = record not in closed
                    closed.add(record)
                case Happened(number):
                    is_new, events_seen = number > events_seen, max(number, events_seen)
                    waiting = None if is_new else waiting
                case Waiting():
                    is_new, waiting = record != waiting, record
                case End():
                    yield record
                    return
            if is_new:
                backoff = Backoff(connection.retry_timeout)
                if record is not None:
                    yield record
        if opened and time.monotonic() - opened > _HEALTHY_AFTER:  # the job is only quiet
            backoff = Backoff(connection.retry_timeout)
        backoff.wait("the server keeps cutting the job's stream; see its log")


def _decode(line: bytes) -> Record | None:
    """None for a heartbeat, and for a kind of record that a newer server has added."""
    with suppress(msgspec.DecodeError):
        return _decoder.decode(line)
    return None


def execute(
    connection: Connection,
    job_path: str,
    request: Mapping[str, object],
    stdin: Iterable[Input] | None,
    write: Callable[[int, bytes], object],
) -> int:
    """Run a command inside a task, and return its exit code."""
    session = secrets.token_urlsafe(24)
    body = {**request, "stdin": stdin is not None}
    for line in filter(None, connection.lines(f"{job_path}/exec/{session}", body)):
        match _decode_exec(line):
            case Opened() if stdin is not None:
                # Reading may block for ever, as on a terminal, so nothing waits for this thread.
                threading.Thread(
                    target=_feed, args=(connection, session, stdin), daemon=True
                ).start()
            case Printed(stream, data):
                write(stream, data)
            case Exited(None, problem):
                raise Unavailable(problem)
            case Exited(int(code)):
                return code
    raise Unavailable("the connection to the server broke before the command ended")


def _feed(connection: Connection, session: str, stdin: Iterable[Input]) -> None:
    pieces = chain(chain.from_iterable(map(_split, stdin)), [b""])
    headers = {"Content-Type": "application/octet-stream"}
    with suppress(MusterError):  # the command has ended
        for number, piece in enumerate(pieces, 1):
            path = f"/exec/{session}/{number}"
            if isinstance(piece, Resize):
                connection.request(
                    "POST", path, query={"columns": piece.columns, "rows": piece.rows}
                )
            else:
                connection.request("POST", path, body=piece, headers=headers)


def _split(piece: Input) -> list[Input]:
    if isinstance(piece, Resize):
        return [piece]
    return [piece[at : at + _MAX_PIECE_SIZE] for at in range(0, len(piece), _MAX_PIECE_SIZE)]
