"""An attempt's output, in files named by the offset of their first byte.

Past its limit a log keeps its first segment and its last seven. Offsets count every byte that
the task wrote, so a reader can resume at one and can tell how much was dropped.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from muster.model.units import MIB

DEFAULT_LIMIT = 1024 * MIB
RUNTIME, SCALARS = "runtime.json", "scalars"  # beside the log of a job's first task
_SEGMENTS = 8
_PREFIX = "log."
_BOOKMARK = "bookmark"
_MIN_FREE_DISK = 16 * MIB  # left free, so that a task's output cannot fill the database's disk
_CHECK_DISK_EVERY = MIB


class LogWriter:
    """Never fails and never blocks the task: what the disk cannot take is dropped and counted."""

    def __init__(self, directory: Path, limit: int) -> None:
        self.lost = 0  # bytes that were dropped because of the disk
        self._directory = directory
        self._limit = limit
        self._segment_size = segment_size(limit)
        self._segments = _starts(directory)  # resume where an earlier writer stopped
        self._fd: int | None = None
        self.offset = size(directory)
        self._next_disk_check = _CHECK_DISK_EVERY

    def write(self, data: bytes) -> None:
        while data:
            try:
                taken = self._append(data)
            except OSError:
                self.close()
                taken = len(data)
                self.lost += taken
            self.offset += taken
            data = data[taken:]

    def close(self) -> None:
        if self._fd is None:
            return
        fd, self._fd = self._fd, None
        with suppress(OSError):
            if os.fstat(fd).st_size == 0:
                _segment(self._directory, self._segments.pop()).unlink()
        with suppress(OSError):
            os.close(fd)

    def _append(self, data: bytes) -> int:
        if self.offset >= self._next_disk_check:
            self._free_disk_space()
            self._next_disk_check = self.offset + _CHECK_DISK_EVERY
        space = self._segment_size - self.offset % self._segment_size
        if self._fd is None or space == self._segment_size:
            self._open_segment()
        assert self._fd is not None
        # Not appended: a deposed leader may copy the same pod's log, and must write the same bytes.
        return os.pwrite(self._fd, data[:space], self.offset - self._segments[-1])

    def _free_disk_space(self) -> None:
        while shutil.disk_usage(self._directory).free < _MIN_FREE_DISK:
            if len(self._segments) <= 2:
                raise OSError("the disk is nearly full")
            self._drop(self._segments[1])

    def _open_segment(self) -> None:
        self.close()
        continues = self.offset % self._segment_size and self.offset <= size(self._directory)
        start = self._segments[-1] if continues and self._segments else self.offset
        path = _segment(self._directory, start)
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        if start not in self._segments:
            self._segments.append(start)
        lost = dropped(self.offset + 1, self._limit)
        for old in [old for old in self._segments[:-1] if old in lost]:
            self._drop(old)

    def _drop(self, start: int) -> None:
        self._segments.remove(start)
        _segment(self._directory, start).unlink(missing_ok=True)


def segment_size(limit: int) -> int:
    return max(limit // _SEGMENTS, 1)


def dropped(size: int, limit: int) -> range:
    """The offsets that a log of this size no longer has, whoever wrote it and wherever it is."""
    segment = segment_size(limit)
    return range(segment, ((size - 1) // segment - _SEGMENTS + 2) * segment)


def read(directory: Path, offset: int, limit: int) -> tuple[int, bytes]:
    starts = _starts(directory)
    holding = [start for start in starts if start <= offset][-1:]
    for start in holding + [start for start in starts if start > offset]:
        with suppress(FileNotFoundError), _segment(directory, start).open("rb", 0) as file:
            if data := os.pread(file.fileno(), limit, max(offset - start, 0)):
                return max(offset, start), data
    return offset, b""


def size(directory: Path) -> int:
    for start in reversed(_starts(directory)):
        with suppress(FileNotFoundError):
            return start + _segment(directory, start).stat().st_size
    return 0


def tail(directory: Path, limit: int) -> bytes:
    data, following = b"", None
    for start in reversed(_starts(directory)):
        with suppress(FileNotFoundError), _segment(directory, start).open("rb", 0) as file:
            length = os.fstat(file.fileno()).st_size
            if following not in (None, start + length) or len(data) >= limit:
                break
            wanted = min(limit - len(data), length)
            data, following = os.pread(file.fileno(), wanted, length - wanted) + data, start
    return data


def has_offset(directory: Path, offset: int) -> bool:
    start, data = read(directory, offset, 1)
    return start == offset and bool(data)


def disk_size(directory: Path) -> int:
    """How many bytes it takes on the disk."""
    return sum(_segment(directory, start).stat().st_size for start in _starts(directory))


def job_has_logs(job_directory: Path) -> bool:
    return any(job_directory.glob(f"*.*/{_PREFIX}*"))


def delete(directory: Path) -> None:
    """Delete the log, and then the attempt's and the job's directories if they are empty."""
    for start in _starts(directory):
        _segment(directory, start).unlink(missing_ok=True)
    (directory / _BOOKMARK).unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()
        directory.parent.rmdir()


def bookmark(directory: Path) -> tuple[str, int]:
    """A pod's latest second, and the offset at which the output of that second begins."""
    try:
        second, offset = (directory / _BOOKMARK).read_text().split()
        return second, int(offset)
    except (FileNotFoundError, ValueError):
        return "", 0


def set_bookmark(directory: Path, second: str, offset: int) -> None:
    if second < bookmark(directory)[0]:  # another writer is further
        return
    temporary = directory / f"{_BOOKMARK}.new"
    temporary.write_text(f"{second} {offset}")
    temporary.replace(directory / _BOOKMARK)


def position(directory: Path) -> tuple[int, str]:
    """A size and a bookmark that belong together, even while the log is being written."""
    reached = size(directory)  # read first, so that the bookmark is at least as new
    second, offset = bookmark(directory)
    return max(reached, offset), f"{second} {offset}" if second else ""


def skip_to(directory: Path, offset: int, mark: str) -> None:
    """Resume from the `position` of another server's copy, unless this one is further."""
    if offset > size(directory):
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        second, begins = mark.split()
        set_bookmark(directory, second, int(begins))
        _segment(directory, offset).touch(0o600)


def _starts(directory: Path) -> list[int]:
    try:
        names = os.listdir(directory)  # noqa: PTH208 (each supervisor would compile a glob's pattern)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    offsets = (name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX))
    return sorted(int(offset) for offset in offsets if offset.isdecimal())


def _segment(directory: Path, start: int) -> Path:
    return directory / f"{_PREFIX}{start:015d}"
