"""What a directory on this machine holds: files, symbolic links and directories."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

BOOKKEEPING = ".muster"  # the directory of Muster's own files, within a location
DRAFT_SUFFIX = ".muster-draft"
LINK_SUFFIX = ".muster-link"  # of a file that stands for a link, where storage has none


class Entry(NamedTuple):
    kind: Literal["file", "link", "directory"]
    size: int = 0
    mode: int | None = None  # None if the storage did not keep it
    mtime_ns: int = 0
    target: str = ""  # of a link
    inode: int = 0  # tells a file from another that was renamed over it

    @classmethod
    def of_file(cls, status: os.stat_result) -> Entry:
        mode = stat.S_IMODE(status.st_mode) & 0o777
        return cls("file", status.st_size, mode, status.st_mtime_ns, inode=status.st_ino)


Entries = dict[str, Entry]  # by relative path; the empty one is a location that is itself a file
Follows = Callable[[Path, bool], bool]  # gets a link, and whether it leads out of the directory


def files_outside(link: Path, leads_out: bool) -> bool:
    """Such a file may be gone when the link is restored."""
    return leads_out and link.is_file()


def scan(directory: Path, follows: Follows = files_outside) -> Entries:
    """Raises if a part cannot be read. A link that `follows` picks counts as what it leads to."""
    found: Entries = {}
    top = directory.resolve()
    pending: list[tuple[Path, str, tuple[Path, ...]]] = [(top, "", (top,))]
    while pending:
        parent, prefix, entered = pending.pop()
        for name in _names(parent):
            path, relative = parent / name, prefix + name
            with suppress(FileNotFoundError):
                status, real = path.lstat(), path
                if stat.S_ISLNK(status.st_mode):
                    real = Path(os.path.realpath(path))
                    inside = real.is_relative_to(top)
                    is_loop = real in entered or parent.is_relative_to(real)
                    if is_loop or not path.exists() or not follows(path, not inside):
                        found[relative] = _link(path, status, real if inside else None)
                        continue
                    status = path.stat()
                if stat.S_ISDIR(status.st_mode):
                    found[relative] = Entry("directory", mode=stat.S_IMODE(status.st_mode) & 0o777)
                    pending.append((real, f"{relative}/", (*entered, real)))
                elif stat.S_ISREG(status.st_mode):
                    found[relative] = Entry.of_file(status)
    return found


def is_bookkeeping(name: str) -> bool:
    return name == BOOKKEEPING or name.endswith(DRAFT_SUFFIX)


def _names(directory: Path) -> list[str]:
    try:
        return [path.name for path in directory.iterdir() if not is_bookkeeping(path.name)]
    except FileNotFoundError:
        return []


def _link(path: Path, status: os.stat_result, inside: Path | None) -> Entry:
    """An absolute link within the directory is made relative, since the directory will move."""
    target = str(path.readlink())
    if inside and target.startswith("/"):
        target = os.path.relpath(inside, path.parent)
    return Entry("link", mtime_ns=status.st_mtime_ns, target=target)
