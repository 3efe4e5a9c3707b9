"""Fetches whole directories from storage."""

from __future__ import annotations

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from muster.model.units import round_bytes
from muster.staging.entries import DRAFT_SUFFIX, Entries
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
        entries = place.entries()
        progress = Progress(say, subject, sizes(entries))
        progress.begin(f"fetching {copy.location}")
        fetch(place, entries, partial / target.name, progress)
        (partial / target.name).rename(target)
        partial.rmdir()
        progress.end("fetched")


def fetch(
    place: Location, entries: Entries, target: Path, progress: Progress, *, for_all: bool = False
) -> None:
    """With `for_all`, every user gets the owner's rights, since the task runs as another."""
    directory = target.parent if "" in entries else target
    directory.mkdir(parents=True, exist_ok=True)
    if (needed := sum(sizes(entries))) > (free := shutil.disk_usage(directory).free):
        message = f"it takes {round_bytes(needed)}, and {directory} has {round_bytes(free)} free"
        raise StorageError(Fault.TRANSIENT, message)

    def fetch_one(name: str) -> None:
        entry, path = entries[name], target / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{threading.get_native_id()}{DRAFT_SUFFIX}")
        if entry.kind == "directory":
            (draft := path).mkdir(exist_ok=True)
        elif entry.kind == "link":
            draft.symlink_to(entry.target)
        else:
            place.fetch(name, draft, progress.advance)
        if entry.mode is not None:
            draft.chmod((entry.mode >> 6) * 0o111 if for_all else entry.mode)
        if entry.mtime_ns:  # programs take the newest file for the last checkpoint
            os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
        draft.replace(path)

    for_each(fetch_one, of_kind(entries, "file"))
    # Links come last and from the deepest up, so that nothing is written through one.
    for name in (*of_kind(entries, "directory")[::-1], *of_kind(entries, "link")[::-1]):
        fetch_one(name)


def of_kind(entries: Entries, kind: str) -> list[str]:
    return sorted(name for name, entry in entries.items() if entry.kind == kind)


def sizes(entries: Entries) -> list[int]:
    return [entry.size for entry in entries.values() if entry.kind == "file"]


def for_each(copy: Callable[[str], None], names: Iterable[str]) -> None:
    pool = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        list(pool.map(copy, names))
    finally:
        pool.shutdown(cancel_futures=True)
