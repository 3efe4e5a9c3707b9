"""How a call to the API server fails."""

from __future__ import annotations

from http import HTTPStatus

import msgspec


class ApiError(Exception):
    """The message is Kubernetes' own, where it gave one."""

    def __init__(self, message: str, code: int = 0, reason: str = "", retry_after: float = 0):
        super().__init__(message)
        self.code = code  # 0 if there was no reply, so the call may or may not have taken effect
        self.reason = reason
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether the same call may well work later."""
        return self.code in (0, 401, 408, 429) or self.code >= 500 or self.reason == "Conflict"

    @property
    def already_exists(self) -> bool:
        return self.reason == "AlreadyExists"


class ObjectNotFound(ApiError):
    """The server answered 404."""


class NotSent(ApiError):
    """The call is known not to have reached the server."""


class _Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: float = 0


class _Status(msgspec.Struct):
    message: str = ""
    reason: str = ""
    code: int = 0
    details: _Details | None = None


def error_from(body: bytes, code: int = 0, retry_after: str = "") -> ApiError:
    """Read a Status object, or whatever a proxy on the way sent in its place."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=body[:300].decode(errors="replace").strip())
    code = code or status.code
    wait = status.details.retry_after_seconds if status.details else 0
    if retry_after.isdecimal():
        wait = float(retry_after)
    kind = ObjectNotFound if code == HTTPStatus.NOT_FOUND else ApiError
    return kind(status.message or f"HTTP status {code}", code, status.reason, wait)
