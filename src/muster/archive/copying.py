"""Brings the archived copy of one log up to date with the server's own."""

from __future__ import annotations

import gzip
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from muster import log_files
from muster.archive.blob_store import BlobStore
from muster.model.errors import Conflict, Unavailable
from muster.model.units import MIB
from muster.store.log_index import Bookmark, Chunk, LogEntry, LogIndex, LogName

MAX_CHUNK_SIZE = 4 * MIB
LIMIT_IN_DATABASE = 64 * MIB  # the default size limit of one log
MAX_DIVERTED = 1024 * MIB  # compressed bytes that the database takes during an outage

logger = logging.getLogger(__name__)


class Copier:
    """Copies to the blob store. A `shared` database stands in if there is none, or it is down."""

    def __init__(self, index: LogIndex, blobs: BlobStore | None, limit: int, shared: bool) -> None:
        self.outage: str | None = None  # why the blob store is not being tried
        self.diverted = 0  # bytes in the database that await upload; may overestimate
        self._index = index
        self._blobs = blobs
        self._limit = limit
        self._shared = shared

    def copy(self, name: LogName, directory: Path, *, seal: bool) -> int:
        """Returns the offset that the copy has reached."""
        if (entry := self._index.entry(name)) is None:
            return 0  # the job has expired
        was_sealed = entry.sealed
        size, mark = log_files.position(directory)
        bookmark = Bookmark(size, mark) if mark and size >= entry.size else None
        chunks = self._index.chunks(name) if size > entry.size > 0 else []
        for start, data in self._read_from(directory, entry.size, size):
            end, merged = start + len(data), list[Chunk]()
            while chunks and (earlier := self._to_merge(directory, chunks[-1], start, end)):
                merged.append(chunks.pop())
                start, data = merged[-1].start, earlier + data
            lost = log_files.dropped(end, self._limit)
            merged += [
                c
                for c in chunks
                if c.start in lost and not log_files.has_offset(directory, c.start)
            ]
            content = gzip.compress(data, compresslevel=3, mtime=0)
            new = self._store(Chunk(*name, start, end), content)
            after, last = LogEntry(end, seal and end == size), bookmark if end == size else None
            self._extend(name, entry.size, after, (new, content), merged, last)
            entry, chunks = after, [*(chunk for chunk in chunks if chunk not in merged), new]
            self._discard(merged)
        if seal and not entry.sealed:
            self._extend(name, entry.size, LogEntry(entry.size, sealed=True), None, [], None)
        if seal and entry.size and not was_sealed:
            self._remove_orphans(name)
        return entry.size

    def recover(self) -> bool:
        """Moves a batch of chunks from the database to the blob store. True if more may wait."""
        if self._blobs is None:
            return False
        self.diverted = self._index.buffered_bytes()
        if self.outage:
            try:
                self._blobs.probe()
            except Unavailable:
                return False
            self.outage = None
            logger.info("the archive %s works again", self._blobs.location)
        waiting = self._index.buffered(100)
        for chunk in waiting:
            if (content := self._index.content(chunk)) is not None:
                if not self._upload(chunk, content):
                    return False
                if not self._index.mark_uploaded(chunk):
                    self._discard([chunk._replace(in_blob_store=True)])
        return bool(waiting)

    def _read_from(self, directory: Path, offset: int, size: int) -> Iterator[tuple[int, bytes]]:
        while offset < size:
            start, data = log_files.read(directory, offset, MAX_CHUNK_SIZE)
            if not (data := data[: max(size - start, 0)]):
                return
            yield start, data
            offset = start + len(data)

    def _to_merge(self, directory: Path, last: Chunk, start: int, end: int) -> bytes | None:
        """The bytes of `last`, if it should merge with the new chunk. Chunks of similar size
        merge, so a slow log ends up in few chunks, and each byte is rewritten only a few times."""
        length, segment = last.end - last.start, log_files.segment_size(self._limit)
        if last.end != start or length > 2 * (end - start) or end - last.start > MAX_CHUNK_SIZE:
            return None
        if last.start // segment != (end - 1) // segment:  # they would be dropped at other times
            return None
        found, data = log_files.read(directory, last.start, length)
        return data if (found, len(data)) == (last.start, length) else None

    def _store(self, chunk: Chunk, content: bytes) -> Chunk:
        if self._blobs is None:
            return chunk
        if self.outage is None and self._upload(chunk, content):
            return chunk._replace(in_blob_store=True)
        if not self._shared or self.diverted + len(content) > MAX_DIVERTED:
            raise Unavailable(self.outage or "the archive was down")
        self.diverted += len(content)
        return chunk

    def _upload(self, chunk: Chunk, content: bytes) -> bool:
        assert self._blobs is not None
        try:
            self._blobs.put(chunk, content)
        except Unavailable as error:
            if self.outage is None:
                logger.warning("%s; jobs go on, and their logs will be copied later", error)
            self.outage = str(error)
            return False
        return True

    def _extend(
        self,
        name: LogName,
        before: int,
        after: LogEntry,
        new: tuple[Chunk, bytes] | None,
        removed: list[Chunk],
        bookmark: Bookmark | None,
    ) -> None:
        if not self._index.extend(name, before, after, new, removed, bookmark):
            raise Conflict(f"another server has archived more of {name.log} of job {name.job}")

    def _remove_orphans(self, name: LogName) -> None:
        """Removes chunks that a leader uploaded or replaced just before it died or was deposed.

        A new chunk always ends past the log's end, so no other can still become a part of it.
        """
        if self._blobs and self.outage is None:
            with suppress(Unavailable):
                found, parts = self._blobs.chunks(name), self._index.chunks(name)
                spans = {(part.start, part.end) for part in parts}
                end = parts[-1].end if parts else 0
                self._discard([c for c in found if c.end <= end and (c.start, c.end) not in spans])

    def _discard(self, chunks: list[Chunk]) -> None:
        """What cannot be deleted now is deleted with its job."""
        with suppress(Unavailable):
            for chunk in chunks:
                if chunk.in_blob_store and self._blobs and self.outage is None:
                    self._blobs.remove(chunk)
