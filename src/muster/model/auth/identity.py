"""The API's views of tokens, identities and the audit log."""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class TokenKind(StrEnum):
    TOKEN = "token"  # made on request, for a program
    LOGIN = "login"  # of `muster login`
    SESSION = "session"  # of a browser
    TICKET = "ticket"  # traded once for a session
    CODE = "code"  # traded once for a login

    @property
    def signs_in(self) -> bool:
        return self not in (TokenKind.TICKET, TokenKind.CODE)


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenInfo:
    id: str
    kind: TokenKind
    name: str
    user: str
    groups: tuple[str, ...]
    created_at: datetime
    expires_at: datetime
    used_at: datetime | None  # to within an hour


@dataclass(frozen=True, slots=True, kw_only=True)
class NewToken(TokenInfo):
    token: str  # shown only this once


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    user: str
    groups: tuple[str, ...]
    role: str  # in every queue: none, viewer, submitter or admin
    roles: dict[str, str]  # by queue, for it and all below it
    operator: bool
    private: bool  # whether this is the user's own private server
    expires_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class BrowserTicket:
    path: str  # on this server; it signs in the first browser that opens it
    expires_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class SignInOptions:
    login_url: str | None  # None unless the server has an identity provider


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditEntry:
    at: datetime
    user: str
    action: str  # the operation's id in the OpenAPI document, or `sign_in`
    target: str
    detail: str
    outcome: str  # done, denied, refused or failed
    status: int
    token: str  # the id of the one that was used
    address: str


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditPage:
    entries: tuple[AuditEntry, ...]
    next: str | None  # the `cursor` of the following page


CHALLENGE = "^[A-Za-z0-9_-]{43}$"


def challenge_of(verifier: str) -> str:
    """PKCE (RFC 7636), which ties a one-time code to whoever began the sign-in."""
    digest = hashlib.sha256(verifier.encode()).digest()
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
