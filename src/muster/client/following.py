"""Reads a job's stream across any number of breaks, giving each byte and event once."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from muster.client.connection import Connection, Outage
from muster.model.views.stream import Closed, End, Happened, Output, Record, Waiting

_LASTED = 1.0  # seconds: a stream that broke later than this was a working one
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def records(connection: Connection, path: str, selection: Mapping[str, object]) -> Iterator[Record]:
    offsets: dict[str, int] = {}
    closed: set[Closed] = set()
    events_seen, waiting = 0, None
    outage = Outage(connection.patience)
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
                outage = Outage(connection.patience)
                if record is not None:
                    yield record
        if opened and time.monotonic() - opened > _LASTED:  # the job is only quiet
            outage = Outage(connection.patience)
        outage.endure("the server keeps cutting the job's stream; see its log")


def _decode(line: bytes) -> Record | None:
    """None for a heartbeat, and for a kind of record that a newer server has added."""
    with suppress(msgspec.DecodeError):
        return _decoder.decode(line)
    return None
