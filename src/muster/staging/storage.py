"""A file or directory in any storage that fsspec reaches, and what can go wrong with it."""

from __future__ import annotations

import os
import posixpath
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.callbacks import Callback

from muster.model.errors import quoted, suggestion
from muster.model.units import MIB
from muster.staging.plan import VARIABLE, is_url
from muster.staging.protocol import Fault

Advance = Callable[[int], None]

_PART = 16 * MIB
_MAX_PARTS = 9000  # S3 allows 10,000
_TEMP_SUFFIX = ".muster-draft"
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
        raise StorageError(error.fault, f"cannot {action}: {error}") from error
    except Exception as error:
        fault, detail = Fault.TRANSIENT, str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and _is_answer(error):
            fault, detail = Fault.MISSING, "it does not exist"
        elif isinstance(error, PermissionError):
            fault, detail = Fault.DENIED, f"access is denied: {error.strerror or detail}"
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

    def __init__(self, location: str, **options: Any) -> None:
        if unknown := VARIABLE.search(location):
            raise StorageError(Fault.UNUSABLE, f"the job's `env` has no variable {unknown[1]}")
        self._scheme = location.partition("://")[0] if is_url(location) else "file"
        self._fs, root = _connect(self._scheme, location, options)
        self._root: str = root.rstrip("/") or "/"

    def require(self) -> None:
        self._fs.info(self._root)

    def require_writable(self) -> None:
        """Find out before the work is done that its results could not be stored."""
        if self._scheme not in _OBJECT_STORES:
            self._fs.makedirs(self._root, exist_ok=True)
        probe = self._path(f".{secrets.token_hex(8)}{_TEMP_SUFFIX}")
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

    def sizes(self) -> dict[str, int]:
        """Raises FileNotFoundError if there is neither a file nor a directory."""
        self._fs.invalidate_cache()
        if (info := self._fs.info(self._root))["type"] == "file":
            return {"": info["size"] or 0}
        found = {}
        # By default fsspec passes over a directory that it cannot list.
        strictly = {} if self._scheme in _OBJECT_STORES else {"on_error": "raise"}
        for path, entry in self._fs.find(self._root, detail=True, **strictly).items():
            name = path.removeprefix(self._root).lstrip("/")
            if ".." in name.split("/"):
                message = f"{quoted(path)} would land outside the directory"
                raise StorageError(Fault.UNUSABLE, message)
            if name and entry["type"] == "file" and not name.endswith(("/", _TEMP_SUFFIX)):
                found[name] = entry["size"]
        return found

    def fetch(self, name: str, target: Path, advance: Advance) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._fs.get_file(self._path(name), str(target), callback=_ProgressCallback(advance))

    def store(self, name: str, source: BinaryIO, advance: Advance) -> None:
        """Store atomically. Raises Changed, and stores nothing, if the source is written to."""
        before = os.fstat(source.fileno())

        def pieces() -> Iterator[bytes]:
            while piece := source.read(_PART):
                yield piece
                advance(len(piece))
            after = os.fstat(source.fileno())
            if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise SourceChanged(f"{name} changed while it was being stored")

        if self._scheme not in _OBJECT_STORES:
            self._store_by_renaming(self._path(name), pieces())
        elif before.st_size <= _PART:
            self._fs.pipe_file(self._path(name), b"".join(pieces()))
        else:
            self._store_in_parts(self._path(name), pieces(), before.st_size)

    def signed_url(self, seconds: int) -> str:
        """For a file in an object store: an address that reads it with no credentials."""
        return str(self._fs.sign(self._root, expiration=seconds))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def _store_in_parts(self, path: str, pieces: Iterator[bytes], size: int) -> None:
        part = max(_PART, size // _MAX_PARTS)
        upload = self._fs.open(path, "wb", block_size=part, autocommit=False)
        try:
            with upload:
                for piece in pieces:
                    upload.write(piece)
        except BaseException:
            upload.discard()
            raise
        upload.commit()

    def _store_by_renaming(self, path: str, pieces: Iterator[bytes]) -> None:
        directory = posixpath.dirname(path)
        temporary = f"{directory}/.{secrets.token_hex(8)}{_TEMP_SUFFIX}"
        self._fs.makedirs(directory, exist_ok=True)
        try:
            with self._fs.open(temporary, "wb") as file:
                for piece in pieces:
                    file.write(piece)
        except BaseException:
            with suppress(OSError):
                self._fs.rm_file(temporary)
            raise
        if self._scheme == "file":
            Path(temporary).replace(path)
            return
        if self._fs.exists(path):  # HDFS does not rename over a file
            self._fs.rm_file(path)
        self._fs.mv(temporary, path)
        self._fs.info(path)  # WebHDFS tells of a failed rename in a reply that fsspec drops

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name) if name else self._root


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
    except OSError as error:
        if "libhdfs" not in str(error) and "libjvm" not in str(error):
            raise
        fix = "set HADOOP_HOME, JAVA_HOME and CLASSPATH, or use webhdfs://, which needs none"
        raise StorageError(Fault.UNUSABLE, f"hdfs:// needs Hadoop's client; {fix}") from error
    return found
