"""Reads a job's output and events from where one stream left off."""

from __future__ import annotations

from collections.abc import Iterator

from muster.api import views
from muster.api.requests import StreamRequest
from muster.archive.reader import read_contiguous
from muster.backends.protocol import LogSource
from muster.model.state.job import Attempt
from muster.model.units import MIB
from muster.model.views.stream import Closed, Happened, Output, Record
from muster.store import JobDetail

_CHUNK = 256 * 1024
_MAX_TAIL = 16 * MIB


class LogReader:
    """Remembers what one stream has sent."""

    def __init__(self, logs: LogSource, request: StreamRequest) -> None:
        self.behind = False  # some live attempt has more output than one look took
        self._logs = logs
        self._request = request
        self._offsets = dict(request.offsets)
        self._closed: set[str] = set()
        self._events_sent = 0
        self._tail = request.tail

    def news(self, detail: JobDetail, *, to_the_end: bool) -> Iterator[Record]:
        """Ended attempts come first, so that their last words precede what followed from them."""
        attempts = [a for a in views.in_order(detail.job, detail.attempts) if self._wanted(a)]
        if self._tail is not None:
            for attempt in attempts:
                self._offsets.setdefault(_key(attempt), self._tail_offset(attempt, self._tail))
            self._tail = None
        self.behind = False
        for attempt in attempts:
            if attempt.outcome is not None or to_the_end:
                size = self._logs.log_size(attempt)
                while self._offsets.get(_key(attempt), 0) < size and (chunk := self._read(attempt)):
                    yield chunk
            if attempt.outcome is not None:
                self._closed.add(attempt.name)
                yield Closed(attempt.task, attempt.number)
        for event in detail.events[self._events_sent :]:
            self._events_sent += 1
            yield Happened(self._events_sent, event.kind, event.message)
        for attempt in attempts:
            if attempt.outcome is None and not to_the_end and (chunk := self._read(attempt)):
                self.behind |= len(chunk.data) == _CHUNK
                yield chunk

    def _wanted(self, attempt: Attempt) -> bool:
        return (
            self._request.task in (None, attempt.task, attempt.role)
            and self._request.attempt in (None, attempt.number)
            and attempt.name not in self._closed
        )

    def _read(self, attempt: Attempt) -> Output | None:
        wanted = max(self._offsets.get(_key(attempt), 0), 0)
        offset, data = self._logs.read_log(attempt, wanted, _CHUNK)
        if not data:
            return None
        self._offsets[_key(attempt)] = offset + len(data)
        return Output(attempt.task, attempt.number, offset, data, dropped=offset - wanted)

    def _tail_offset(self, attempt: Attempt, lines: int) -> int:
        size, window = self._logs.log_size(attempt), _CHUNK
        while lines:
            start, data = read_contiguous(self._logs, attempt, max(size - window, 0), size)
            pieces = data.removesuffix(b"\n").rsplit(b"\n", min(lines, len(data)))
            if len(pieces) > lines:
                return start + len(pieces[0]) + 1
            if window >= min(size, _MAX_TAIL):
                return start
            window *= 4
        return size


def _key(attempt: Attempt) -> str:
    return f"{attempt.task}.{attempt.number}"
