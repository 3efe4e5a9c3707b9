"""Reads metrics out of a job's logs, and out of the scalars that its supervisor has copied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from muster import log_files
from muster.backends.protocol import LogSource
from muster.home import Home
from muster.model import metrics
from muster.model.metrics import MAX_METRICS, Series
from muster.model.state.job import Attempt, Job
from muster.model.units import MIB
from muster.store import Store

_PIECE = 1 << 16  # the end of each log is read for all metrics, and the rest for the one named
_OVERLAP = 1 << 14  # more than the longest line that counts


class _Scalars:
    def __init__(self, home: Home) -> None:
        self._home = home

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        return log_files.read(self._home.directory_of(attempt) / log_files.SCALARS, offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        return log_files.size(self._home.directory_of(attempt) / log_files.SCALARS)


_Source = LogSource | _Scalars


@dataclass(slots=True)
class Curves:
    """What has been read of one job. `MetricReader.follow` adds to it."""

    only: str | None = None  # the one metric that is wanted
    series: dict[str, Series] = field(default_factory=dict)
    is_partial: bool = False  # more is left to read
    offsets: dict[tuple[str, int], int] = field(default_factory=dict)  # by attempt and source
    owners: dict[str, tuple[str, int]] = field(default_factory=dict)  # each one's role and source


class MetricReader:
    def __init__(self, store: Store, logs: LogSource, home: Home) -> None:
        self.store = store
        self._sources: tuple[_Source, ...] = logs, _Scalars(home)

    def last_values(self, job: Job, wanted: str | None) -> dict[str, float]:
        """From each role's first task, in the order of roles, and from its last attempt back."""
        roles, found = [*job.spec.roles], dict[str, float]()
        for attempt in sorted(self._firsts(job), key=lambda a: (roles.index(a.role), -a.number)):
            for source in self._sources:
                for position, text in enumerate(_backwards(source, attempt)):
                    if position and (wanted is None or wanted in found):
                        break
                    if position and wanted and not metrics.may_hold(text, wanted):
                        continue
                    for name, value in metrics.printed(text):
                        if name == wanted or (not position and len(found) < MAX_METRICS):
                            found.setdefault(name, value)
        return dict(reversed(found.items()))

    def follow(self, job: Job, curves: Curves, budget: int) -> None:
        """Read on for about this many bytes."""
        curves.is_partial = False
        for attempt in self._firsts(job):
            for kind, source in enumerate(self._sources):
                size, key = source.log_size(attempt), (attempt.name, kind)
                while (offset := curves.offsets.get(key, 0)) < size:
                    if budget <= 0:
                        curves.is_partial = True
                        return
                    offset, data = source.read_log(attempt, offset, MIB)
                    is_last = attempt.outcome is not None and offset + len(data) >= size
                    lines = data if is_last else _whole_lines(source, attempt, offset, data)
                    if not lines:
                        break
                    curves.offsets[key], budget = offset + len(lines), budget - len(lines)
                    _add(curves, lines.decode(errors="replace"), job, attempt, kind)

    def _firsts(self, job: Job) -> list[Attempt]:
        attempts = self.store.detail(job.id).attempts if job.last_attempt else []
        return [each for each in attempts if each.index == 0 and each.role in job.spec.roles]


def _add(curves: Curves, text: str, job: Job, attempt: Attempt, kind: int) -> None:
    """A metric that is both printed and given to TensorBoard is taken from where it came first."""
    for step, name, value in metrics.in_order(text, curves.only):
        has_space, owner = len(curves.series) < MAX_METRICS, (attempt.role, kind)
        if (name in curves.series or has_space) and curves.owners.setdefault(name, owner) == owner:
            series = curves.series.setdefault(name, Series())
            series.add(step, value, attempt.number, resumes=job.spec.resumes)


def _whole_lines(source: _Source, attempt: Attempt, offset: int, data: bytes) -> bytes:
    """A line may go on in the log's next segment. One that is too long to count is passed over."""
    if b"\n" not in data and b"\r" not in data:
        data += source.read_log(attempt, offset + len(data), _OVERLAP)[1]
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return data[:end] if end or len(data) < _OVERLAP else data


def _backwards(logs: _Source, attempt: Attempt) -> Iterator[str]:
    """Whole lines, from the log's end to its start. A line that is cut may hold a cut number."""
    end = size = logs.log_size(attempt)
    while end > 0:
        start = max(end - _PIECE, 0)
        offset, data = logs.read_log(attempt, start, end - start)
        if offset >= end or not data:  # the rest was dropped
            return
        while (at := offset + len(data)) < end and (more := logs.read_log(attempt, at, _PIECE)[1]):
            data += more
        lines = data[: end - offset].replace(b"\r", b"\n")
        if end < size or attempt.outcome is None:
            lines = lines.rpartition(b"\n")[0]
        yield (lines.partition(b"\n")[2] if offset else lines).decode(errors="replace")
        end = start + _OVERLAP if offset == start > 0 else 0
