"""The sign-in routes, which need no token.

A sign-in keeps its state in the browser or the store, so each step may reach another replica.
"""

from __future__ import annotations

import hmac
import secrets
import time
from asyncio import to_thread
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from muster.api.auth import audit_middleware, login_pages
from muster.api.auth.services import AuthDep, AuthServices
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.api.routes.access import ONE_TIME_LIFETIME, with_secret
from muster.model.auth.identity import CHALLENGE, NewToken, SignInOptions, TokenKind, challenge_of
from muster.model.base import Spec, Text
from muster.model.errors import Forbidden, MusterError, Unauthorized, quoted
from muster.model.job.links import UrlPath
from muster.model.state.job import Submitter
from muster.model.views.errors import ErrorReply
from muster.store.auth.audit import AuditRecord
from muster.store.auth.tokens import Token, is_stored

_SIGN_IN_TIMEOUT = 900
_HEADER_HALF_LENGTH = 32  # how much of a session's secret goes in the header


class _PageRoute(StrictRoute):
    """People read these routes' errors in a browser."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(request)
            except MusterError as error:
                return login_pages.problem(str(error), ErrorReply.of(error).status)

        return handle


router = APIRouter(prefix="/auth", route_class=StrictRoute, include_in_schema=False)
_pages = APIRouter(route_class=_PageRoute)


class CodeRequest(Spec):
    code: Text = Field(max_length=200)
    verifier: Text = Field(max_length=200)


@router.get("/options")
async def get_sign_in_options(auth: AuthDep) -> SignInOptions:
    oidc = auth.oidc
    return SignInOptions(login_url=f"{oidc.public_url}/auth/login" if oidc else None)


@router.post("/token")
async def exchange_code(request: CodeRequest, context: ContextDep, auth: AuthDep) -> NewToken:
    """The last step of `muster login`."""
    secret = request.code + challenge_of(request.verifier)
    code = await _redeem(context, secret, TokenKind.CODE)
    if code is None:
        raise Unauthorized("the code is wrong, used or too old; run `muster login` again")
    lifetime = auth.settings.session_lifetime
    issued = await auth.authenticator.issue(
        TokenKind.LOGIN, _submitter(code), lifetime, federated=True
    )
    return with_secret(*issued)


@_pages.get("/login")
async def begin_sign_in(
    request: Request,
    auth: AuthDep,
    next: UrlPath = "/",
    challenge: Annotated[str | None, Query(pattern=CHALLENGE)] = None,
    port: Annotated[int | None, Query(ge=1024, le=65535)] = None,
) -> Response:
    """`muster login` gives a `challenge`, and the `port` on which it waits for the code, if any."""
    state, nonce, verifier = (secrets.token_hex(32) for _ in range(3))
    url = await auth.call_provider(lambda oidc: oidc.authorization_url(state, nonce, verifier))
    flow = {"state": state, "nonce": nonce, "verifier": verifier, "next": next}
    flow |= {"challenge": challenge or "", "port": str(port or "")}
    response, secure = RedirectResponse(url, 303), _is_secure(request, auth)
    name = _flow_cookie(request, auth)
    response.set_cookie(name, urlencode(flow), _SIGN_IN_TIMEOUT, secure=secure, httponly=True)
    return response


@_pages.get("/callback")
async def finish_sign_in(
    request: Request,
    context: ContextDep,
    auth: AuthDep,
    state: str = "",
    code: str = "",
    error: str = "",
) -> Response:
    flow = _FlowState.of(request.cookies.get(_flow_cookie(request, auth), ""))
    if not hmac.compare_digest(flow.state.encode(), state.encode(errors="replace")):
        raise Unauthorized("this is not the sign-in that this browser began last; start again")
    if error or not code:
        raise Unauthorized(f"the identity provider refused: {quoted(error)}")
    submitter = await auth.call_provider(
        lambda oidc: oidc.identify(code, flow.nonce, flow.verifier)
    )
    if problem := auth.authenticator.check_user_name(submitter.user):
        await _record(request, auth, submitter, "identity provider", 403)
        raise Forbidden(problem)
    await to_thread(context.store.tokens.set_groups, submitter.user, submitter.groups)
    auth.authenticator.clear_cache()
    await _record(request, auth, submitter, "identity provider", 200)
    if flow.challenge:
        response = await _give_code(auth, submitter, flow)
    else:
        response = await _open_session(request, auth, submitter, flow.next)
    response.delete_cookie(_flow_cookie(request, auth), secure=_is_secure(request, auth))
    return response


@_pages.get("/enter")
async def exchange_ticket(
    request: Request, context: ContextDep, auth: AuthDep, ticket: str = ""
) -> Response:
    found = await _redeem(context, ticket, TokenKind.TICKET)
    if found is None:
        raise Unauthorized("this link is used or too old; `muster open` makes a new one")
    await _record(request, auth, _submitter(found), "one-time link", 200)
    return await _open_session(request, auth, _submitter(found), found.name, found)


router.include_router(_pages)


class _FlowState(Spec):
    """Kept in a cookie while the browser is at the identity provider."""

    state: Text = Field(min_length=1)
    nonce: Text
    verifier: Text
    next: UrlPath
    challenge: Text = ""
    port: int | None = None

    @classmethod
    def of(cls, cookie: str) -> _FlowState:
        try:
            return cls.model_validate(dict(parse_qsl(cookie)))
        except ValueError:
            raise Unauthorized("this browser began no sign-in lately; start again") from None


async def _redeem(context: ContextDep, secret: str, kind: TokenKind) -> Token | None:
    """It reads first, so that wrong guesses take no write lock."""
    tokens, now = context.store.tokens, time.time()
    return await to_thread(lambda: tokens.find(secret, now) and tokens.redeem(secret, kind, now))


async def _give_code(auth: AuthServices, submitter: Submitter, flow: _FlowState) -> Response:
    _, code = await auth.authenticator.issue(
        TokenKind.CODE, submitter, ONE_TIME_LIFETIME, bound_to=flow.challenge
    )
    if flow.port:
        return RedirectResponse(f"http://127.0.0.1:{flow.port}/?code={code}", 303)
    return login_pages.code_to_paste(submitter.user, code)


async def _open_session(
    request: Request,
    auth: AuthServices,
    submitter: Submitter,
    next_path: str,
    ticket: Token | None = None,
) -> Response:
    """A session opened with a ticket is revoked with the token that made the ticket."""
    lifetime, parent = auth.settings.session_lifetime, ticket.parent if ticket else None
    federated = ticket is None or (ticket.federated and is_stored(parent))
    _, secret = await auth.authenticator.issue(
        TokenKind.SESSION, submitter, lifetime, parent=parent, federated=federated
    )
    response = login_pages.store_session(secret[-_HEADER_HALF_LENGTH:], next_path)
    response.set_cookie(
        auth.authenticator.cookie,
        secret[:-_HEADER_HALF_LENGTH],
        int(lifetime),
        secure=_is_secure(request, auth),
        httponly=True,
        samesite="strict",
    )
    return response


async def _record(
    request: Request, auth: AuthServices, submitter: Submitter, method: str, status: int
) -> None:
    address, user = audit_middleware.client_address(request.scope), submitter.user[:200]
    entry = AuditRecord(time.time(), user, "", address, "sign_in", "", f"by {method}", status)
    await auth.recorder.record(entry)


def _submitter(token: Token) -> Submitter:
    return Submitter(token.user, token.groups)


def _is_secure(request: Request, auth: AuthServices) -> bool:
    """TLS may end at a proxy in front."""
    public = auth.oidc.public_url if auth.oidc else ""
    through_proxy = public.startswith(f"https://{request.headers.get('host')}")
    return request.scope["scheme"] == "https" or through_proxy


def _flow_cookie(request: Request, auth: AuthServices) -> str:
    """The `__Host-` prefix stops a sibling subdomain from setting this cookie."""
    return f"{'__Host-' * _is_secure(request, auth)}{auth.authenticator.cookie}-sign-in"
