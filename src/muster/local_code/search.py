"""Finds a job's code. The work is bounded, however much data lies beside it."""

from __future__ import annotations

import heapq
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import Any

from muster.local_code.languages import SUFFIXES
from muster.model.units import MIB

MAX_FILES = 5000
MAX_SIZE = 64 * MIB
_MAX_FILE_SIZE = 2 * MIB  # unless the command names it; a larger one is a bundle, or data
_MAX_WASTE = 10_000  # entries looked at that were no code
_GLANCE = 1000  # a directory with this many entries and no code among them is data
_DIRECTORY_COST = 20  # in entries
_MAX_SNIFFED = 100  # files with no suffix, in one directory
_MAX_WORDS = 2000
_INSTALLED = ("site-packages", "dist-packages", "node_modules", "__pycache__")
_NOT_A_PROJECT = ("pyvenv.cfg", "conda-meta", "muster.db")
_SYSTEM = ("/usr/bin/", "/usr/lib/", "/usr/local/bin/", "/usr/sbin/", "/bin/", "/System/")
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # how programs begin on Linux and macOS
_WORD = re.compile(r"[^\s;&|()<>'\"`=:]+")


@dataclass(slots=True)
class Code:
    directory: str
    files: dict[str, bytes] = field(default_factory=dict)  # by absolute path
    is_partial: bool = False  # there was more than may be kept


def find(directory: str, jobs: Iterable[Mapping[str, Any]], env: Mapping[str, str]) -> Code:
    """The code that the jobs name, then that in `directory`, on PYTHONPATH and in its repository.

    The jobs are job files, which need not be valid.
    """
    search = _Search(root := Path(os.path.realpath(directory)))
    search.add(root, always=True)
    words: dict[str, None] = {}
    import_paths = dict.fromkeys(env.get("PYTHONPATH", "").split(os.pathsep))
    for role in _roles(jobs):
        words |= dict.fromkeys(_words(role.get("command")))
        if isinstance(stated := role.get("env"), Mapping):
            import_paths |= dict.fromkeys(str(stated.get("PYTHONPATH", "")).split(os.pathsep))
    for word in islice(words, _MAX_WORDS):
        with suppress(OSError, ValueError):
            search.take_named(word)
    for entry in import_paths:
        with suppress(OSError, ValueError):
            search.add(Path(os.path.realpath(root / entry)), distance=1)
    if top := next((each for each in root.parents if os.path.lexists(each / ".git")), None):
        search.add(top, distance=_GLANCE)
    search.run()
    return search.code


def _roles(jobs: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    for job in jobs:
        yield job
        if isinstance(roles := job.get("roles"), Mapping):
            yield from (role for role in roles.values() if isinstance(role, Mapping))


def _words(command: object) -> Iterator[str]:
    for argument in command if isinstance(command, list | tuple) else [command]:
        if isinstance(argument, str):
            yield argument
            yield from _WORD.findall(argument[: 1 << 16])


class _Search:
    """Visits first the directories that lie behind the fewest entries that were no code."""

    def __init__(self, root: Path) -> None:
        self.code = Code(str(root))
        self._root = root
        self._pending: list[tuple[bool, int, int, Path]] = []
        self._seen: set[Path] = set()
        self._size = self._waste = 0
        self._ignores = _musterignore(root)
        home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111, it never raises
        # These hold everything, so only their own files and their packages count.
        self._crowded = {home, *home.parents, Path(os.path.realpath("/tmp"))}

    def add(self, directory: Path, distance: int = 0, *, always: bool = False) -> None:
        if always or not any(name in directory.parts for name in _INSTALLED):
            entry = not always, distance, len(directory.parts), directory
            heapq.heappush(self._pending, entry)

    def take_named(self, word: str) -> None:
        path = self._root / word
        if not (word.endswith(SUFFIXES) or ("/" in word and os.access(path, os.X_OK))):
            return
        path = Path(os.path.realpath(path.parent), path.name)
        is_ours = path.is_relative_to(self._root) or not word.startswith("/")
        is_ours = is_ours and not path.is_symlink()
        in_environment = any((path.parent.parent / mark).exists() for mark in _NOT_A_PROJECT)
        if in_environment or str(path).startswith(_SYSTEM) or not path.is_file():
            return
        if word.endswith(SUFFIXES) or (is_ours and _is_program(path, compiled=True)):
            self._take(str(path), MAX_SIZE // 2)
            self.add(path.resolve().parent, always=True)

    def run(self) -> None:
        while self._pending and not self.code.is_partial:
            optional, distance, _, directory = heapq.heappop(self._pending)
            if directory not in self._seen and not (optional and self._waste > _MAX_WASTE):
                self._seen.add(directory)
                with suppress(OSError):
                    self._visit(directory, distance, always=not optional)

    def _visit(self, directory: Path, distance: int, *, always: bool) -> None:
        self._waste += _DIRECTORY_COST
        if not always and any(os.path.lexists(directory / mark) for mark in _NOT_A_PROJECT):
            return
        with os.scandir(directory) as listing:
            entries = list(islice(listing, _GLANCE))
            if always or any(entry.name.endswith(SUFFIXES) for entry in entries):
                entries += (e for e in listing if e.name.endswith(SUFFIXES) or "." not in e.name)
        code = [entry.name for entry in entries if entry.name.endswith(SUFFIXES)]
        bare = sorted(e.name for e in entries if "." not in e.name and e.is_file())
        code += [name for name in bare[:_MAX_SNIFFED] if _is_program(directory / name)]
        prefix = str(directory).rstrip("/")  # a `Path` for each file costs more than reading it
        for name in sorted(code):
            self._take(f"{prefix}/{name}", _MAX_FILE_SIZE)
        below = [e for e in entries if e.is_dir() and not e.name.startswith(".")]
        if code:  # a project that has much code is worth its directories
            self._waste -= _DIRECTORY_COST
        else:
            self._waste += len(entries)
            distance += len(entries)
        for entry in below[: _MAX_WASTE // 4]:
            path = Path(os.path.realpath(entry) if entry.is_symlink() else entry)
            is_package = os.path.lexists(f"{path}/__init__.py")
            if (is_package or directory not in self._crowded) and not self._ignores(
                f"{entry.path}/"
            ):
                self.add(path, distance + (0 if is_package else len(below)))

    def _take(self, path: str, limit: int) -> None:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            wanted = stat.S_ISREG(status.st_mode) and status.st_size <= limit
            if not wanted or path in self.code.files or self._ignores(path):
                return
            if len(self.code.files) == MAX_FILES or self._size + status.st_size > MAX_SIZE:
                self.code.is_partial = True
                return
            with FileIO(path) as file:
                self.code.files[path] = content = file.readall()
            self._size += len(content)


def _musterignore(root: Path) -> Callable[[str], bool]:
    try:
        lines = (root / ".musterignore").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return lambda _: False
    from pathspec import GitIgnoreSpec

    patterns, prefix = GitIgnoreSpec.from_lines(lines), f"{root}/"
    return lambda path: path.startswith(prefix) and patterns.match_file(path.removeprefix(prefix))


def _is_program(path: Path, *, compiled: bool = False) -> bool:
    if os.access(path, os.X_OK):
        with suppress(OSError), path.open("rb") as file:
            start = file.read(4)
            return start.startswith(b"#!") or (compiled and start in _COMPILED)
    return False
