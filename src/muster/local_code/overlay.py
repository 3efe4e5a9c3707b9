"""Puts a task's submitted code before the files that have changed since.

The task still runs in the submitter's directory, so its data and what it writes need no care. Only
the reading of code is redirected: by `sitecustomize` in Python, and by `commands` in a shell.
"""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from muster.local_code.commands import Rewriter, only_command
from muster.local_code.languages import Language, language_of
from muster.local_code.search import Code

# Read now: a supervisor outlives an upgrade, and its task's account may not reach these files.
_RUNNER = Path(__file__).with_name("run.sh").read_bytes()
_HOOK = Path(__file__).with_name("sitecustomize.py").read_bytes()
_SETTLED_AFTER = 10.0


def changed_files(code: Code) -> list[str]:
    return [path for path, content in code.files.items() if not _holds(path, content)]


def unsettled_files(code: Code, argv: Sequence[str]) -> list[str]:
    """Those that are to be read from the snapshot although they have not changed yet.

    The script that the task starts with always is. Any other file may be one that the task
    generates, so a module counts only if it was just written, as by a loop that will do so again.
    """
    words = only_command(argv)
    paths = (os.path.normpath(Path(code.directory, word)) for word in words)
    named = [
        path
        for path in paths
        if path in code.files and language_of(path, code.files[path]) is not Language.OTHER
    ]
    others = named[1:]
    if "-m" in words or any(path.endswith(".py") for path in named):
        others += [path for path in code.files if path.endswith(".py")]
    return [*named[:1], *filter(_is_recent, others)]


def _is_recent(path: str) -> bool:
    try:
        return abs(time.time() - Path(path).stat().st_ctime) < _SETTLED_AFTER
    except OSError:
        return True


def _holds(path: str, content: bytes) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        status = os.fstat(fd)
        same_size = stat.S_ISREG(status.st_mode) and status.st_size == len(content)
        return same_size and os.read(fd, len(content)) == content
    finally:
        os.close(fd)


class Overlay:
    """Lives in an empty directory of the task's own."""

    def __init__(self, directory: Path, code: Code, changed: Sequence[str], job: str) -> None:
        self._directory = directory
        self._files = directory / "files"
        self.hook = directory / "hook"  # to be first on PYTHONPATH
        self._made: set[Path] = set()  # within `files`
        self._links: set[Path] = set()
        languages = {path: language_of(path, content) for path, content in code.files.items()}
        in_python = [path for path in changed if languages[path] is Language.PYTHON]
        scripts = [path for path in code.files if languages[path] is Language.SHELL]
        others = [path for path in code.files if languages[path] is Language.OTHER]
        if not set(others) & set(changed):
            others = []
        names = {Path(path).name for path in (*in_python, *scripts, *others)}
        self._rewriter = Rewriter(str(directory / "run"), str(self.hook), names)

        only_python = len(in_python) == len(changed)
        started = {f"!{Path(path).name}" for path in (*scripts, *others) if not only_python}
        _write(directory / "run", _RUNNER)
        _write(self.hook / "sitecustomize.py", _HOOK)
        _write(self.hook / "changed", os.fsencode("\0".join([job, *in_python, *started])))
        for path in scripts:  # all of them, since any may start one that has changed
            text = self._rewriter.file(path, os.fsdecode(code.files[path]))
            _write(directory / f"shell{path}", os.fsencode(text))
        for path in (*in_python, *scripts, *others):
            _write(copy := self._files / path[1:], code.files[path])
            self._made |= {copy, *copy.parents}
        self._link_neighbours(others, Path(code.directory))

    def command(self, argv: Sequence[str]) -> list[str]:
        return self._rewriter.command(argv)

    def remove(self) -> Iterator[str]:
        """What a program wrote beside its copy is moved to the original's side. Yields problems."""
        kept = False
        for written in list(self._written(self._files)):
            target = "/" / written.relative_to(self._files)
            try:
                if written.is_dir() and target.is_dir():
                    shutil.copytree(written, target, symlinks=True, dirs_exist_ok=True)
                else:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(written, target)
            except OSError as error:
                kept = True
                yield f"cannot move {written} to {target}: {error.strerror or error}"
        if not kept:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _link_neighbours(self, copied: Sequence[str], top: Path) -> None:
        """Other languages run from the copy, and must find their data and packages beside it."""
        parents = {Path(path).parent for path in copied}
        parents |= {up for each in parents for up in each.parents if up.is_relative_to(top)}
        for parent in parents:
            with suppress(OSError):
                for entry in parent.iterdir():
                    if (link := self._files / entry.relative_to("/")) not in self._made:
                        link.symlink_to(entry)
                        self._links.add(link)

    def _written(self, directory: Path) -> Iterator[Path]:
        with suppress(OSError):
            for entry in directory.iterdir():
                if entry in self._made:
                    yield from self._written(entry)
                elif not (entry in self._links and entry.is_symlink()):
                    yield entry


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o700)
