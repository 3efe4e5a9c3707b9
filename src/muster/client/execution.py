"""The client's side of running a command inside a task."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain

import msgspec

from muster.client.connection import Connection
from muster.model.errors import MusterError, Unavailable
from muster.model.views.exec import ExecRecord, Exited, Input, Opened, Printed, Resize

_MAX_PIECE_SIZE = 1 << 18
_decode = msgspec.json.Decoder(ExecRecord).decode


def execute(
    connection: Connection,
    job_path: str,
    request: Mapping[str, object],
    stdin: Iterable[Input] | None,
    write: Callable[[int, bytes], object],
) -> int:
    session = secrets.token_urlsafe(24)
    body = {**request, "stdin": stdin is not None}
    for line in filter(None, connection.lines(f"{job_path}/exec/{session}", body)):
        match _decode(line):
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
    with suppress(MusterError, RuntimeError):  # the command has ended, or the client was closed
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
