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
_SEGMENTS = 8
_PREFIX = "log."
_BOOKMARK = "bookmark"
_DISK_FLOOR = 16 * MIB  # left free, so that a talkative task cannot keep the server from storing
_CHECK_DISK_EVERY = MIB


class LogWriter:
    """Never fails and never blocks the task: what the disk cannot take is dropped and counted."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.lost = 0  # bytes that were dropped because of the disk
        self._folder = folder
        self._limit = limit
        self._segment_size = segment_size(limit)
        self._segments = _starts(folder)  # it goes on where an earlier writer stopped
        self._fd: int | None = None
        self.offset = size(folder)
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
                _segment(self._folder, self._segments.pop()).unlink()
        with suppress(OSError):
            os.close(fd)

    def _append(self, data: bytes) -> int:
        if self.offset >= self._next_disk_check:
            self._make_room()
            self._next_disk_check = self.offset + _CHECK_DISK_EVERY
        room = self._segment_size - self.offset % self._segment_size
        if self._fd is None or room == self._segment_size:
            self._open_segment()
        assert self._fd is not None
        # Not appended: a deposed leader may copy the same pod's log, and must write the same bytes.
        return os.pwrite(self._fd, data[:room], self.offset - self._segments[-1])

    def _make_room(self) -> None:
        while shutil.disk_usage(self._folder).free < _DISK_FLOOR:
            if len(self._segments) <= 2:
                raise OSError("the disk is nearly full")
            self._drop(self._segments[1])

    def _open_segment(self) -> None:
        self.close()
        goes_on = self.offset % self._segment_size and self.offset <= size(self._folder)
        start = self._segments[-1] if goes_on and self._segments else self.offset
        path = _segment(self._folder, start)
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        if start not in self._segments:
            self._segments.append(start)
        lost = dropped(self.offset + 1, self._limit)
        for old in [old for old in self._segments[:-1] if old in lost]:
            self._drop(old)

    def _drop(self, start: int) -> None:
        self._segments.remove(start)
        _segment(self._folder, start).unlink(missing_ok=True)


def segment_size(limit: int) -> int:
    return max(limit // _SEGMENTS, 1)


def dropped(size: int, limit: int) -> range:
    """The offsets that a log of this size no longer has, whoever wrote it and wherever it is."""
    segment = segment_size(limit)
    return range(segment, ((size - 1) // segment - _SEGMENTS + 2) * segment)


def read(folder: Path, offset: int, limit: int) -> tuple[int, bytes]:
    starts = _starts(folder)
    holding = [start for start in starts if start <= offset][-1:]
    for start in holding + [start for start in starts if start > offset]:
        with suppress(FileNotFoundError), _segment(folder, start).open("rb", buffering=0) as file:
            if data := os.pread(file.fileno(), limit, max(offset - start, 0)):
                return max(offset, start), data
    return offset, b""


def size(folder: Path) -> int:
    for start in reversed(_starts(folder)):
        with suppress(FileNotFoundError):
            return start + _segment(folder, start).stat().st_size
    return 0


def tail(folder: Path, limit: int) -> bytes:
    data, following = b"", None
    for start in reversed(_starts(folder)):
        with suppress(FileNotFoundError), _segment(folder, start).open("rb", buffering=0) as file:
            length = os.fstat(file.fileno()).st_size
            if following not in (None, start + length) or len(data) >= limit:
                break
            wanted = min(limit - len(data), length)
            data, following = os.pread(file.fileno(), wanted, length - wanted) + data, start
    return data


def holds(folder: Path, offset: int) -> bool:
    start, data = read(folder, offset, 1)
    return start == offset and bool(data)


def stored(folder: Path) -> int:
    """How many bytes it takes on the disk."""
    return sum(_segment(folder, start).stat().st_size for start in _starts(folder))


def any_below(job_folder: Path) -> bool:
    return any(job_folder.glob(f"*.*/{_PREFIX}*"))


def delete(folder: Path) -> None:
    """With the folder and its job's, unless they hold anything else."""
    for path in (*(_segment(folder, start) for start in _starts(folder)), folder / _BOOKMARK):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


def bookmark(folder: Path) -> tuple[str, int]:
    """A pod's latest second, and the offset at which the output of that second begins."""
    try:
        second, offset = (folder / _BOOKMARK).read_text().split()
        return second, int(offset)
    except (FileNotFoundError, ValueError):
        return "", 0


def set_bookmark(folder: Path, second: str, offset: int) -> None:
    if second < bookmark(folder)[0]:  # another writer is further
        return
    draft = folder / f"{_BOOKMARK}.new"
    draft.write_text(f"{second} {offset}")
    draft.replace(folder / _BOOKMARK)


def position(folder: Path) -> tuple[int, str]:
    """A size and a bookmark that belong together, even while the log is being written."""
    reached = size(folder)  # first: all that lies between a later bookmark and this is its second's
    second, offset = bookmark(folder)
    return max(reached, offset), f"{second} {offset}" if second else ""


def skip_to(folder: Path, offset: int, mark: str) -> None:
    """Go on from the `position` of another server's copy, unless this one is further."""
    if offset > size(folder):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        second, begins = mark.split()
        set_bookmark(folder, second, int(begins))
        _segment(folder, offset).touch(0o600)


def _starts(folder: Path) -> list[int]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (each supervisor would compile a glob's pattern)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    offsets = (name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX))
    return sorted(int(offset) for offset in offsets if offset.isdecimal())


def _segment(folder: Path, start: int) -> Path:
    return folder / f"{_PREFIX}{start:015d}"
