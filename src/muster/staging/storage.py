"""A file or directory in any storage that fsspec reaches, and what can go wrong with it."""

from __future__ import annotations

import copy
import os
import posixpath
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.callbacks import Callback

from muster.model.errors import quoted, suggestion
from muster.model.units import MIB
from muster.staging.entries import (
    BOOKKEEPING,
    DRAFT_SUFFIX,
    LINK_SUFFIX,
    Entries,
    Entry,
    is_bookkeeping,
    scan,
)
from muster.staging.plan import VARIABLE, is_url
from muster.staging.protocol import Fault

Advance = Callable[[int], None]

_PART = 16 * MIB
_MAX_PARTS = 9000  # S3 allows 10,000
_EXTRAS = {"s3": "s3", "s3a": "s3", "hdfs": "hdfs", "webhdfs": "hdfs"}
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "abfs", "az")  # uploads to these are atomic


class StorageError(Exception):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.fault = fault


class SourceChanged(Exception):
    """A file was written to while it was being read."""


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn any storage library's error into a StorageError. `action` is like "read input data"."""
    try:
        yield
    except StorageError as error:
        if str(error).startswith("cannot "):  # an inner step has said what it was doing
            raise
        raise StorageError(error.fault, f"cannot {action}: {error}") from error
    except Exception as error:
        fault, detail = Fault.TRANSIENT, str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and _is_answer(error):
            fault, detail = Fault.MISSING, "it does not exist"
        elif isinstance(error, PermissionError):
            what = error.filename or error.strerror or detail
            fault, detail = Fault.DENIED, f"access is denied: {what}"
        elif "AccessControlException" in detail:  # from a NameNode, by its own protocol
            fault, detail = Fault.DENIED, f"access is denied: {detail.partition(chr(10))[0]}"
        elif type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
            fault = Fault.DENIED
            detail = "no credentials; give AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY as `secrets`"
        raise StorageError(fault, f"cannot {action}: {detail}") from error


def _is_answer(error: FileNotFoundError) -> bool:
    """fsspec's HTTP client also calls a file missing when it could not connect."""
    cause = error.__cause__
    return not isinstance(cause, OSError) or isinstance(cause, FileNotFoundError)


