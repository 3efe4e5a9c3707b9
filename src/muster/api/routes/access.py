"""The routes for the caller's identity, tokens and the audit log."""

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
from muster.api.views import optional_timestamp, timestamp
from muster.model.auth.identity import (
    AuditEntry,
    AuditPage,
    BrowserTicket,
    Identity,
    NewToken,
    TokenInfo,
    TokenKind,
)
from muster.model.auth.settings import DAY
from muster.model.base import PositiveDuration, Spec, Text
from muster.model.errors import Conflict, Forbidden, InvalidInput, NotFound, Refused, quoted
from muster.model.job.links import UrlPath
from muster.model.job.placement import Texts
from muster.model.state.job import Submitter
from muster.model.units import format_duration
from muster.store.auth.audit import AuditRecord
from muster.store.auth.tokens import Token

router = APIRouter(tags=["access"], route_class=StrictRoute)

ONE_TIME_LIFETIME = 300.0  # of a ticket or a login code
_DEFAULT_LIFETIME = 30 * DAY
_MAX_LIFETIME = 3650 * DAY


class TokenRequest(Spec):
    name: Text = Field(default="", max_length=200)
    """What it is for."""
    expires: PositiveDuration | None = None
    """Its lifetime. The default is 30d."""
    user: Text | None = None
    """The user that it authenticates. Only the operator may name someone else."""
    groups: Texts = ()
    """That user's groups."""


class TicketRequest(Spec):
    next: UrlPath = "/"
    """The path to open after signing in."""


@router.get("/whoami")
async def get_identity(permissions: SignedIn, principal: CurrentPrincipal) -> Identity:
    """The caller's user name, groups and roles."""
    grants = permissions.grants.items()
    return Identity(
        user=permissions.user,
        groups=permissions.submitter.groups,
        role=str(permissions.top),
        roles={queue: str(level) for queue, level in grants if level > permissions.top},
        operator=permissions.operator,
        private=permissions.private,
        expires_at=timestamp(principal.token.expires_at) if principal.token else None,
    )


@router.get("/tokens")
async def list_tokens(
    context: ContextDep,
    permissions: SignedIn,
    everyone: Annotated[bool, Query(description="List all users' tokens (admins only).")] = False,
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
    """Create a token. Its value is shown only in this reply."""
    audit_middleware.annotate(detail=f"for {request.user or permissions.user}")
    if permissions.private:
        raise Conflict("a private server has one user, whose token is in MUSTER_HOME/token")
    if permissions.operator:
        token, secret = await _for_another(request, auth)
    elif request.groups or request.user not in (None, permissions.user):
        raise Forbidden("only the operator may choose a token's user or groups")
    else:
        token, secret = await _for_oneself(request, principal, auth)
    groups = ", ".join(token.groups) or "none"
    audit_middleware.annotate(token.id, f"for {token.user}, in groups: {groups}")
    return with_secret(token, secret)


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(
    token_id: str, context: ContextDep, permissions: SignedIn, auth: AuthDep
) -> None:
    """Revoke a token and those created with it. Only an admin may revoke another user's."""
    user = None if permissions.is_admin else permissions.user
    if not await to_thread(context.store.tokens.revoke, token_id=token_id, user=user):
        raise NotFound(f"you have no token with the id {quoted(token_id)}; see `muster tokens`")
    auth.authenticator.clear_cache()


@router.delete("/tokens")
async def revoke_tokens_of_user(
    user: Annotated[str, Query(min_length=1)], context: ContextDep, admin: Admin, auth: AuthDep
) -> int:
    """Revoke all of a user's tokens, logins and sessions. Returns how many there were.

    It also pauses their schedules, signs them out of links, and changes their services' keys.
    """
    audit_middleware.annotate(user)
    context.require_leader()
    revoked = await to_thread(context.store.tokens.revoke, user=user)
    auth.authenticator.clear_cache()
    reason = f"{admin.user} revoked the access of {user}"
    await context.change(lambda engine, now: engine.revoke(user, reason, now))
    return revoked


@router.delete("/session", status_code=204)
async def sign_out(
    context: ContextDep, _: SignedIn, principal: CurrentPrincipal, auth: AuthDep, response: Response
) -> None:
    """End this login or browser session. Any other kind of token stays valid."""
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
        permissions.submitter,
        ONE_TIME_LIFETIME,
        name=request.next,
        parent=token.parent if token and permissions.operator else principal.id,
        federated=bool(token and token.federated),
    )
    return BrowserTicket(
        path=f"/auth/enter?ticket={secret}", expires_at=timestamp(ticket.expires_at)
    )


