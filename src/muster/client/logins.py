"""The server and the token that `muster login` remembers, in an owner-only file."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field

from muster.home import Home, write_private
from muster.model.errors import InvalidInput, Problem

_FILE = "login.json"


@dataclass(frozen=True, slots=True)
class Login:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: str | None = None


def current(home: Home, url: str | None = None, token: str | None = None) -> Login | None:
    """The shared server to use, if any. A saved token is sent only to its own server."""
    url = url or os.environ.get("MUSTER_URL") or None
    token = token or os.environ.get("MUSTER_TOKEN") or None
    try:
        saved = load(home)
    except InvalidInput:
        if not (url and token):
            raise
        saved = None
    if saved and (url is None or url.strip().rstrip("/") == saved.url):
        return Login(saved.url, token or saved.token, saved.ca_file)
    return Login(url, token) if url else None


def load(home: Home) -> Login | None:
    path = home.common / _FILE
    try:
        fields = json.loads(path.read_bytes())
        login = Login(fields["url"], fields["token"], fields.get("ca_file"))
        if all(isinstance(text, str) for text in (login.url, login.token, login.ca_file or "")):
            return login
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except (ValueError, KeyError, TypeError):
        pass
    raise InvalidInput(Problem("is damaged; run `muster login URL` again", source=str(path)))


def save(home: Home, login: Login) -> None:
    home.create()
    write_private(home.common / _FILE, json.dumps(asdict(login)).encode())


def delete(home: Home) -> None:
    (home.common / _FILE).unlink(missing_ok=True)