class Location:
    """A path or URL. Files below it have relative names; if it is a file, its name is empty."""

    def __init__(
        self, location: str, fence: Callable[[], None] = lambda: None, **options: Any
    ) -> None:
        """`fence` is called just before each change, and raises to prevent it."""
        if unknown := VARIABLE.search(location):
            raise StorageError(Fault.UNUSABLE, f"the job's `env` has no variable {unknown[1]}")
        self._scheme = location.partition("://")[0] if is_url(location) else "file"
        self._fs, root = _connect(self._scheme, location, options)
        self.is_path, self._fence = self._scheme == "file", fence
        self._root: str = root.rstrip("/") or "/"
        self._written = location

    def __str__(self) -> str:
        return self._written

    def require(self) -> None:
        self._fs.info(self._root)

    def require_writable(self) -> None:
        """Find out before the work is done that its results could not be stored."""
        if self._scheme not in _OBJECT_STORES:
            self._fs.makedirs(self._root, exist_ok=True)
        probe = self._path(_draft_name())
        self._fs.pipe_file(probe, b"")
        with suppress(PermissionError):  # some may add to a bucket, and not delete
            self._fs.rm_file(probe)

    def require_reachable(self, *, as_directory: bool) -> None:
        """For a place that need not exist yet. It writes nothing."""
        if self._scheme in _OBJECT_STORES:
            with suppress(PermissionError):  # the right to write can come without that to list
                self._fs.info(self._root.partition("/")[0])
            return
        with suppress(FileNotFoundError):
            if self._fs.info(self._root)["type"] == "file" and as_directory:
                raise StorageError(Fault.UNUSABLE, "it is a file, and must be a directory")

    def within(self, name: str) -> Location:
        inner = copy.copy(self)
        inner._root, inner._written = self._path(name), f"{self._written.rstrip('/')}/{name}"
        return inner

    def entries(self) -> Entries:
        """Raises FileNotFoundError if there is neither a file nor a directory."""
        self._fs.invalidate_cache()
        if (info := self._fs.info(self._root))["type"] == "file":
            return {"": Entry("file", info["size"] or 0)}
        if self.is_path:
            return scan(Path(self._root), lambda *_: False)
        found: Entries = {}
        for path, listed in self._walk():
            name = path.removeprefix(self._root).lstrip("/")
            if ".." in (parts := name.split("/")):
                message = f"{quoted(path)} would land outside the directory"
                raise StorageError(Fault.UNUSABLE, message)
            if name.endswith(LINK_SUFFIX) and BOOKKEEPING not in parts:
                target = os.fsdecode(self._fs.cat_file(path))
                found[name.removesuffix(LINK_SUFFIX)] = Entry("link", target=target)
            elif parts[-1] and not any(map(is_bookkeeping, parts)):
                found.setdefault(name, Entry("file", listed["size"]))
        return found

    def names(self) -> list[str]:
        """Of what is directly below it. One may be allowed to add to a bucket, and not to list."""
        self._fs.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            listed = self._fs.ls(self._root, detail=False)
            return [posixpath.basename(path.rstrip("/")) for path in listed]
        return []

    def modified(self, name: str) -> float | None:
        """By the storage's clock, or None if there is no such file."""
        self._fs.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if self.is_path:
                return Path(self._path(name)).lstat().st_mtime
            if at := self._fs.info(self._path(name)).get("modificationTime"):  # WebHDFS
                return float(at) / 1000
            return float(self._fs.modified(self._path(name)).timestamp())
        return None

    def read(self, name: str) -> bytes:
        self._fs.invalidate_cache()
        return bytes(self._fs.cat_file(self._path(name)))

    def has_same(self, name: str, file: Path) -> bool:
        with suppress(OSError), self._fs.open(self._path(name)) as theirs, file.open("rb") as ours:
            while (piece := ours.read(_PART)) == theirs.read(_PART):
                if not piece:
                    return True
        return False

    def fetch(self, name: str, target: Path, advance: Advance) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._fs.get_file(self._path(name), str(target), callback=_ProgressCallback(advance))

    def store(self, name: str, source: BinaryIO, advance: Advance, *, dated: bool = False) -> None:
        """Store atomically. Raises SourceChanged, and stores nothing, if it is written to.

        A path keeps the file's mode, and with `dated` its time.
        """
        before = os.fstat(source.fileno())

        def pieces() -> Iterator[bytes]:
            while piece := source.read(_PART):
                yield piece
                advance(len(piece))
            after = os.fstat(source.fileno())
            if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise SourceChanged(f"{name} changed while it was being stored")

        if self._scheme not in _OBJECT_STORES:
            like = Entry.of_file(before)._replace(mtime_ns=before.st_mtime_ns * dated)
            self._store_by_renaming(self._path(name), pieces(), like)
        elif before.st_size <= _PART:
            self.write(name, b"".join(pieces()))
        else:
            self._store_in_parts(self._path(name), pieces(), before.st_size)

    def write(self, name: str, content: bytes) -> None:
        if self._scheme in _OBJECT_STORES:
            self._fence()
            self._fs.pipe_file(self._path(name), content)
        else:
            self._store_by_renaming(self._path(name), iter([content]))

    def store_other(self, name: str, entry: Entry) -> None:
        """A link or a directory. Where storage has no links, a small file stands for one."""
        path = Path(self._path(name))
        if not self.is_path:
            if entry.kind == "link":
                self.write(name + LINK_SUFFIX, os.fsencode(entry.target))
            return
        self._fence()
        if entry.kind == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name(_draft_name())).symlink_to(entry.target)
            os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
            draft.replace(path)
        else:
            if path.is_symlink():  # or what belongs in it would replace what the link leads to
                path.unlink()
            path.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):  # it may be another user's
                path.chmod(
                    (entry.mode or 0o755) | stat.S_IRWXU | path.stat().st_mode & stat.S_ISGID
                )

    def signed_url(self, seconds: int) -> str:
        """For a file in an object store: an address that reads it with no credentials."""
        return str(self._fs.sign(self._root, expiration=seconds))

    def remove(self, name: str, kind: str = "file") -> None:
        """A directory stays unless it is empty."""
        self._fence()
        if kind != "directory":
            stands_in = kind == "link" and not self.is_path
            with suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name + LINK_SUFFIX * stands_in))
        elif self._scheme not in _OBJECT_STORES and not self.within(name).names():
            with suppress(OSError):
                (os.rmdir if self.is_path else self._fs.rm_file)(self._path(name))

    def clear(self) -> None:
        self._fence()
        with suppress(FileNotFoundError, PermissionError):
            self._fs.rm(self._root, recursive=True)

    def _walk(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The files. On a tree, fsspec's `find` passes over a directory that it cannot list."""
        pending = [self._root]
        while pending:
            directory = pending.pop()
            if self._scheme in _OBJECT_STORES:
                found = self._fs.find(directory, detail=True).items()
                yield from (each for each in found if each[1]["type"] == "file")
                return
            for listed in self._fs.ls(directory, detail=True):
                if listed["type"] == "file":
                    yield listed["name"], listed
                elif (path := listed["name"].rstrip("/")).startswith(f"{directory.rstrip('/')}/"):
                    pending.append(path)

    def _store_in_parts(self, path: str, pieces: Iterator[bytes], size: int) -> None:
        part = max(_PART, size // _MAX_PARTS)
        upload = self._fs.open(path, "wb", block_size=part, autocommit=False)
        try:
            with upload:
                for piece in pieces:
                    upload.write(piece)
            self._fence()
        except BaseException:
            upload.discard()
            raise
        upload.commit()

    def _store_by_renaming(
        self, path: str, pieces: Iterator[bytes], like: Entry | None = None
    ) -> None:
        directory = posixpath.dirname(path)
        temporary = f"{directory}/{_draft_name()}"
        try:
            with self._create(temporary) as file:
                for piece in pieces:
                    file.write(piece)
            if self.is_path and like and like.mode is not None:
                with suppress(PermissionError):  # some file systems keep no modes
                    Path(temporary).chmod(like.mode)
                    if like.mtime_ns:
                        os.utime(temporary, ns=(like.mtime_ns, like.mtime_ns))
            self._fence()
        except BaseException:
            with suppress(OSError):
                self._fs.rm_file(temporary)
            raise
        if self.is_path:
            Path(temporary).replace(path)
        elif self._scheme == "webhdfs" and (call := getattr(self._fs, "_call", None)):
            # fsspec's `mv` neither replaces a file, nor tells that it has not.
            call("RENAME", "put", temporary, destination=path, renameoptions="OVERWRITE")
        elif self._scheme in ("hdfs", "webhdfs"):
            self._fs.mv(temporary, path, overwrite=True)
        else:
            if self._fs.exists(path):
                self._fs.rm_file(path)
            self._fs.mv(temporary, path)

    def _create(self, path: str) -> Any:
        for _ in range(10):  # another task may remove the directory while it is empty
            with suppress(FileNotFoundError, FileExistsError):
                self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
                return self._fs.open(path, "wb")
        return self._fs.open(path, "wb")

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name) if name else self._root


def _draft_name() -> str:
    return f".{secrets.token_hex(8)}{DRAFT_SUFFIX}"


class _ProgressCallback(Callback):  # type: ignore[misc]
    def __init__(self, advance: Advance) -> None:
        super().__init__()
        self._advance = advance

    def relative_update(self, inc: int = 1) -> None:
        self._advance(inc)


def _connect(scheme: str, location: str, options: dict[str, Any]) -> tuple[Any, str]:
    if scheme == "file":
        return fsspec.filesystem("file"), location
    if scheme not in (known := fsspec.available_protocols()):
        hint = suggestion(scheme, known)
        raise StorageError(Fault.UNUSABLE, f"{scheme}:// is no known kind of storage; {hint}")
    if scheme == "webhdfs" and "@" not in location and (user := os.environ.get("HADOOP_USER_NAME")):
        options["user"] = user
    try:
        found: tuple[Any, str] = fsspec.url_to_fs(location, **options)
    except ImportError as error:
        extra = _EXTRAS.get(scheme)
        fix = f"install Muster with its `{extra}` extra" if extra else str(error)
        raise StorageError(Fault.UNUSABLE, f"{scheme}:// needs a library; {fix}") from error
    except OSError as error:  # from pyarrow, which fsspec tries if the extra is not installed
        if "libhdfs" not in str(error) and "libjvm" not in str(error):
            raise
        fix = "install Muster with its `hdfs` extra"
        raise StorageError(Fault.UNUSABLE, f"hdfs:// needs a library; {fix}") from error
    return found
