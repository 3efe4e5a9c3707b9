"""Packs the directory that a job is submitted from, for its pods."""

from __future__ import annotations

import gzip
import io
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from muster.model.errors import InvalidInput, Problem
from muster.model.job.code_limits import MAX_SNAPSHOT_SIZE
from muster.model.units import round_bytes

_IGNORE_FILES = (".gitignore", ".musterignore")  # the second takes precedence
_ALWAYS_IGNORED = (".git", "__pycache__")
# A virtual environment is of no use in another image, and Muster's home has its token.
_SKIP_IF_PRESENT = ("pyvenv.cfg", "conda-meta", "muster.db")
_ENTRY_SIZE = 512  # of a tar header
_YEAR_2000 = 946684800  # zip files, and so wheels, refuse times before 1980
_NO_CODE_HINT = "or ship nothing with --no-code (`pod: {ship_code: false}`)"

_Rules = list[tuple[Path, GitIgnoreSpec]]


def pack(directory: Path) -> bytes:
    """A gzipped tar archive. The same files give the same bytes, so they are uploaded once."""
    directory = directory.resolve()
    if Path.home().resolve().is_relative_to(directory):
        fix = f"run from a project's directory, {_NO_CODE_HINT}"
        raise InvalidInput(Problem(f"will not send all of {directory} to pods; {fix}"))
    archive = io.BytesIO()
    try:
        entries = _within_limit(directory)
        with (
            gzip.GzipFile(fileobj=archive, mode="wb", compresslevel=4, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w", format=tarfile.GNU_FORMAT) as tar,
        ):
            for path, status in entries:
                _add(tar, path, path.relative_to(directory).as_posix(), status)
    except OSError as error:
        message = f"cannot ship {error.filename}: {error.strerror}; list it in .musterignore"
        raise InvalidInput(Problem(message)) from None
    return archive.getvalue()


def _within_limit(directory: Path) -> list[tuple[Path, os.stat_result]]:
    entries, total = [], 0
    sizes: Counter[str] = Counter()
    for path, status in _walk(directory, _rules_above(directory)):
        entries.append((path, status))
        size = _ENTRY_SIZE + (status.st_size if stat.S_ISREG(status.st_mode) else 0)
        sizes[path.relative_to(directory).parts[0]] += size
        if (total := total + size) > MAX_SNAPSHOT_SIZE:
            largest = ", ".join(f"{name} ({round_bytes(n)})" for name, n in sizes.most_common(3))
            message = (
                f"{directory} holds more than the {round_bytes(MAX_SNAPSHOT_SIZE)} that can be "
                f"sent to pods, in {largest}; list what they do not need in .musterignore, "
                f"{_NO_CODE_HINT}"
            )
            raise InvalidInput(Problem(message))
    return entries


def _rules_above(directory: Path) -> _Rules:
    """The ignore rules that the enclosing repository applies to the directory."""
    roots = (each for each in (directory, *directory.parents) if (each / ".git").exists())
    if (root := next(roots, None)) is None:
        return []
    above = [parent for parent in reversed(directory.parents) if parent.is_relative_to(root)]
    rules = _read(root, ".git/info/exclude")
    rules += [rule for parent in above for rule in _read(parent, *_IGNORE_FILES)]
    # Someone who submits from a directory that is ignored as a whole still means to ship it.
    inward = [each for each in (*above, directory) if each != root]
    return [] if any(_ignored(each, True, rules) for each in inward) else rules


def _read(directory: Path, *names: str) -> _Rules:
    files = [directory / name for name in names if (directory / name).is_file()]
    texts = (file.read_text(errors="surrogateescape") for file in files)
    return [(directory, GitIgnoreSpec.from_lines(text.splitlines())) for text in texts]


def _ignored(path: Path, is_dir: bool, rules: _Rules) -> bool:
    for base, patterns in reversed(rules):
        if path != base and path.is_relative_to(base):
            name = path.relative_to(base).as_posix() + "/" * is_dir
            if (verdict := patterns.check_file(name).include) is not None:
                return verdict
    return False


def _walk(directory: Path, above: _Rules) -> Iterator[tuple[Path, os.stat_result]]:
    rules = above + _read(directory, *_IGNORE_FILES)
    for path in sorted(directory.iterdir()):
        status = path.lstat()
        is_dir = stat.S_ISDIR(status.st_mode)
        if path.name in _ALWAYS_IGNORED or _ignored(path, is_dir, rules):
            continue
        if is_dir and not any((path / mark).exists() for mark in _SKIP_IF_PRESENT):
            yield path, status
            yield from _walk(path, rules)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status


def _add(tar: tarfile.TarFile, path: Path, name: str, status: os.stat_result) -> None:
    entry = tarfile.TarInfo(name)
    entry.mtime, entry.mode = _YEAR_2000, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(status.st_mode):
        content = path.read_bytes()
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
        return
    if stat.S_ISLNK(status.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
    else:
        entry.type = tarfile.DIRTYPE
    tar.addfile(entry)
