"""The files that a server and its proxy share. Either process works while the other is down."""

from __future__ import annotations

import fcntl
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from muster.backends.local.messages import wake_server
from muster.home import Home, open_private, write_private
from muster.model.proxy_routes import VERSION, ProxyStatus, Routes

T = TypeVar("T")


class SharedFile(Generic[T]):
    """A file that one process replaces, and a named pipe that tells the other to read it."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path = path
        self.fifo = path.with_suffix(".bell")
        self._kind = kind

    def write(self, value: T) -> None:
        write_private(self._path, msgspec.json.encode(value))
        wake_server(str(self.fifo), "")

    def read(self) -> T:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=self._kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return self._kind()


class ProxyFiles:
    def __init__(self, home: Home) -> None:
        self.path = home.path / "proxy"
        self.log = home.path / "proxy.log"
        self.routes = SharedFile(self.path / "routes.json", Routes)
        self.status = SharedFile(self.path / "sightings.json", ProxyStatus)
        self._home = home
        self._key = self.path / "key"
        self._lock = self.path / "lock"

    def create(self, key: bytes | None = None) -> None:
        """Only the control loop calls this, before anything else is used."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        if key or not self._key.exists():
            write_private(self._key, key or secrets.token_bytes(32))

    @cached_property
    def key(self) -> bytes:
        """Signs tickets and cookies. The API's token cannot be derived from it."""
        return self._key.read_bytes()

    def _try_lock(self) -> int | None:
        """The locked file descriptor, or None if a running proxy holds the lock."""
        fd = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        return fd

    def is_held_by(self, fd: int) -> bool:
        """False once the directory has been deleted."""
        try:
            return os.path.samestat(os.fstat(fd), self._lock.stat())
        except FileNotFoundError:
            return False

    def stop_proxy(self) -> None:
        """Clears the routes, which makes the proxy exit."""
        if self.routes.read().jobs:
            self.routes.write(Routes())

    def end_outdated_proxy(self) -> None:
        """One that outlived an upgrade would let in those whom the routes keep out."""
        import psutil

        with suppress(psutil.Error):
            if (seen := self.status.read()).pid and seen.version < VERSION:
                process = psutil.Process(seen.pid)
                if {"muster.proxy", str(self._home.path)} <= {*process.cmdline()}:
                    process.kill()

    def ensure_proxy(self) -> None:
        """Start one unless one runs. It inherits the lock, so there is never a second."""
        if (lock := self._try_lock()) is None:
            return
        try:
            with open(self.log, "ab", opener=open_private) as log:
                subprocess.run(
                    [sys.executable, "-P", "-m", "muster.proxy", str(self._home.path), str(lock)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                    check=False,
                )
        finally:
            os.close(lock)
