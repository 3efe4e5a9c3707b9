"""Lets in only requests that carry a token.

The check wraps the whole application: a new route cannot forget it, and a stranger's body is never
read. A browser holds its token in two halves, one in a cookie that no script can read and one that
the page adds as a header. Browsers send cookies to every port of a host, and on other sites'
behalf, so the cookie alone must open nothing.
"""

from __future__ import annotations

import time
from base64 import b64decode
from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.api.auth.audit_middleware import address_of
from muster.api.auth.authenticator import Principal
from muster.api.auth.rate_limit import step_aside
from muster.api.auth.services import AuthServices
from muster.api.errors import error_response
from muster.model.errors import Throttled, Unauthorized, Unavailable
from muster.model.state.job import Submitter

HEALTH = "/healthz"  # for probes, which have no token. It takes nothing and tells nothing.
PROBES = (HEALTH, "/readyz")
METRICS = "/metrics"
SESSION_HEADER = "Muster-Session"
_WAYS_IN = "/auth/"
_OPEN = ("/ui/", _WAYS_IN)  # files that hold no data, and the ways to sign in
BASIC_AUTH_PATHS = ("/ga4gh/", "/skatev2/")  # their clients send a token only as a password
_CHECK_AGAIN_AFTER = 2.0


def is_public(path: str) -> bool:
    return path in ("/", "/ui") or path.startswith(_OPEN)


class _Lapsed(Exception):
    """The token of a reply in progress has been revoked, or has lost a role."""


class RequireToken:
    def __init__(self, app: ASGIApp, auth: AuthServices, probed: bool) -> None:
        self._app = app
        self._gate = auth.gate
        self._throttle = auth.throttle
        self._probed = probed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.startswith(_WAYS_IN):  # no user's name begins with a star
            await self._serve(f"*{address_of(scope)}", scope, receive, send)
            return
        if is_public(path) or (self._probed and path in PROBES):
            await self._app(scope, receive, send)
            return
        secret = self._secret(HTTPConnection(scope))
        try:
            bearer = await self._gate.admit(secret)
        except Unavailable as error:
            # A scrape is how the operator learns that the database is down.
            if path != METRICS or (bearer := self._gate.last_known(secret)) is None:
                await error_response(error)(scope, receive, send)
                return
        if bearer is None:
            problem = "the token is not valid, or no longer" if secret else "there is no token"
            hint = "run `muster login`, set MUSTER_TOKEN, or send `Authorization: Bearer`"
            refusal = Unauthorized(f"{problem}; {hint}")
            offer = 'Basic realm="Muster"' if path.startswith(BASIC_AUTH_PATHS) else "Bearer"
            await error_response(refusal, {"WWW-Authenticate": offer})(scope, receive, send)
            return
        scope.update(bearer=bearer, auth=bearer.permissions, user=bearer.permissions.person)
        if bearer.token is not None:
            send = self._while_valid(bearer, secret, send)
        sender = None if bearer.permissions.operator else bearer.permissions.user
        try:
            await self._serve(sender, scope, receive, send)
        except* _Lapsed:
            pass  # the connection is cut, and the client's next request is told why

    async def _serve(self, sender: str | None, scope: Scope, receive: Receive, send: Send) -> None:
        if sender is None or self._throttle is None:
            await self._app(scope, receive, send)
            return

        async def reply(message: Message) -> None:
            step_aside()  # the work is done, and a stream or a slow reader may take days
            await send(message)

        try:
            async with self._throttle.turn(sender):
                await self._app(scope, receive, reply)
        except Throttled as excess:
            await error_response(excess)(scope, receive, send)

    def _secret(self, connection: HTTPConnection) -> str:
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return token.strip()
        if scheme.lower() == "basic" and connection.scope["path"].startswith(BASIC_AUTH_PATHS):
            return "" if _on_a_pages_behalf(connection) else _password(token)
        half = connection.headers.get(SESSION_HEADER)
        return connection.cookies.get(self._gate.cookie, "") + half if half else ""

    def _while_valid(self, bearer: Principal, secret: str, send: Send) -> Send:
        """A followed log or an `exec` may last for days, and must not outlast its permission."""
        checked_at = time.monotonic()

        async def checking(message: Message) -> None:
            nonlocal checked_at
            if message.get("more_body") and time.monotonic() - checked_at > _CHECK_AGAIN_AFTER:
                checked_at = time.monotonic()
                try:
                    now = await self._gate.admit(secret)
                except Unavailable:  # nor can anything be revoked meanwhile
                    now = bearer
                if now is None or not now.permissions.include(bearer.permissions):
                    raise _Lapsed
            await send(message)

        return checking


def _on_a_pages_behalf(connection: HTTPConnection) -> bool:
    """A browser that was once given a password sends it for any site's page."""
    headers = connection.headers
    return "origin" in headers or headers.get("sec-fetch-site", "none") != "none"


def _password(credentials: str) -> str:
    try:
        return b64decode(credentials.strip(), validate=True).decode().partition(":")[2]
    except ValueError:
        return ""


async def _caller(request: Request) -> Submitter:
    caller: Submitter = request.user
    return caller


async def _bearer(request: Request) -> Principal:
    bearer: Principal = request.scope["bearer"]
    return bearer


Caller = Annotated[Submitter, Depends(_caller)]
Presented = Annotated[Principal, Depends(_bearer)]
