"""Reads a job's output and events, or its members', from where a stream left off."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from muster.api import views
from muster.api.requests import StreamRequest
from muster.archive.reader import read_contiguous
from muster.backends.protocol import LogSource
from muster.model.state.job import Attempt, Job
from muster.model.state.parents import Kind
from muster.model.units import MIB
from muster.model.views.stream import Closed, Happened, Output, Record
from muster.store import JobDetail, Store

_CHUNK = 256 * 1024
_MAX_TAIL = 16 * MIB


class LogReader:
    """Remembers what one stream has sent."""

    def __init__(self, logs: LogSource, request: StreamRequest) -> None:
        self.behind = False  # some live attempt has more output than one poll read
        self._logs = logs
        self._request = request
        self._offsets = dict(request.offsets)
        self._closed: set[str] = set()
        self._events_sent = 0
        self._tail = request.tail

    def poll(self, detail: JobDetail, *, drain: bool) -> Iterator[Record]:
        """Ended attempts come first, so that their output precedes the events they caused."""
        attempts = [
            a for a in views.sorted_attempts(detail.job, detail.attempts) if self._selected(a)
        ]
        if self._tail is not None:
            left, is_shared = self._tail, self._request.share_tail
            by_size = sorted(attempts, key=self._logs.log_size) if is_shared else attempts
            for position, attempt in enumerate(by_size):
                wanted = max(left // (len(attempts) - position), 1) if is_shared else self._tail
                offset, lines = self._tail_offset(attempt, wanted)
                self._offsets.setdefault(_key(attempt), offset)
                left -= lines
            self._tail = None
        self.behind = False
        for attempt in attempts:
            if attempt.outcome is not None or drain:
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
            if attempt.outcome is None and not drain and (chunk := self._read(attempt)):
                self.behind |= len(chunk.data) == _CHUNK
                yield chunk

    def _selected(self, attempt: Attempt) -> bool:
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

    def _tail_offset(self, attempt: Attempt, lines: int) -> tuple[int, int]:
        """And how many lines follow it."""
        size, window = self._logs.log_size(attempt), _CHUNK
        while lines:
            start, data = read_contiguous(self._logs, attempt, max(size - window, 0), size)
            pieces = data.removesuffix(b"\n").rsplit(b"\n", min(lines, len(data)))
            if len(pieces) > lines:
                return start + len(pieces[0]) + 1, lines
            if window >= min(size, _MAX_TAIL):
                return start, len(pieces)
            window *= 4
        return size, 0


class MembersReader:
    """A record's `task` names the member, and then its task if it has several: `train/worker-0`."""

    def __init__(self, store: Store, logs: LogSource, request: StreamRequest, prefix: str = ""):
        self.behind = False
        self._store = store
        self._logs = logs
        self._request = request
        self._prefix = prefix
        self._offsets: dict[str, dict[str, int]] = {}  # by the label of a member with many tasks
        for key, offset in request.offsets.items():
            label, _, rest = key.rpartition("/")
            self._offsets.setdefault(label, {})[rest] = offset
        self._last_serial = 0  # the serial number of the newest member that is known
        self._open: dict[str, _Member | None] = {}  # those with more to send; None until it starts
        self._last_detail: JobDetail | None = None
        self._events_sent = 0

    def poll(self, detail: JobDetail, *, drain: bool) -> Iterator[Record]:
        yield from self.output(detail, drain=drain)
        for event in detail.events[self._events_sent :]:
            self._events_sent += 1
            yield Happened(self._events_sent, event.kind, event.message)

    def output(self, detail: JobDetail, *, drain: bool) -> Iterator[Record]:
        changed = self._changed_members(detail.job) if detail is not self._last_detail else set()
        self._last_detail, self.behind = detail, False
        for job_id, member in list(self._open.items()):
            if job_id in changed:
                latest = self._store.detail(job_id)
                member = self._open[job_id] = member or self._member(latest)
                member.detail = latest
            if member is not None:
                finished = member.detail.job.state.finished
                yield from member.output(drain=drain or finished)
                self.behind |= member.reader.behind
                if finished:
                    del self._open[job_id]
        # Members that start later are shown from their first line.
        self._request = self._request.model_copy(update={"tail": None})

    def _changed_members(self, parent: Job) -> set[str]:
        """Finds, in two queries, the members that have new attempts, finished, or are parents."""
        for seq, job_id in self._store.members_since(parent.id, self._last_serial):
            self._last_serial, self._open[job_id] = seq, None
        latest = self._store.last_attempts(parent.id)
        return {
            job_id
            for job_id, member in self._open.items()
            if latest.get(job_id) != (member.detail.job.last_attempt if member else 0)
        }

    def _member(self, detail: JobDetail) -> _Member:
        spec = detail.job.spec
        label = self._prefix + spec.name
        if spec.kind is not Kind.JOB:
            # An array's members are named after it. A workflow's jobs are not.
            prefix = f"{label}/" if spec.kind is Kind.WORKFLOW else self._prefix
            return _Member(detail, MembersReader(self._store, self._logs, self._request, prefix))
        if spec.max_tasks > 1:
            offsets = self._offsets.get(label, {})
        else:
            task, known = f"{next(iter(spec.roles))}-0", self._request.offsets
            numbers = range(1, detail.job.last_attempt + 1)
            offsets = {f"{task}.{n}": known.get(f"{label}.{n}", 0) for n in numbers}
            offsets = {key: offset for key, offset in offsets.items() if offset}
        request = self._request.model_copy(update={"offsets": offsets})
        return _Member(detail, LogReader(self._logs, request), label)


class _Member:
    def __init__(
        self, detail: JobDetail, reader: LogReader | MembersReader, label: str = ""
    ) -> None:
        self.detail = detail
        self.reader = reader
        self._label = label

    def output(self, *, drain: bool) -> Iterator[Record]:
        if isinstance(self.reader, MembersReader):
            yield from self.reader.output(self.detail, drain=drain)
            return
        several = self.detail.job.spec.max_tasks > 1
        for record in self.reader.poll(self.detail, drain=drain):
            if isinstance(record, Output | Closed):
                task = f"{self._label}/{record.task}" if several else self._label
                yield replace(record, task=task)


def _key(attempt: Attempt) -> str:
    return f"{attempt.task}.{attempt.number}"
