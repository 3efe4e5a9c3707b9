"""Decides who may use a link. Each link has a host name, and so an origin, of its own."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from muster.model.proxy_routes import LinkRoute
from muster.proxy.relay import Exchange, Headers, NoAnswer, refusal
from muster.proxy.signed_tokens import ENTER, SignedToken, SignedTokens
from muster.proxy.upstream import Upstream

_COOKIE = "muster-link"
_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


@dataclass(slots=True, eq=False)
class OpenLink:
    job: str
    route: LinkRoute
    credentials: Mapping[str, str]  # headers by which the task knows the proxy
    upstream: Upstream | None
    answered: bool = False
    used_at: float | None = None
    waiting: asyncio.Task[None] | None = None  # for the first answer

    def touch(self) -> None:
        self.used_at = time.time()

    async def await_answer(self, upstream: Upstream) -> None:
        """Any answer will do: it only shows that the task's server is up."""
        pause = 0.05
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with (
                    asyncio.timeout(10),
                    upstream.http.options(upstream.url("/"), allow_redirects=False),
                ):
                    self.answered = True
                    return self.touch()
            await asyncio.sleep(pause := min(pause * 1.2, 5))


class LinkAuth:
    def __init__(self, passes: SignedTokens) -> None:
        self.links: dict[str, OpenLink] = {}  # by the first part of the host name
        self._passes = passes
        self._opened_at = time.time()  # tickets from before may have been spent at another proxy
        self._spent: dict[str, float] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        label = request.host.lower().partition(".")[0]
        if (link := self.links.get(label)) is None:
            return refusal(404, "no unfinished job has a link at this address")
        if _comes_from_another_page(request):
            return refusal(403, "another site's page may not use this link")
        again = f"run `muster open {link.job} {link.route.name}`"
        admitted = any(
            self._passes.issued_at(value, SignedToken.COOKIE, label, time.time())
            for name, value in _cookies(request)
            if name == _COOKIE
        )
        if request.path == ENTER:
            if self._spend(request.query.get("ticket", ""), label) or admitted:
                return self._welcome(request, label, link)
            return refusal(401, f"this address has been used, or is too old; {again}")
        if not admitted:
            return refusal(401, f"this browser has not signed in; {again}")
        return await _pass_on(request, link)

    def _spend(self, ticket: str, label: str) -> bool:
        now = time.time()
        issued = self._passes.issued_at(ticket, SignedToken.TICKET, label, now)
        if issued is None or issued < self._opened_at or ticket in self._spent:
            return False
        self._spent = {
            t: at for t, at in self._spent.items() if now < at + SignedToken.TICKET.value
        }
        self._spent[ticket] = issued
        return True

    def _welcome(self, request: web.BaseRequest, label: str, link: OpenLink) -> web.Response:
        response = refusal(303, "signed in", Location=link.route.path)
        response.set_cookie(
            _COOKIE,
            self._passes.issue(SignedToken.COOKIE, label, time.time()),
            max_age=SignedToken.COOKIE.value,
            httponly=True,
            samesite="Lax",
            secure=request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response


async def _pass_on(request: web.BaseRequest, link: OpenLink) -> web.StreamResponse:
    problem = "its task is not running"
    if upstream := link.upstream:
        exchange = await Exchange.begin(request)
        exchange.edit_reply, exchange.on_traffic = _confine, link.touch
        exchange.headers.popall("Cookie", None)
        if theirs := [f"{name}={value}" for name, value in _cookies(request) if name != _COOKIE]:
            exchange.headers["Cookie"] = "; ".join(theirs)
        exchange.headers.update(link.credentials)
        try:
            return await exchange.relay(upstream)
        except NoAnswer as error:
            problem = upstream.outage or str(error)
    text = f"{link.job} does not answer: {problem}. See `muster status {link.job}`."
    return refusal(503, text, Refresh="2", Retry_After="2")


def _comes_from_another_page(request: web.BaseRequest) -> bool:
    """Following a hyperlink is allowed. SameSite would not tell two hosts of one domain apart."""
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
    """As they were sent: a parser would drop those that it finds odd, and requote others."""
    pairs = (part for line in request.headers.getall("Cookie", ()) for part in line.split(";"))
    split = (pair.strip().partition("=") for pair in pairs)
    return [(name, value) for name, equals, value in split if equals]


def _confine(headers: Headers) -> None:
    """A job sets cookies for its own host alone, and never the proxy's."""
    for cookie in headers.popall("Set-Cookie", ()):
        if cookie.partition("=")[0].strip() != _COOKIE:
            headers.add("Set-Cookie", _DOMAIN.sub("", cookie))
