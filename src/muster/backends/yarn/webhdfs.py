"""HDFS through its REST API. Each change but `write` and `append` is atomic."""

from __future__ import annotations

import errno
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from muster.backends.yarn.rest import Rejected, Rest

Status = dict[str, Any]  # as HDFS gives it: `type`, `length`, `modificationTime`


class WebHdfs:
    """Raises Unavailable, or an OSError as a local file system would."""

    def __init__(self, rest: Rest) -> None:
        self.rest = rest

    def home(self) -> str:
        return str(self._ask("GET", "/", "GETHOMEDIRECTORY")["Path"])

    def status(self, path: str) -> Status:
        return dict(self._ask("GET", path, "GETFILESTATUS")["FileStatus"])

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.status(path))
        return False

    def listing(self, path: str) -> dict[str, Status]:
        """By name. It is empty if there is no such directory."""
        with suppress(FileNotFoundError):
            found = self._ask("GET", path, "LISTSTATUS")["FileStatuses"]["FileStatus"]
            return {each["pathSuffix"]: each for each in found}
        return {}

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        query = {"op": "OPEN", "offset": offset} | ({"length": length} if length else {})
        with _as_os_errors(), self.rest.open("GET", f"/webhdfs/v1{path}", query) as reply:
            return reply.read()

    def download(self, path: str, file: BinaryIO) -> None:
        size = self.status(path)["length"]
        with _as_os_errors(), self.rest.open("GET", f"/webhdfs/v1{path}", {"op": "OPEN"}) as reply:
            shutil.copyfileobj(reply, file, 1 << 20)
        if file.tell() < size:  # a connection that breaks looks like the file's end
            raise OSError(errno.EIO, f"only a part of {path} arrived")

    def write(self, path: str, data: bytes) -> None:
        self._send("PUT", path, {"op": "CREATE", "overwrite": "true"}, data)

    def append(self, path: str, data: bytes) -> None:
        self._send("POST", path, {"op": "APPEND"}, data)

    def publish(self, path: str, data: bytes) -> None:
        """Nobody sees a part of it. A file that is there already stays."""
        self.write(draft := f"{path}.{secrets.token_hex(4)}.draft", data)
        if not self.rename(draft, path):
            self.remove(draft)

    def make_directory(self, path: str, mode: str = "755") -> None:
        self._ask("PUT", path, "MKDIRS", permission=mode)

    def rename(self, path: str, to: str) -> bool:
        """False if there is no `path`, or there is a file at `to`."""
        return bool(self._ask("PUT", path, "RENAME", destination=to)["boolean"])

    def replace(self, path: str, to: str) -> None:
        self._ask("PUT", path, "RENAME", destination=to, renameoptions="OVERWRITE")

    def remove(self, path: str, *, recursive: bool = True) -> None:
        self._ask("DELETE", path, "DELETE", recursive=str(recursive).lower())

    def _ask(self, method: str, path: str, operation: str, **query: object) -> Any:
        with _as_os_errors():
            return self.rest.json(method, f"/webhdfs/v1{path}", None, op=operation, **query)

    def _send(self, method: str, path: str, query: dict[str, str], data: bytes) -> None:
        with _as_os_errors(), self.rest.open(method, f"/webhdfs/v1{path}", query, data):
            return


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Rejected as error:
        is_denied = error.status == 401 or error.exception == "AccessControlException"
        number = errno.ENOENT if error.status == 404 else errno.EACCES if is_denied else errno.EIO
        raise OSError(number, str(error)) from None
