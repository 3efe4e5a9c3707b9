"""Requires a valid token, and applies the rate limit.

The check wraps the whole application: a new route cannot forget it, and the body of an
unauthenticated request is never read. A browser holds its token in two halves: an HttpOnly cookie,
and a header that the page adds. Browsers send cookies to every port of a host, and with cross-site
requests, so the cookie alone must grant nothing.
"""

from __future__ import annotations

import time
from base64 import b64decode
from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.api.auth.audit_middleware import client_address
from muster.api.auth.authenticator import Principal
from muster.api.auth.rate_limit import release_slot
from muster.api.auth.services import AuthServices
from muster.api.errors import error_response
from muster.model.errors import Throttled, Unauthorized, Unavailable
from muster.model.state.job import Submitter

PROBES = ("/healthz", "/readyz")  # they take no input and reveal nothing, so they need no token
METRICS = "/metrics"
_SESSION_HEADER = "Muster-Session"
_LOGIN_PREFIX = "/auth/"
_PUBLIC_PREFIXES = ("/ui/", _LOGIN_PREFIX)  # static files, and the sign-in routes
BASIC_AUTH_PATHS = ("/ga4gh/", "/skatev2/")  # their clients send a token only as a password
_RECHECK_INTERVAL = 2.0


def is_public(path: str) -> bool:
    return path in ("/", "/ui") or path.startswith(_PUBLIC_PREFIXES)


class _Revoked(Exception):
    """The token of a response in progress has been revoked, or has lost a role."""


class AuthMiddleware:
    def __init__(self, app: ASGIApp, auth: AuthServices, probed: bool) -> None:
        self._app = app
        self._authenticator = auth.authenticator
        self._limiter = auth.rate_limiter
        self._probed = probed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.startswith(_LOGIN_PREFIX):  # no user's name begins with a star
            await self._serve(f"*{client_address(scope)}", scope, receive, send)
            return
        if is_public(path) or (self._probed and path in PROBES):
            await self._app(scope, receive, send)
            return
        secret = self._secret(HTTPConnection(scope))
        try:
            principal = await self._authenticator.authenticate(secret)
        except Unavailable as error:
            # A scrape is how the operator learns that the database is down.
            if path != METRICS or (principal := self._authenticator.last_known(secret)) is None:
                await error_response(error)(scope, receive, send)
                return
        if principal is None:
            problem = "the token is not valid, or no longer" if secret else "there is no token"
            hint = "run `muster login`, set MUSTER_TOKEN, or send `Authorization: Bearer`"
            denial = Unauthorized(f"{problem}; {hint}")
            challenge = 'Basic realm="Muster"' if path.startswith(BASIC_AUTH_PATHS) else "Bearer"
            await error_response(denial, {"WWW-Authenticate": challenge})(scope, receive, send)
            return
        permissions = principal.permissions
        scope.update(principal=principal, auth=permissions, user=permissions.submitter)
        if principal.token is not None:
            send = self._while_valid(principal, secret, send)
        limit_key = None if permissions.operator else permissions.user
        try:
            await self._serve(limit_key, scope, receive, send)
        except* _Revoked:
            pass  # the connection is cut, and the client's next request is told why

    async def _serve(
        self, limit_key: str | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if limit_key is None or self._limiter is None:
            await self._app(scope, receive, send)
            return

        async def release_and_send(message: Message) -> None:
            release_slot()  # the work is done, and a stream or a slow reader may take days
            await send(message)

        try:
            async with self._limiter.slot(limit_key):
                await self._app(scope, receive, release_and_send)
        except Throttled as error:
            await error_response(error)(scope, receive, send)

    def _secret(self, connection: HTTPConnection) -> str:
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return token.strip()
        if scheme.lower() == "basic" and connection.scope["path"].startswith(BASIC_AUTH_PATHS):
            return "" if _is_from_a_page(connection) else _password(token)
        half = connection.headers.get(_SESSION_HEADER)
        return connection.cookies.get(self._authenticator.cookie, "") + half if half else ""

    def _while_valid(self, principal: Principal, secret: str, send: Send) -> Send:
        """A followed log or an `exec` may last for days, and must not outlast its permission."""
        checked_at = time.monotonic()

        async def checked_send(message: Message) -> None:
            nonlocal checked_at
            if message.get("more_body") and time.monotonic() - checked_at > _RECHECK_INTERVAL:
                checked_at = time.monotonic()
                try:
                    current = await self._authenticator.authenticate(secret)
                except Unavailable:  # nothing can be revoked while the store is down
                    current = principal
                if current is None or not current.permissions.includes(principal.permissions):
                    raise _Revoked
            await send(message)

        return checked_send


def _is_from_a_page(connection: HTTPConnection) -> bool:
    """A browser that has cached a Basic password sends it with cross-site requests too."""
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


async def _principal(request: Request) -> Principal:
    principal: Principal = request.scope["principal"]
    return principal


Caller = Annotated[Submitter, Depends(_caller)]
CurrentPrincipal = Annotated[Principal, Depends(_principal)]
