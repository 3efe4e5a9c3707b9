"""Authenticates requests to links. Each link has a host name, and so an origin, of its own."""

from __future__ import annotations

import re
import time
from urllib.parse import urlsplit

from aiohttp import web

from muster.proxy.frontend import Exchange, text_response
from muster.proxy.link import ActiveLink
from muster.proxy.relay import Headers, UpstreamError
from muster.proxy.signed_tokens import SIGN_IN_PATH, LinkTokenKind, SignedTokens

_COOKIE = "muster-link"
_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


class LinkAuth:
    def __init__(self, tokens: SignedTokens) -> None:
        self.links: dict[str, ActiveLink] = {}  # by the host name's first label
        self._tokens = tokens
        self._started_at = time.time()  # an earlier proxy may have redeemed older tickets
        self._redeemed: dict[str, float] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        label = request.host.lower().partition(".")[0]
        if (link := self.links.get(label)) is None:
            return text_response(404, "no unfinished job has a link at this address")
        if _is_cross_origin(request):
            return text_response(403, "another site's page may not use this link")
        hint = f"run `muster open {link.job} {link.route.name}`"
        since = link.route.revoked_at or 0
        signed_in = any(
            (self._tokens.issued_at(value, LinkTokenKind.COOKIE, label, time.time()) or 0) > since
            for name, value in _cookies(request)
            if name == _COOKIE
        )
        if request.path == SIGN_IN_PATH:
            if self._redeem(request.query.get("ticket", ""), label, since) or signed_in:
                return self._sign_in(request, label, link)
            return text_response(401, f"this address has been used, or is too old; {hint}")
        if not signed_in:
            return text_response(401, f"this browser has not signed in; {hint}")
        return await _forward(request, link)

    def _redeem(self, ticket: str, label: str, since: float) -> bool:
        now = time.time()
        issued = self._tokens.issued_at(ticket, LinkTokenKind.TICKET, label, now)
        if issued is None or issued < max(self._started_at, since) or ticket in self._redeemed:
            return False
        self._redeemed = {
            t: at for t, at in self._redeemed.items() if now < at + LinkTokenKind.TICKET.value
        }
        self._redeemed[ticket] = issued
        return True

    def _sign_in(self, request: web.BaseRequest, label: str, link: ActiveLink) -> web.Response:
        response = text_response(303, "signed in", Location=link.route.path)
        response.set_cookie(
            _COOKIE,
            self._tokens.issue(LinkTokenKind.COOKIE, label, time.time()),
            max_age=LinkTokenKind.COOKIE.value,
            httponly=True,
            samesite="Lax",
            secure=request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response


async def _forward(request: web.BaseRequest, link: ActiveLink) -> web.StreamResponse:
    problem = "its task is not running"
    if upstream := link.upstream:
        exchange = await Exchange.begin(request)
        headers = exchange.outgoing.headers
        exchange.edit_response, exchange.on_traffic = _restrict_cookies, link.touch
        headers.popall("Cookie", None)
        if others := [f"{name}={value}" for name, value in _cookies(request) if name != _COOKIE]:
            headers["Cookie"] = "; ".join(others)
        headers.update(link.credentials)
        try:
            return await exchange.forward(upstream)
        except UpstreamError as error:
            problem = upstream.outage or str(error)
    text = f"{link.job} does not answer: {problem}. See `muster status {link.job}`."
    return text_response(503, text, Refresh="2", Retry_After="2")


def _is_cross_origin(request: web.BaseRequest) -> bool:
    """A navigation does not count. SameSite would not tell two hosts of one domain apart."""
    headers = request.headers
    if (origin := headers.get("Origin")) is not None:
        try:
            return urlsplit(origin).netloc.lower() != request.host.lower()
        except ValueError:
            return True
    if headers.get("Sec-Fetch-Site") in (None, "none", "same-origin"):
        return False
    return request.method != "GET" or headers.get("Sec-Fetch-Dest") != "document"


def _cookies(request: web.BaseRequest) -> list[tuple[str, str]]:
    """Verbatim: a cookie parser would drop malformed ones, and requote others."""
    pairs = (part for line in request.headers.getall("Cookie", ()) for part in line.split(";"))
    split = (pair.strip().partition("=") for pair in pairs)
    return [(name, value) for name, equals, value in split if equals]


def _restrict_cookies(headers: Headers) -> None:
    """A job sets cookies for its own host alone, and never the proxy's."""
    for cookie in headers.popall("Set-Cookie", ()):
        if cookie.partition("=")[0].strip() != _COOKIE:
            headers.add("Set-Cookie", _DOMAIN.sub("", cookie))
