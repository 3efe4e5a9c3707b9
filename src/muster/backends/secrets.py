"""Each user's secrets. A private server has them in files, and a shared one in its database."""

from __future__ import annotations

import re
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from muster.home import Home, write_private
from muster.model.errors import Conflict, InvalidInput, NotFound, Unavailable, closest, quoted
from muster.model.secrets import MAX_SECRET_SIZE, SecretInfo
from muster.model.state.job import Job
from muster.model.units import round_bytes

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_MAX_SECRETS = 1000  # of one user
_SUFFIX = ".secret"


class SecretStore(Protocol):
    def put(self, user: str, name: str, value: str) -> SecretInfo: ...
    def listed(self, user: str) -> list[SecretInfo]: ...
    def read(self, user: str, name: str) -> str | None: ...
    def remove(self, user: str, name: str) -> bool: ...


class Secrets:
    def __init__(self, store: SecretStore) -> None:
        self._store = store

    def put(self, user: str, name: str, value: str) -> SecretInfo:
        if not _NAME.fullmatch(name):
            rule = "up to 63 letters, digits, '.', '_' and '-', starting with a letter or digit"
            raise InvalidInput.at(("name",), f"is not allowed; use {rule}")
        if not value or re.search("[\0\ud800-\udfff]", value):
            raise InvalidInput.at(("value",), "must be text, and not empty; Base64 carries bytes")
        if len(value.encode()) > MAX_SECRET_SIZE:
            raise InvalidInput.at(("value",), f"may be at most {round_bytes(MAX_SECRET_SIZE)}")
        if sum(secret.name != name for secret in self.listed(user)) >= _MAX_SECRETS:
            raise Conflict(f"you have {_MAX_SECRETS:,} secrets; remove some first")
        return self._store.put(user, name, value)

    def listed(self, user: str) -> list[SecretInfo]:
        return self._store.listed(user)

    def remove(self, user: str, name: str) -> None:
        if not (_NAME.fullmatch(name) and self._store.remove(user, name)):
            raise self._missing(user, name)

    def read(self, user: str, name: str) -> str:
        if _NAME.fullmatch(name) and (value := self._store.read(user, name)):
            return value
        raise self._missing(user, name)

    def of_job(self, job: Job) -> dict[str, str]:
        """By variable."""
        values = job.spec.env_secrets
        for variable, name in job.spec.secrets.items():
            if (value := self._store.read(job.submitter.user, name)) is None:
                raise NotFound(f"the secret for {variable} has been removed")
            values[variable] = value
        return values

    def _missing(self, user: str, name: str) -> NotFound:
        match = closest(name, (secret.name for secret in self.listed(user)))
        hint = f"did you mean {match!r}?" if match else "`muster secrets set NAME` adds one"
        return NotFound(f"you have no secret {quoted(name)}; {hint}")


class FileSecretStore:
    """Names are written in hexadecimal, since some file systems would take `A` for `a`."""

    def __init__(self, home: Home) -> None:
        self._root = home.path / "secrets"
        self._writing = threading.Lock()

    def put(self, user: str, name: str, value: str) -> SecretInfo:
        file = self._file(user, name)
        try:
            with self._writing:
                self._root.mkdir(mode=0o700, exist_ok=True)
                file.parent.mkdir(mode=0o700, exist_ok=True)
                write_private(file, value.encode())
                return _info(file)
        except OSError as error:
            raise Unavailable(f"cannot store the secret: {error.strerror}") from error

    def listed(self, user: str) -> list[SecretInfo]:
        with self._writing:
            return [_info(path) for path in sorted(self._directory(user).glob(f"*{_SUFFIX}"))]

    def read(self, user: str, name: str) -> str | None:
        try:
            return self._file(user, name).read_bytes().decode()
        except FileNotFoundError:
            return None

    def remove(self, user: str, name: str) -> bool:
        with self._writing:
            if found := (file := self._file(user, name)).exists():
                file.unlink()
        return found

    def _directory(self, user: str) -> Path:
        return self._root / user.encode().hex()

    def _file(self, user: str, name: str) -> Path:
        return self._directory(user) / f"{name.encode().hex()}{_SUFFIX}"


def _info(path: Path) -> SecretInfo:
    return SecretInfo(
        bytes.fromhex(path.stem).decode(), datetime.fromtimestamp(path.stat().st_mtime, UTC)
    )
