"""Decides who may use a service's address."""

from __future__ import annotations

import asyncio
import hmac
from contextlib import suppress
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from aiohttp import web

from muster.model.auth.settings import LOOPBACK
from muster.model.proxy_routes import ServiceRoute
from muster.proxy.peer_account import is_account
from muster.proxy.relay import Headers
from muster.proxy.signed_tokens import SignedTokens

_HEADERS = ("Authorization", "Muster-Service-Key")  # the second, where a program uses the first


class ServiceAuth:
    def __init__(self, tokens: SignedTokens, job: str) -> None:
        self.refusal = f"send the key of `muster services {job} --key` as a bearer token"
        self._tokens, self._job, self._secret = tokens, job, tokens.secret(job)
        self._is_owner: WeakKeyDictionary[object, bool] = WeakKeyDictionary()  # by connection

    def admits(self, route: ServiceRoute, request: web.BaseRequest) -> bool:
        if route.public or any(self._is_key(route, request.headers.get(h)) for h in _HEADERS):
            return True
        # The owner's browser also does what other sites' pages tell it to.
        return _is_from_own_page(request) and self.admits_connection(route, request.transport)

    def admits_connection(
        self, route: ServiceRoute, transport: asyncio.BaseTransport | None
    ) -> bool:
        if route.public or transport is None or route.owner is None:
            return route.public
        if transport not in self._is_owner:
            peer, own = map(transport.get_extra_info, ("peername", "sockname"))
            self._is_owner[transport] = bool(peer and own) and is_account(route.owner, peer, own)
        return self._is_owner[transport]

    def prepare(self, route: ServiceRoute, headers: Headers) -> None:
        """The task gets the job's secret, as through a link, and not the key."""
        for name in _HEADERS:
            if self._is_key(route, headers.get(name)):
                del headers[name]
        if not route.public:
            headers["Muster-Link-Secret"] = self._secret

    def _is_key(self, route: ServiceRoute, given: str | None) -> bool:
        if not given or not given.isascii():
            return False
        key = self._tokens.service_key(self._job, route.revoked_at)
        return hmac.compare_digest(given.rpartition(" ")[2], key)


def _is_from_own_page(request: web.BaseRequest) -> bool:
    headers = request.headers
    if (origin := headers.get("Origin")) is None:
        embedded = headers.get("Sec-Fetch-Dest") not in (None, "document")
        return not (embedded and headers.get("Sec-Fetch-Site") == "cross-site")
    with suppress(ValueError):
        return urlsplit(origin).hostname in LOOPBACK
    return False