@router.get("/audit")
async def read_audit_trail(
    context: ContextDep,
    permissions: SignedIn,
    auth: AuthDep,
    user: str | None = None,
    action: str | None = None,
    target: Annotated[str | None, Query(description="Such as a job's id.")] = None,
    since: Annotated[float, Query(allow_inf_nan=False, description="Seconds since the epoch.")] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[int | None, Query(ge=0, lt=10**18)] = None,
) -> AuditPage:
    """The audit log, newest first. An admin sees all entries, and other users their own."""
    if not permissions.is_admin:
        if user not in (None, permissions.user):
            raise Forbidden("only an admin of the whole server may see what others did")
        user = permissions.user
    await auth.recorder.flush()
    equal = {"user": user, "action": action, "target": target}
    entries, after = await to_thread(context.store.audit.page, equal, since, cursor, limit)
    return AuditPage(entries=(*map(_audit_entry, entries),), next=str(after) if after else None)


def with_secret(token: Token, secret: str) -> NewToken:
    return NewToken(**asdict(_info(token)), token=secret)


async def _for_another(request: TokenRequest, auth: AuthServices) -> tuple[Token, str]:
    if request.user is None:
        raise InvalidInput.at(("user",), "say whom the token is for")
    if problem := auth.authenticator.check_user_name(request.user):
        raise InvalidInput.at(("user",), problem)
    submitter, lifetime = Submitter(request.user, request.groups), _lifetime(request, math.inf)
    return await auth.authenticator.issue(TokenKind.TOKEN, submitter, lifetime, name=request.name)


async def _for_oneself(
    request: TokenRequest, principal: Principal, auth: AuthServices
) -> tuple[Token, str]:
    """The new token ends with the caller's, unless that came from an OIDC sign-in."""
    current, maximum = principal.token, auth.settings.token_lifetime
    assert current is not None
    from_sign_in = current.kind is not TokenKind.TOKEN and current.parent is None
    return await auth.authenticator.issue(
        TokenKind.TOKEN,
        principal.permissions.submitter,
        _lifetime(request, maximum),
        name=request.name,
        parent=None if from_sign_in else current.id,
        federated=current.federated,
    )


def _lifetime(request: TokenRequest, maximum: float) -> float:
    maximum = min(maximum, _MAX_LIFETIME)
    if request.expires and request.expires > maximum:
        raise Refused.at(("expires",), f"may be at most {format_duration(maximum)}")
    return request.expires or min(_DEFAULT_LIFETIME, maximum)


def _info(token: Token) -> TokenInfo:
    return TokenInfo(
        id=token.id,
        kind=token.kind,
        name=token.name,
        user=token.user,
        groups=token.groups,
        created_at=timestamp(token.created_at),
        expires_at=timestamp(token.expires_at),
        used_at=optional_timestamp(token.used_at),
    )


def _audit_entry(entry: AuditRecord) -> AuditEntry:
    outcome = "done" if entry.status < 400 else "refused" if entry.status < 500 else "failed"
    outcome = "denied" if entry.status in (401, 403) else outcome
    fields = asdict(entry)
    fields.update(at=timestamp(entry.at), outcome=outcome)
    return AuditEntry(**fields)
