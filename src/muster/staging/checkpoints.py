"""Keeps a copy of a task's checkpoint directory in storage that outlives its node."""

from __future__ import annotations

import os
import time
from pathlib import Path

from muster.staging import directories
from muster.staging.plan import Copy
from muster.staging.progress import Progress, Say
from muster.staging.protocol import Fault
from muster.staging.storage import Location, SourceChanged, StorageError

_QUIET_PERIOD = 0.5


class Checkpoints:
    """It touches only the files that this task wrote or deleted, so ranks can share a store."""

    def __init__(self, copy: Copy, say: Say) -> None:
        self._location = copy.location
        self._directory = Path(copy.path)
        self._place = Location(copy.location)
        self._say = say
        self._stored: dict[str, tuple[int, int, int]] = {}

    def restore(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._place.require_writable()
        try:
            sizes = self._place.sizes()
        except FileNotFoundError:
            return
        if "" in sizes:
            raise StorageError(Fault.UNUSABLE, "it is a file, and must be a directory")
        if sizes:
            progress = Progress(self._say, "checkpoints", sizes.values())
            progress.begin(f"restoring from {self._location}")
            directories.fetch(self._place, sizes, self._directory, progress)
            progress.end("restored")
        files = directories.files_in(self._directory)
        self._stored = {name: _version(status) for name, status in files.items()}

    def save(self, *, running: bool) -> None:
        """Oldest first, so that a file such as `latest` is stored after the file that it names."""
        files = directories.files_in(self._directory)
        new = [name for name in files if _version(files[name]) != self._stored.get(name)]
        new.sort(key=lambda name: files[name].st_mtime_ns)
        # Routine saves stay out of the program's own output.
        say = self._say if new and not running else lambda _: None
        progress = Progress(say, "checkpoints", [files[name].st_size for name in new])
        if new and running:
            time.sleep(_QUIET_PERIOD)
        progress.begin(f"saving to {self._location}")
        complete = [self._store(name, files[name], progress) for name in new]
        if all(complete):  # an old checkpoint goes only once the one that replaces it is safe
            for name in self._stored.keys() - files.keys():
                self._place.remove(name)
                del self._stored[name]
        progress.end("saved")

    def _store(self, name: str, seen: os.stat_result, progress: Progress) -> bool:
        """False for a file that is being written. One that was replaced by renaming is whole."""
        try:
            source = (self._directory / name).open("rb")
        except FileNotFoundError:
            return False
        with source:
            status = os.fstat(source.fileno())
            if status.st_ino == seen.st_ino and _version(status) != _version(seen):
                return False
            try:
                self._place.store(name, source, progress.advance)
            except SourceChanged:
                return False
        self._stored[name] = _version(status)
        return True


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
