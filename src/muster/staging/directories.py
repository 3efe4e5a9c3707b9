"""Copies whole directories in and out."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from muster.model.units import round_bytes
from muster.staging.plan import Copy
from muster.staging.progress import Progress, Say
from muster.staging.protocol import Fault
from muster.staging.storage import Location, StorageError

_FILES_AT_ONCE = 4


def fetch_input(copy: Copy, say: Say) -> None:
    """Tasks that share a directory fetch an input once. If that task dies, another takes over."""
    place, target, subject = Location(copy.location), Path(copy.path), f"input {copy.name}"
    if copy.path == copy.location:
        place.require()
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.parent.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"{subject}: waiting for the task that is fetching it")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        partial = target.parent.with_suffix(".draft")
        shutil.rmtree(partial, ignore_errors=True)
        sizes = place.sizes()
        progress = Progress(say, subject, sizes.values())
        progress.begin(f"fetching {copy.location}")
        fetch(place, sizes, partial / target.name, progress)
        (partial / target.name).rename(target)
        partial.rmdir()
        progress.end("fetched")


def fetch(place: Location, sizes: dict[str, int], target: Path, progress: Progress) -> None:
    directory = target.parent if "" in sizes else target
    directory.mkdir(parents=True, exist_ok=True)
    if (needed := sum(sizes.values())) > (free := shutil.disk_usage(directory).free):
        message = f"it takes {round_bytes(needed)}, and {directory} has {round_bytes(free)} free"
        raise StorageError(Fault.TRANSIENT, message)
    _each(lambda name: place.fetch(name, target / name, progress.advance), sizes)


def store_output(copy: Copy, say: Say) -> None:
    """Adds to what is there, since other tasks may store their parts in the same place."""
    directory, place = Path(copy.path), Location(copy.location)
    files = files_in(directory)
    for link in (path for path in directory.rglob("*") if path.is_symlink() and not path.is_file()):
        name = link.relative_to(directory)
        if not link.exists():  # as in a pod, where the stager does not see the task's image
            raise StorageError(Fault.UNUSABLE, f"{name} links to nothing in reach; copy the file")
        say(f"output {copy.name}: leaving out {name}, which is a link to a directory")
    progress = Progress(say, f"output {copy.name}", [file.st_size for file in files.values()])

    def store(name: str) -> None:
        with (directory / name).open("rb") as source:
            place.store(name, source, progress.advance)

    progress.begin(f"storing in {copy.location}")
    _each(store, files)
    progress.end("stored")


def files_in(directory: Path) -> dict[str, os.stat_result]:
    """By relative path. Links to files are followed, and links to directories are not."""

    def unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    found = {}
    for parent, _, names in os.walk(directory, onerror=unless_gone):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.stat()).st_mode):
                    found[path.relative_to(directory).as_posix()] = status
    return found


def _each(copy: Callable[[str], None], names: Iterable[str]) -> None:
    pool = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        list(pool.map(copy, names))
    finally:
        pool.shutdown(cancel_futures=True)
