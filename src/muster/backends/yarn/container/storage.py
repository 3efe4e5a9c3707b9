"""Gives the stager `hdfs://` and `webhdfs://` with the container's own rights, and no Java."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import fsspec
from fsspec.spec import AbstractBufferedFile

from muster.backends.yarn.rest import Rest
from muster.backends.yarn.webhdfs import Status, WebHdfs
from muster.staging.protocol import Fault
from muster.staging.storage import StorageError

_PIECE = 64 << 20  # each is one append


def register(hdfs: WebHdfs, file_system: str, identity: Mapping[str, str]) -> None:
    _FileSystem.own, _FileSystem.own_name, _FileSystem.identity = hdfs, file_system, identity
    for scheme in _FileSystem.protocol:
        fsspec.register_implementation(scheme, _FileSystem, clobber=True)


class _FileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    protocol, root_marker = ("hdfs", "webhdfs"), "/"
    own: ClassVar[WebHdfs]
    own_name: ClassVar[str]
    identity: ClassVar[Mapping[str, str]]

    def __init__(self, scheme: str, authority: str, **_: Any) -> None:
        super().__init__()
        self.hdfs, host = self.own, authority.rpartition("@")[2]
        if scheme == "webhdfs":
            address = host if ":" in host else f"{host}:9870"
            self.hdfs = WebHdfs(Rest(f"http://{address}", self.identity))
        elif host not in ("", "default", self.own_name, self.own_name.partition(":")[0]):
            fix = "write hdfs:///PATH for that, or webhdfs:// for another"
            raise StorageError(Fault.UNUSABLE, f"{host} is not this cluster's HDFS; {fix}")

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        return {"scheme": urlsplit(path).scheme, "authority": urlsplit(path).netloc}

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        is_url = path.startswith(("hdfs://", "webhdfs://"))
        return "/" + ("".join(path.split("/", 3)[3:]) if is_url else path).strip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return _described(path, self.hdfs.status(path))

    def exists(self, path: str, **_: Any) -> bool:
        return self.hdfs.exists(path)

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        listed = self.hdfs.listing(path).items()
        found = [_described(f"{path.rstrip('/')}/{name}", status) for name, status in listed]
        return found if detail else [each["name"] for each in found]

    def makedirs(self, path: str, **_: Any) -> None:
        self.hdfs.make_directory(path)

    def cat_file(self, path: str, **_: Any) -> bytes:
        return self.hdfs.read(path)

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        self.hdfs.write(path, value)

    def get_file(self, rpath: str, lpath: str, callback: Any, **_: Any) -> None:
        with Path(lpath).open("wb") as file:
            self.hdfs.download(rpath, file)
            callback.relative_update(file.tell())

    def rm_file(self, path: str) -> None:
        self.hdfs.remove(path, recursive=False)

    def rm(self, path: str, recursive: bool = False, **_: Any) -> None:
        self.hdfs.remove(path, recursive=recursive)

    def mv(self, path1: str, path2: str, **_: Any) -> None:
        self.hdfs.replace(path1, path2)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> _File:
        return _File(self, path, mode, _PIECE)


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        return bytes(self.fs.hdfs.read(self.path, start, end - start)) if start < end else b""

    def _upload_chunk(self, final: bool = False) -> bool:
        hdfs = self.fs.hdfs
        (hdfs.append if self.offset else hdfs.write)(self.path, self.buffer.getvalue())
        return True


def _described(path: str, status: Status) -> dict[str, Any]:
    return status | {"name": path, "size": status["length"], "type": status["type"].lower()}
