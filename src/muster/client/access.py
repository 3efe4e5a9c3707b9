"""The SDK's calls for tokens, signing in, secrets and the audit log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING
from urllib.parse import quote

from muster.client.calls import Calls, fits_in_path
from muster.model.errors import NotFound, quoted
from muster.model.secrets import SecretInfo

# Methods import what only they need, so that other commands start no slower for it.
if TYPE_CHECKING:
    from muster.model.auth.identity import AuditEntry, Identity, NewToken, TokenInfo

_PAGE_SIZE = 1000


class AccessCalls(Calls):
    def whoami(self) -> Identity:
        from muster.model.auth.identity import Identity

        return self._call("GET", "/whoami", Identity)

    def tokens(self, *, everyone: bool = False) -> list[TokenInfo]:
        """Your tokens, logins and browser sessions or, for an admin, everyone's."""
        from muster.model.auth.identity import TokenInfo

        return self._call("GET", "/tokens", list[TokenInfo], query={"everyone": everyone})

    def create_token(
        self,
        name: str = "",
        *,
        expires: str | float | None = None,
        user: str | None = None,
        groups: Iterable[str] = (),
    ) -> NewToken:
        """A token of your own or, for the operator, one for `user` in `groups`."""
        from muster.model.auth.identity import NewToken

        listed = [groups] if isinstance(groups, str) else list(groups)
        body = {"name": name, "expires": expires, "user": user, "groups": listed}
        return self._call("POST", "/tokens", NewToken, body=body)

    def revoke_token(self, token_id: str) -> None:
        if not (token_id.isascii() and token_id.isalnum()):  # it may be a token: show little
            shown = quoted(token_id[:12])
            raise NotFound(f"{shown} is no token's id; `muster tokens` lists them")
        self._connection.request("DELETE", f"/tokens/{quote(token_id)}")

    def revoke_tokens_of(self, user: str) -> int:
        """For an admin. Returns how many there were."""
        return self._call("DELETE", "/tokens", int, query={"user": user})

    def sign_out(self) -> None:
        """End this login. A token from `create_token` stays valid."""
        self._connection.request("DELETE", "/session")

    def browser_url(self, next: str = "/") -> str:
        """A URL that signs one browser in as you, and then redirects to the path `next`."""
        from muster.model.auth.identity import BrowserTicket

        ticket = self._call("POST", "/tickets", BrowserTicket, body={"next": next})
        return self._connection.address() + ticket.path

    def audit(
        self,
        *,
        user: str | None = None,
        action: str | None = None,
        target: str | None = None,
        since: datetime | None = None,
    ) -> Iterator[AuditEntry]:
        """The audit log, newest first. Only an admin sees other users' entries."""
        from muster.model.auth.identity import AuditPage

        query: dict[str, object] = {"user": user, "action": action, "target": target}
        query |= {"since": since.timestamp() if since else None, "limit": _PAGE_SIZE}
        cursor = None
        while True:
            page = self._call("GET", "/audit", AuditPage, query=query | {"cursor": cursor})
            yield from page.entries
            if (cursor := page.next) is None:
                return

    def secrets(self) -> list[SecretInfo]:
        """The names of your secrets. No call returns a value."""
        return self._call("GET", "/secrets", list[SecretInfo])

    def set_secret(self, name: str, value: str) -> SecretInfo:
        """Add or replace a secret, which your jobs can then name in `secrets`."""
        return self._call("PUT", "/secrets", SecretInfo, body={"name": name, "value": value})

    def remove_secret(self, name: str) -> None:
        if not fits_in_path(name):
            raise NotFound(f"you have no secret {quoted(name)}; `muster secrets` lists them")
        self._connection.request("DELETE", f"/secrets/{quote(name)}")
