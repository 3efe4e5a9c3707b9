"""The directory or bucket that holds the chunks of logs. Their index is in the database."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from muster.home import write_private
from muster.model.errors import InvalidInput, NotFound, Problem, Unavailable, suggestion
from muster.store.log_index import Chunk, LogName

# One try with short waits: callers have a fallback, and retry by themselves.
_S3_SETTINGS = {"connect_timeout": 3, "read_timeout": 10, "retries": {"total_max_attempts": 1}}
_CHUNK_FILE = re.compile(r"(\d{15})-(\d{15})\.gz")


class _Storage(Protocol):
    def put(self, name: str, content: bytes) -> None: ...
    def get(self, name: str) -> bytes: ...
    def files_in(self, name: str) -> list[str]: ...
    def remove(self, name: str) -> None: ...
    def remove_directory(self, name: str) -> None: ...


class BlobStore:
    """Safe to use from any thread. It raises Unavailable while the storage does not answer."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._storage: _Storage = _Bucket(location) if "://" in location else _Directory(location)

    def put(self, chunk: Chunk, content: bytes) -> None:
        with self._translating_errors("write to"):
            self._storage.put(_name(chunk), content)

    def get(self, chunk: Chunk) -> bytes:
        with self._translating_errors("read"), suppress(FileNotFoundError):
            return self._storage.get(_name(chunk))
        raise NotFound(f"the archive {self.location} no longer has {_name(chunk)}")

    def chunks(self, log: LogName) -> list[Chunk]:
        """Every stored chunk, even one that the log's index does not list."""
        with self._translating_errors("list"), suppress(FileNotFoundError):
            files = self._storage.files_in(f"logs/{log.job}/{log.log}")
            found = filter(None, map(_CHUNK_FILE.fullmatch, files))
            return [Chunk(*log, int(each[1]), int(each[2]), in_blob_store=True) for each in found]
        return []

    def remove(self, chunk: Chunk) -> None:
        with self._translating_errors("delete from"), suppress(FileNotFoundError):
            self._storage.remove(_name(chunk))

    def remove_job(self, job: str) -> None:
        with self._translating_errors("delete from"), suppress(FileNotFoundError):
            self._storage.remove_directory(f"logs/{job}")

    def probe(self) -> None:
        with self._translating_errors("write to"):
            self._storage.put("probe", b"Muster writes this file to see whether it can.\n")

    @contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each storage library has errors of its own
            cause = " ".join(str(error).split()) or type(error).__name__
            raise Unavailable(f"cannot {action} the archive {self.location}: {cause}") from error


def _name(chunk: Chunk) -> str:
    return f"logs/{chunk.job}/{chunk.log}/{chunk.start:015d}-{chunk.end:015d}.gz"


class _Directory:
    def __init__(self, path: str) -> None:
        self._root = Path(path)

    def put(self, name: str, content: bytes) -> None:
        # Not its parents: if those are missing, a volume is not mounted.
        self._root.mkdir(mode=0o700, exist_ok=True)
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        write_private(self._root / name, content)

    def get(self, name: str) -> bytes:
        return (self._mounted() / name).read_bytes()

    def files_in(self, name: str) -> list[str]:
        return [path.name for path in (self._mounted() / name).iterdir()]

    def remove(self, name: str) -> None:
        (self._root / name).unlink()

    def remove_directory(self, name: str) -> None:
        shutil.rmtree(self._mounted() / name)

    def _mounted(self) -> Path:
        if not self._root.is_dir():
            raise NotADirectoryError("there is no such directory")
        return self._root


class _Bucket:
    def __init__(self, url: str) -> None:
        import fsspec

        self._url, self._scheme = url, url.partition("://")[0]
        try:
            fsspec.get_filesystem_class(self._scheme)
        except ValueError:
            hint = suggestion(self._scheme, fsspec.available_protocols())
            raise _bad_setting(f"{self._scheme}:// is no known kind of storage; {hint}") from None
        except ImportError as error:
            fix = "install Muster with its `s3` extra" if self._is_s3 else str(error)
            raise _bad_setting(f"{self._scheme}:// needs a library; {fix}") from None

    def put(self, name: str, content: bytes) -> None:
        files, root = self._connection
        files.pipe_file(f"{root}/{name}", content)

    def get(self, name: str) -> bytes:
        files, root = self._connection
        return bytes(files.cat_file(f"{root}/{name}"))

    def files_in(self, name: str) -> list[str]:
        files, root = self._connection
        return [path.rpartition("/")[2] for path in files.ls(f"{root}/{name}/", detail=False)]

    def remove(self, name: str) -> None:
        files, root = self._connection
        files.rm_file(f"{root}/{name}")

    def remove_directory(self, name: str) -> None:
        files, root = self._connection
        for path in files.find(f"{root}/{name}/"):
            if path.startswith(f"{root}/{name}/"):  # not `abc-1` for `abc`
                files.rm_file(path)

    @property
    def _is_s3(self) -> bool:
        return self._scheme in ("s3", "s3a")

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        import fsspec

        options = {"config_kwargs": _S3_SETTINGS} if self._is_s3 else {}
        files, root = fsspec.url_to_fs(
            self._url, use_listings_cache=False, skip_instance_cache=True, **options
        )
        if self._is_s3:
            files.retries = 2  # the first may meet a connection that the other end has closed
        return files, root.rstrip("/")


def _bad_setting(message: str) -> InvalidInput:
    return InvalidInput(Problem(message, source="MUSTER_ARCHIVE"))
