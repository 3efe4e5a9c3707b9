"""Reads a log from wherever its bytes are."""

from __future__ import annotations

import gzip
import math
import time
import zlib
from functools import lru_cache

from muster.archive.blob_store import BlobStore
from muster.backends.protocol import LogSource
from muster.model.errors import NotFound, Unavailable
from muster.model.state.job import Attempt
from muster.store.log_index import Chunk, LogIndex, LogName

_CACHED_CHUNKS = 8
_FAILURE_BACKOFF = 5.0  # so that a hung archive does not tie up a thread for every reader


def log_name_of(attempt: Attempt) -> LogName:
    return LogName(attempt.job, f"{attempt.task}.{attempt.number}")


class Archive:
    """What has been archived. Every replica has one, for all its threads."""

    def __init__(self, index: LogIndex, blobs: BlobStore | None) -> None:
        self._index = index
        self._blobs = blobs
        self._failure: tuple[float, str] | None = None
        self._cached_load = lru_cache(_CACHED_CHUNKS)(self._load)

    def size(self, name: LogName) -> int:
        return entry.size if (entry := self._index.entry(name)) else 0

    def read(self, name: LogName, offset: int, limit: int, below: float) -> tuple[int, bytes]:
        """As `LogSource.read_log`, but nothing if that would start at or after `below`."""
        missed = None
        while (found := self._index.chunks(name, offset, limit=1)) and found[0].start < below:
            chunk = found[0]
            try:
                data = self._cached_load(chunk)
            except NotFound:
                if chunk == missed:
                    raise
                missed = chunk  # perhaps merged or uploaded since it was looked up
                continue
            skipped = max(offset - chunk.start, 0)
            return chunk.start + skipped, data[skipped : skipped + limit]
        return offset, b""

    def _load(self, chunk: Chunk) -> bytes:
        content = self._download(chunk) if chunk.in_blob_store else self._index.content(chunk)
        if content is None:
            raise NotFound(f"the log of {chunk.log} has been deleted")
        try:
            return gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise NotFound(f"the archived log of {chunk.log} is damaged: {error}") from None

    def _download(self, chunk: Chunk) -> bytes:
        if self._blobs is None:
            raise Unavailable("this log is in an archive, and the server has no MUSTER_ARCHIVE")
        if (failure := self._failure) and time.monotonic() - failure[0] < _FAILURE_BACKOFF:
            raise Unavailable(failure[1])
        try:
            return self._blobs.get(chunk)
        except Unavailable as error:
            self._failure = time.monotonic(), str(error)
            raise


class MergedLogs:
    """A LogSource for one request: the leader's own copy, with the archive for what that lacks."""

    def __init__(
        self, archive: Archive, local: LogSource | None, *, remembers: bool = True
    ) -> None:
        """One that outlives a request must not remember, or it would grow without end."""
        self._remembers = remembers
        self._archive = archive
        self._local = local
        self._archived: dict[str, int] = {}

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        start, data = self._local.read_log(attempt, offset, limit) if self._local else (offset, b"")
        if (data and start == offset) or offset >= self._archived_size(attempt):
            return start, data
        earlier = self._archive.read(
            log_name_of(attempt), offset, limit, start if data else math.inf
        )
        return earlier if earlier[1] else (start, data)

    def log_size(self, attempt: Attempt) -> int:
        return max(
            self._local.log_size(attempt) if self._local else 0, self._archived_size(attempt)
        )

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        size = self.log_size(attempt)
        return read_contiguous(self, attempt, max(size - limit, 0), size)[1]

    def _archived_size(self, attempt: Attempt) -> int:
        """Cached for a live attempt: the leader has whatever is archived of it from now on."""
        if not self._remembers:
            return self._archive.size(log_name_of(attempt))
        if attempt.outcome is not None or attempt.name not in self._archived:
            self._archived[attempt.name] = self._archive.size(log_name_of(attempt))
        return self._archived[attempt.name]


def read_contiguous(logs: LogSource, attempt: Attempt, start: int, end: int) -> tuple[int, bytes]:
    """The contiguous bytes that reach `end`, and their offset."""
    data = b""
    while (wanted := start + len(data)) < end:
        offset, more = logs.read_log(attempt, wanted, end - wanted)
        if not more:
            break
        start, data = (start, data + more) if offset == wanted else (offset, more)
    return start, data
