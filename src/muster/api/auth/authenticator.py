"""Issues tokens, and resolves each to a user and their permissions.

Lookups are cached for a second. So a busy token costs one query a second, and a revocation or a
new queue file reaches every replica within that time.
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

_CACHE_TTL = 1.0
_MARK_USED_INTERVAL = 3600.0
_MAX_CACHED = 10_000
_MAX_TOKENS = 1000  # per user
_PREFIX = "muster_"  # lets secret scanners recognise a leaked token
_SECRET_PATTERN = re.compile(_PREFIX + "[0-9a-f]{64}")
_USER_NAME = re.compile(r"[^\s*]([^\r\n]{0,198}\S)?")


@dataclass(frozen=True, slots=True)
class Principal:
    permissions: Permissions
    id: str
    token: Token | None = None  # None for the operator's own
    config: QueueConfig | None = None  # from which `permissions` came
    cached_until: float = math.inf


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
        self._cache: dict[str, Principal] = {}
        self._loader = BatchLoader(self._refresh)  # so invalid tokens use at most one connection

    async def authenticate(self, secret: str) -> Principal | None:
        if hmac.compare_digest(secret.encode(), self._token):
            return self._operator
        if not _SECRET_PATTERN.fullmatch(secret):
            return None
        known = self._cache.get(key := digest(secret))
        if known and time.monotonic() < known.cached_until:
            return known
        return await self._loader.get(key)

    def last_known(self, secret: str) -> Principal | None:
        """The cached principal, however stale, for use while the store is down."""
        known = self._cache.get(digest(secret))
        return known if known and known.token and time.time() < known.token.expires_at else None

    def clear_cache(self) -> None:
        """Makes a change take effect on this replica at once."""
        self._cache = {}

    def check_user_name(self, user: str) -> str | None:
        """Why this user name is not allowed, if it is not."""
        if not (_USER_NAME.fullmatch(user) and user.isprintable()):
            return "a user's name is up to 200 printable characters, with no '*' first"
        if user == self._operator.permissions.user:
            return f"{user} is the operator's name"
        return None

    async def issue(
        self,
        kind: TokenKind,
        submitter: Submitter,
        lifetime: float,
        *,
        name: str = "",
        parent: str | None = None,
        federated: bool = False,
        bound_to: str = "",
    ) -> tuple[Token, str]:
        """Returns the token and its secret, which must be presented with `bound_to` appended."""
        now, secret = time.time(), _PREFIX + secrets.token_hex(32)
        if kind is TokenKind.TOKEN:
            count = await asyncio.to_thread(self._store.tokens.count, submitter.user, now)
            if count >= _MAX_TOKENS:
                raise Conflict(f"{submitter.user} has {count:,} tokens; revoke some first")
        if parent and is_stored(parent):  # or tokens could renew each other forever
            left = await asyncio.to_thread(self._store.tokens.expiry_of, parent) - now
            lifetime = min(lifetime, left)
        who, times = (submitter.user, submitter.groups), (now, now + lifetime)
        token = Token(secrets.token_hex(6), kind, name, *who, *times, parent, federated)
        await asyncio.to_thread(self._store.tokens.add, token, secret + bound_to)
        return token, secret

    async def _refresh(self, keys: Sequence[str]) -> dict[str, Principal]:
        cache = self._cache  # if it is replaced meanwhile, what is read now may be out of date
        began, now = time.monotonic(), time.time()
        found, config = await asyncio.to_thread(self._read, keys, now)
        fresh = {}
        for key in keys:
            before, token = cache.pop(key, None), found.get(key)
            if token and (permissions := self._permissions_of(token, config, before)):
                until = began + min(_CACHE_TTL, token.expires_at - now)
                cache[key] = fresh[key] = Principal(permissions, token.id, token, config, until)
        for key in list(islice(cache, max(len(cache) - _MAX_CACHED, 0))):
            del cache[key]
        return fresh

    def _read(self, keys: Sequence[str], now: float) -> tuple[dict[str, Token], QueueConfig]:
        stored = self._store.tokens.by_digest(keys, now)
        found = {key: token for key, token in stored.items() if token.kind.signs_in}
        if ids := [t.id for t in found.values() if now - (t.used_at or 0) > _MARK_USED_INTERVAL]:
            with suppress(Unavailable):  # a full disk must not lock out those who would free it
                self._store.tokens.mark_used(ids, now)
        return found, self._store.queue_file.current()

    def _permissions_of(
        self, token: Token, config: QueueConfig, before: Principal | None
    ) -> Permissions | None:
        if token.parent and not is_stored(token.parent):
            return self._operator.permissions if token.parent == self._operator.id else None
        if self.private:  # it would run their commands under its owner's account
            return None
        submitter = Submitter(token.user, token.groups)
        if before and before.config is config and before.permissions.submitter == submitter:
            return before.permissions
        return Permissions(submitter, config)

    def _derive(self, purpose: str) -> str:
        return hmac.digest(self._token, purpose.encode(), "sha256").hex()[:8]
