"""Copies logs to the archive as they grow and when they end. No job ever waits long for it."""

from __future__ import annotations

import itertools
import logging
import math
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from muster import log_files
from muster.archive.blob_store import BlobStore
from muster.archive.copying import Copier
from muster.control.workers.worker import BackgroundWorker
from muster.home import Home
from muster.model.errors import MusterError, NotFound
from muster.model.state.job import Attempt
from muster.store import Store
from muster.store.log_index import Bookmark, LogName

COPY_EVERY = 3.0
KEEP_OWN_COPY = 3600.0  # after sealing: most logs are read soon, if at all
_MAX_OWN_COPIES = 10_000
_WORKERS = 6
_SWEPT_AT_ONCE = 100
_LAST_COPY_TIMEOUT = 1.0

logger = logging.getLogger(__name__)


class _Urgency(IntEnum):
    STOP = 0
    ENDED = 1
    GROWN = 2
    LEFT_BEHIND = 3


@dataclass(slots=True, eq=False)
class _Log:
    path: Path
    ended: bool = False
    queued: bool = False
    copied: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_Request = tuple[_Urgency, int, _Log | None, Future[None]]


class LogArchiver(BackgroundWorker):
    """The backends' LogArchive. Its methods may be called from any thread, and return at once."""

    def __init__(self, store: Store, home: Home, log_limit: int, blobs: BlobStore | None) -> None:
        super().__init__()
        self.copier = Copier(store.logs, blobs, log_limit, store.is_shared)
        self.failures = 0
        self._store = store
        self._home = home
        self._max_left_behind = math.inf if blobs else log_limit
        self._logs: dict[Path, _Log] = {}
        self._sealed: dict[Path, float] = {}  # since when, oldest first
        self._bookmarks: dict[LogName, Bookmark] = {}
        self._requests: queue.PriorityQueue[_Request] = queue.PriorityQueue()
        self._numbers = itertools.count()
        self._unswept: Iterator[Path] | None = self._left_behind()
        self._problem = ""

    @property
    def backlog(self) -> int:
        """How many logs of ended tasks only this server has."""
        return sum(log.ended for log in list(self._logs.values()))

    def start(self) -> None:
        super().start()
        for _ in range(_WORKERS):
            threading.Thread(target=self._copy_forever, name="archive", daemon=True).start()

    def stop(self) -> None:
        """A last copy, so that a leader that hands over leaves next to nothing behind."""
        last = [self._request(log, _Urgency.ENDED) for log in self._uncopied()]
        wait(last, timeout=_LAST_COPY_TIMEOUT)
        for _ in range(_WORKERS):
            self._requests.put((_Urgency.STOP, next(self._numbers), None, Future()))
        super().stop()

    def take_over(self) -> None:
        self._bookmarks = self._store.logs.bookmarks()

    def watch(self, path: Path) -> None:
        if bookmark := self._bookmarks.get(name := _name(path)):
            log_files.skip_to(path, *bookmark)
            self._bookmarks.pop(name, None)
        self._sealed.pop(path, None)
        self._track(path)

    def seal(self, path: Path, urgency: _Urgency = _Urgency.ENDED) -> Future[None]:
        log = self._track(path)
        log.ended = True
        return self._request(log, urgency)

    def seal_ended(self, attempts: Iterable[Attempt]) -> None:
        """Their backend may have sealed them already."""
        for path in map(self._home.directory_of, attempts):
            if path not in self._sealed:
                self.seal(path)

    def work(self) -> float | None:
        for log in self._uncopied():
            if not log.queued:
                self._request(log, _Urgency.GROWN)
        busy = self.copier.recover() if self._is_recovering() else False
        busy |= self._sweep()
        next_deletion = self._delete_own_copies()
        if busy:
            return 0.1
        return COPY_EVERY if self._logs or self._is_recovering() else next_deletion

    def _is_recovering(self) -> bool:
        return bool(self.copier.outage or self.copier.diverted or self._unswept)

    def _track(self, path: Path) -> _Log:
        was_idle = not self._logs
        log = self._logs.setdefault(path, _Log(path))
        if was_idle:
            self.wake()
        return log

    def _uncopied(self) -> list[_Log]:
        known = list(self._logs.values())
        return [log for log in known if log.ended or log_files.size(log.path) > log.copied]

    def _request(self, log: _Log, urgency: _Urgency) -> Future[None]:
        tried: Future[None] = Future()
        tried.set_running_or_notify_cancel()  # a caller who stops waiting cannot take it back
        log.queued = True
        self._requests.put((urgency, next(self._numbers), log, tried))
        return tried

    def _copy_forever(self) -> None:
        while True:
            _, _, log, tried = self._requests.get()
            if log is None:
                return
            with log.lock:
                self._copy(log)
                log.queued = False
            tried.set_result(None)

    def _copy(self, log: _Log) -> None:
        name, ended = _name(log.path), log.ended
        try:
            log.copied = self.copier.copy(name, log.path, seal=ended)
        except Exception as error:
            self.failures += 1
            if str(error) not in (self._problem, self.copier.outage):
                self._problem, is_bug = str(error), not isinstance(error, MusterError | OSError)
                logger.error("cannot archive: %s", error, exc_info=is_bug, extra={"job": name.job})
            return
        if ended and self._logs.get(log.path) is log:
            if log.copied >= log_files.size(log.path):
                self._sealed[log.path] = time.monotonic()
            del self._logs[log.path]

    def _sweep(self) -> bool:
        """Seal some of the logs that an earlier server left. Are there more to do at once?"""
        if self._unswept is None or self.copier.outage or self._requests.qsize() > _SWEPT_AT_ONCE:
            return False
        unswept, self._unswept = self._unswept, self._left_behind()  # in case this fails
        paths = list(itertools.islice(unswept, _SWEPT_AT_ONCE))
        self._unswept = unswept if paths else None
        for path in paths:
            self.seal(path, _Urgency.LEFT_BEHIND)
        return bool(paths)

    def _left_behind(self) -> Iterator[Path]:
        here = {path.name for path in self._home.jobs.glob("*") if log_files.job_has_logs(path)}
        for job in here | self._store.logs.jobs_with_open_logs():
            with suppress(NotFound):
                for attempt in self._store.detail(job).attempts:
                    path = self._home.directory_of(attempt)
                    if attempt.outcome and log_files.disk_size(path) <= self._max_left_behind:
                        yield path

    def _delete_own_copies(self) -> float | None:
        """Returns in how many seconds the next is due."""
        for path, since in self._sealed.copy().items():
            left = since + KEEP_OWN_COPY - time.monotonic()
            if left > 0 and len(self._sealed) <= _MAX_OWN_COPIES:
                return left
            log_files.delete(path)
            self._sealed.pop(path, None)
        return None


def _name(path: Path) -> LogName:
    return LogName(path.parent.name, path.name)
