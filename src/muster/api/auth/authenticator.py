"""Makes tokens, and tells whom one stands for and what they may do.

What it reads from the store it trusts for a second. So a busy token costs one query a second, and
a revocation or a new queue file reaches every replica within that time.
"""

from __future__ import annotations

import asyncio
import hmac
import math
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from muster.api.auth.batch_loader import BatchLoader
from muster.model.auth.identity import TokenKind
from muster.model.auth.permissions import Permissions
from muster.model.errors import Conflict, Unavailable
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter
from muster.store import Store
from muster.store.auth.tokens import OPERATOR, Token, digest, is_stored

_TRUSTED_FOR = 1.0
_NOTE_USE_EVERY = 3600.0
_MAX_REMEMBERED = 10_000
_MAX_TOKENS = 1000  # of one user
_PREFIX = "muster_"  # by which scanners can tell one that has leaked
_SHAPE = re.compile(_PREFIX + "[0-9a-f]{64}")
_USER_NAME = re.compile(r"[^\s*]([^\r\n]{0,198}\S)?")


@dataclass(frozen=True, slots=True)
class Principal:
    permissions: Permissions
    id: str
    token: Token | None = None  # None for the operator's own
    config: QueueConfig | None = None  # from which `permissions` came
    trusted_until: float = math.inf


class Authenticator:
    def __init__(
        self, store: Store, token: str, operator: Submitter, *, private: bool, alone: bool
    ) -> None:
        self.private = private
        self._store = store
        self._token = token.encode()
        # A new operator's token ends the sessions of the old one. On a private server so does a
        # restart, since another account could have had the port and served a page meanwhile.
        own_id = self._derive(secrets.token_hex() if private and alone else "id")
        permissions = Permissions(operator, QueueConfig(), operator=True, private=private)
        self._operator = Principal(permissions, f"{OPERATOR}-{own_id}")
        self.cookie = f"muster-{self._derive('cookie')}"  # servers on one host share a cookie jar
        self._known: dict[str, Principal] = {}
        self._lookups = BatchLoader(self._refresh)  # so made-up tokens take one connection at most

    async def admit(self, secret: str) -> Principal | None:
        if hmac.compare_digest(secret.encode(), self._token):
            return self._operator
        if not _SHAPE.fullmatch(secret):
            return None
        known = self._known.get(key := digest(secret))
        if known and time.monotonic() < known.trusted_until:
            return known
        return await self._lookups.get(key)

    def last_known(self, secret: str) -> Principal | None:
        """Whom it stood for when the store last answered."""
        known = self._known.get(digest(secret))
        return known if known and known.token and time.time() < known.token.expires_at else None

    def forget(self) -> None:
        """Make a change count here at once."""
        self._known = {}

    def objection_to(self, user: str) -> str | None:
        """Why nobody may go by this name."""
        if not (_USER_NAME.fullmatch(user) and user.isprintable()):
            return "a user's name is up to 200 printable characters, with no '*' first"
        if user == self._operator.permissions.user:
            return f"{user} is the operator's name"
        return None

    async def issue(
        self,
        kind: TokenKind,
        person: Submitter,
        lifetime: float,
        *,
        name: str = "",
        parent: str | None = None,
        federated: bool = False,
        bound_to: str = "",
    ) -> tuple[Token, str]:
        """The token, and its secret. It is known by that secret followed by `bound_to`."""
        now, secret = time.time(), _PREFIX + secrets.token_hex(32)
        if kind is TokenKind.TOKEN:
            held = await asyncio.to_thread(self._store.tokens.count, person.user, now)
            if held >= _MAX_TOKENS:
                raise Conflict(f"{person.user} has {held:,} tokens; revoke some first")
        if parent and is_stored(parent):  # or tokens could renew each other for ever
            left = await asyncio.to_thread(self._store.tokens.expiry_of, parent) - now
            lifetime = min(lifetime, left)
        who, times = (person.user, person.groups), (now, now + lifetime)
        token = Token(secrets.token_hex(6), kind, name, *who, *times, parent, federated)
        await asyncio.to_thread(self._store.tokens.add, token, secret + bound_to)
        return token, secret

    async def _refresh(self, keys: Sequence[str]) -> dict[str, Principal]:
        known = self._known  # if it is replaced meanwhile, what is read now may be out of date
        began, now = time.monotonic(), time.time()
        found, config = await asyncio.to_thread(self._read, keys, now)
        bearers = {}
        for key in keys:
            before, token = known.pop(key, None), found.get(key)
            if token and (permissions := self._rights_of(token, config, before)):
                until = began + min(_TRUSTED_FOR, token.expires_at - now)
                known[key] = bearers[key] = Principal(permissions, token.id, token, config, until)
        for key in list(islice(known, max(len(known) - _MAX_REMEMBERED, 0))):
            del known[key]
        return bearers

    def _read(self, keys: Sequence[str], now: float) -> tuple[dict[str, Token], QueueConfig]:
        stored = self._store.tokens.by_digest(keys, now)
        found = {key: token for key, token in stored.items() if token.kind.signs_in}
        if unnoted := [t.id for t in found.values() if now - (t.used_at or 0) > _NOTE_USE_EVERY]:
            with suppress(Unavailable):  # a full disk must not lock out those who would free it
                self._store.tokens.note_use(unnoted, now)
        return found, self._store.queue_file.current()

    def _rights_of(
        self, token: Token, config: QueueConfig, before: Principal | None
    ) -> Permissions | None:
        if token.parent and not is_stored(token.parent):
            return self._operator.permissions if token.parent == self._operator.id else None
        if self.private:  # it would run their commands under its owner's account
            return None
        person = Submitter(token.user, token.groups)
        if before and before.config is config and before.permissions.person == person:
            return before.permissions
        return Permissions(person, config)

    def _derive(self, purpose: str) -> str:
        return hmac.digest(self._token, purpose.encode(), "sha256").hex()[:8]
