"""The routes for tokens, and for who the caller is."""

from __future__ import annotations

import math
import time
from asyncio import to_thread
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from muster.api.auth import audit_middleware
from muster.api.auth.authenticator import Principal
from muster.api.auth.authorization import Admin, SignedIn
from muster.api.auth.middleware import CurrentPrincipal
from muster.api.auth.services import AuthDep, AuthServices
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.api.views import moment, moment_if_any
from muster.model.auth.identity import BrowserTicket, Identity, NewToken, TokenInfo, TokenKind
from muster.model.auth.settings import DAY
from muster.model.base import PositiveDuration, Spec, Text
from muster.model.errors import Conflict, Forbidden, InvalidInput, NotFound, Refused, quoted
from muster.model.job.links import UrlPath
from muster.model.job.placement import Texts
from muster.model.state.job import Submitter
from muster.model.units import format_duration
from muster.store.auth.tokens import Token

router = APIRouter(tags=["access"], route_class=StrictRoute)

ONE_TIME = 300.0  # how long a ticket or a code is good for
_USUAL_LIFETIME = 30 * DAY
_MAX_LIFETIME = 3650 * DAY


class TokenRequest(Spec):
    name: Text = Field(default="", max_length=200)
    """What it is for."""
    expires: PositiveDuration | None = None
    """How long it is good for. The default is 30d."""
    user: Text | None = None
    """Whom it stands for. Only the operator may name another than the caller."""
    groups: Texts = ()
    """That user's groups."""


class TicketRequest(Spec):
    next: UrlPath = "/"
    """Where the browser lands."""


@router.get("/whoami")
async def get_identity(permissions: SignedIn, principal: CurrentPrincipal) -> Identity:
    """Whom the token stands for, and their roles."""
    return Identity(
        user=permissions.user,
        groups=permissions.person.groups,
        role=str(permissions.top),
        roles={
            queue: str(level)
            for queue, level in permissions.grants.items()
            if level > permissions.top
        },
        operator=permissions.operator,
        private=permissions.private,
        expires_at=moment(principal.token.expires_at) if principal.token else None,
    )


@router.get("/tokens")
async def list_tokens(
    context: ContextDep,
    permissions: SignedIn,
    everyone: Annotated[bool, Query(description="All users', for an admin.")] = False,
) -> list[TokenInfo]:
    """The caller's tokens, logins and browser sessions, oldest first."""
    if everyone and not permissions.is_admin:
        raise Forbidden("only an admin of the whole server may list others' tokens")
    user = None if everyone else permissions.user
    return [*map(_info, await to_thread(context.store.tokens.listed, user, time.time()))]


@router.post("/tokens", status_code=201)
async def create_token(
    request: TokenRequest, permissions: SignedIn, principal: CurrentPrincipal, auth: AuthDep
) -> NewToken:
    """Make a token. No later request shows it again."""
    audit_middleware.annotate(detail=f"for {request.user or permissions.user}")
    if permissions.private:
        raise Conflict("a private server has one user, whose token is in MUSTER_HOME/token")
    if permissions.operator:
        token, secret = await _for_another(request, auth)
    elif request.groups or request.user not in (None, permissions.user):
        raise Forbidden("only the operator may choose a token's user or groups")
    else:
        token, secret = await _for_oneself(request, principal, auth)
    audit_middleware.annotate(
        token.id, f"for {token.user}, in groups: {', '.join(token.groups) or 'none'}"
    )
    return shown_once(token, secret)


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(
    token_id: str, context: ContextDep, permissions: SignedIn, auth: AuthDep
) -> None:
    """End one of the caller's tokens or, for an admin, anyone's, and those made with it."""
    user = None if permissions.is_admin else permissions.user
    if not await to_thread(context.store.tokens.revoke, token_id=token_id, user=user):
        raise NotFound(f"you have no token with the id {quoted(token_id)}; see `muster tokens`")
    auth.authenticator.clear_cache()


@router.delete("/tokens")
async def revoke_tokens_of_user(
    user: Annotated[str, Query(min_length=1)], context: ContextDep, _: Admin, auth: AuthDep
) -> int:
    """End all of a user's tokens, logins and sessions. Returns how many there were."""
    audit_middleware.annotate(user)
    revoked = await to_thread(context.store.tokens.revoke, user=user)
    auth.authenticator.clear_cache()
    return revoked


@router.delete("/session", status_code=204)
async def sign_out(
    context: ContextDep, _: SignedIn, principal: CurrentPrincipal, auth: AuthDep, response: Response
) -> None:
    """End this login or browser session. Any other kind of token stays good."""
    response.delete_cookie(auth.authenticator.cookie)
    if principal.token and principal.token.kind is not TokenKind.TOKEN:
        await to_thread(context.store.tokens.revoke, token_id=principal.id)
        auth.authenticator.clear_cache()


@router.post("/tickets", status_code=201)
async def create_ticket(
    request: TicketRequest, permissions: SignedIn, principal: CurrentPrincipal, auth: AuthDep
) -> BrowserTicket:
    """A path that signs one browser in as the caller. It works once, within five minutes."""
    token = principal.token
    ticket, secret = await auth.authenticator.issue(
        TokenKind.TICKET,
        permissions.person,
        ONE_TIME,
        name=request.next,
        parent=token.parent if token and permissions.operator else principal.id,
        federated=bool(token and token.federated),
    )
    return BrowserTicket(path=f"/auth/enter?ticket={secret}", expires_at=moment(ticket.expires_at))


def shown_once(token: Token, secret: str) -> NewToken:
    return NewToken(**asdict(_info(token)), token=secret)


async def _for_another(request: TokenRequest, auth: AuthServices) -> tuple[Token, str]:
    if request.user is None:
        raise InvalidInput.at(("user",), "say whom the token is for")
    if objection := auth.authenticator.check_user_name(request.user):
        raise InvalidInput.at(("user",), objection)
    person, lifetime = Submitter(request.user, request.groups), _lifetime(request, math.inf)
    return await auth.authenticator.issue(TokenKind.TOKEN, person, lifetime, name=request.name)


async def _for_oneself(
    request: TokenRequest, principal: Principal, auth: AuthServices
) -> tuple[Token, str]:
    """It ends with the one that it is made with, unless that is a sign-in at the provider."""
    held, longest = principal.token, auth.settings.token_lifetime
    assert held is not None
    vouched_for = held.kind is not TokenKind.TOKEN and held.parent is None
    return await auth.authenticator.issue(
        TokenKind.TOKEN,
        principal.permissions.person,
        _lifetime(request, longest),
        name=request.name,
        parent=None if vouched_for else held.id,
        federated=held.federated,
    )


def _lifetime(request: TokenRequest, longest: float) -> float:
    longest = min(longest, _MAX_LIFETIME)
    if request.expires and request.expires > longest:
        raise Refused.at(("expires",), f"may be at most {format_duration(longest)}")
    return request.expires or min(_USUAL_LIFETIME, longest)


def _info(token: Token) -> TokenInfo:
    return TokenInfo(
        id=token.id,
        kind=token.kind,
        name=token.name,
        user=token.user,
        groups=token.groups,
        created_at=moment(token.created_at),
        expires_at=moment(token.expires_at),
        used_at=moment_if_any(token.used_at),
    )
