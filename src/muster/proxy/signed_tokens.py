"""Host names, tickets and cookies for links, all derived from one key so that none is stored."""

from __future__ import annotations

import hmac
import secrets
from enum import Enum

SIGN_IN_PATH = "/.muster/enter"  # where a ticket is exchanged for a cookie


class LinkTokenKind(Enum):
    """The value is its lifetime in seconds."""

    TICKET = 300  # single-use, since it is in a URL and so in the browser's history
    COOKIE = 7 * 86400


class SignedTokens:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def label(self, job: str, link: str) -> str:
        """The first part of a link's host name, which makes it an origin of its own.

        Browsers send a host's cookies to all its ports. Another account that could guess the
        name might listen on one, and lure the browser there.
        """
        return f"{link}-{job}-{self._sign('label', job, link)[:16]}"

    def secret(self, job: str) -> str:
        """Lets a job's tasks tell the proxy from anyone else who finds their port."""
        return self._sign("secret", job)

    def service_key(self, job: str, revoked_at: float | None) -> str:
        return self._sign("service", job, repr(revoked_at))

    def issue(self, kind: LinkTokenKind, label: str, now: float) -> str:
        stamp = f"{int(now * 1000)}.{secrets.token_hex(8)}"
        return f"{stamp}.{self._sign(kind.name, label, stamp)}"

    def issued_at(self, given: str, kind: LinkTokenKind, label: str, now: float) -> float | None:
        """When a token was issued, or None if it is not valid for this link now."""
        stamp, _, signature = given.rpartition(".")
        if not given.isascii() or not hmac.compare_digest(
            signature, self._sign(kind.name, label, stamp)
        ):
            return None
        issued = int(stamp.partition(".")[0]) / 1000
        return issued if now < issued + kind.value else None

    def _sign(self, *parts: str) -> str:
        return hmac.digest(self._key, "\0".join(parts).encode(), "sha256").hex()[:40]
