"""Stores a finished task's output at its location."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from muster.staging import directories
from muster.staging.entries import BOOKKEEPING, Entries, scan
from muster.staging.plan import Siblings
from muster.staging.progress import Progress, Say
from muster.staging.protocol import Fault
from muster.staging.storage import Location, StorageError

_CLAIMS = f"{BOOKKEEPING}/publishing"
_NUMBER = re.compile(r"\d+")


def publish(
    directory: Path, place: Location, siblings: Siblings | None, writer: str, say: Say, subject: str
) -> dict[str, str]:
    """Adds to what is there. Returns the name that each file has at the location."""
    entries = _entries(directory, place, say, subject)
    names, files = {name: name for name in entries}, directories.of_kind(entries, "file")
    folder, shown = siblings.folder if siblings else "", place
    if siblings and siblings.marks and not _is_shard(files, siblings.marks):
        names, siblings = {name: f"{folder}/{name}" for name in entries}, None
        shown = place.within(folder)
    progress = Progress(say, subject, directories.sizes(entries))

    def store(name: str) -> None:
        with (directory / name).open("rb") as source:
            place.store(names[name], source, progress.advance)

    with _claiming(directory, files, place, siblings, writer) as taken:
        for name in taken:
            names[name] = f"{folder}/{name}"
            say(f"{subject}: another member has stored {name}, so this one's is {names[name]}")
        progress.begin(f"storing in {shown}")
        for name in directories.of_kind(entries, "directory"):
            place.store_other(names[name], entries[name])
        directories.for_each(store, files)
        for name in directories.of_kind(entries, "link"):
            place.store_other(names[name], entries[name])
    progress.end("stored")
    return {name: names[name] for name in files}


def _entries(directory: Path, place: Location, say: Say, subject: str) -> Entries:
    """Readers of a URL know no links, and what a link leads to outside may go with the task."""
    entries = scan(directory, lambda link, leads_out: leads_out or not place.is_path)
    for name in directories.of_kind(entries, "link"):
        if not (directory / name).exists():  # as in a pod, where the stager does not see the image
            raise StorageError(Fault.UNUSABLE, f"{name} links to nothing in reach; copy the file")
        if not place.is_path:
            say(f"{subject}: leaving out {name}, which links to a directory that holds it")
            del entries[name]
    return entries


def _is_shard(files: list[str], marks: list[str]) -> bool:
    """Whether each file's name tells that it is this member's, as `part-007` or `lr0.1.csv` do."""
    spelt = "|".join(
        rf"(?<!\d)(?<!\d\.)0*{re.escape(mark)}(?!\.?\d)"
        if _NUMBER.match(mark)
        else rf"(?<![^\W_]){re.escape(mark)}(?![^\W_])"
        for mark in marks
    )
    return all(re.search(spelt, name.partition("/")[0]) for name in files)


@contextmanager
def _claiming(
    directory: Path, files: list[str], place: Location, siblings: Siblings | None, writer: str
) -> Iterator[list[str]]:
    """Gives the names that another member has stored, or is storing, with other content.

    Each member lists its names before it reads the others' lists and then the location. So of two
    that store at once, at least one finds the other. A file from before their start is replaced.
    """
    if siblings is None:
        yield []
        return
    claims = place.within(_CLAIMS)
    prefix = f"{siblings.since:.3f}-"
    claims.write(own := prefix + writer, json.dumps(files).encode())
    skew = (claims.modified(own) or time.time()) - time.time()
    claimed: set[str] = set()
    for other in claims.names():
        if other != own and other.startswith(prefix):
            with suppress(FileNotFoundError):
                claimed.update(json.loads(claims.read(other)))
    taken = []

    def check(name: str) -> None:
        is_recent = (place.modified(name) or -math.inf) >= siblings.since + skew
        if (name in claimed or is_recent) and not place.has_same(name, directory / name):
            taken.append(name)

    directories.for_each(check, files)
    yield sorted(taken)
    with suppress(PermissionError):
        claims.remove(own)
    place.remove(_CLAIMS, "directory")
    place.remove(BOOKKEEPING, "directory")
