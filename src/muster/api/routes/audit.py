"""The route for reading the audit trail."""

from __future__ import annotations

from asyncio import to_thread
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query

from muster.api.auth.authorization import SignedIn
from muster.api.auth.services import AuthDep
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.api.views import moment
from muster.model.auth.identity import AuditEntry, AuditPage
from muster.model.errors import Forbidden
from muster.store.auth.audit import AuditRecord

router = APIRouter(tags=["access"], route_class=StrictRoute)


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
    """Changes and attempts at them, newest first: everyone's for an admin, or else the caller's."""
    if not permissions.is_admin:
        if user not in (None, permissions.user):
            raise Forbidden("only an admin of the whole server may see what others did")
        user = permissions.user
    await auth.recorder.flush()
    equal = {"user": user, "action": action, "target": target}
    entries, following = await to_thread(context.store.audit.page, equal, since, cursor, limit)
    return AuditPage(entries=(*map(_shown, entries),), next=str(following) if following else None)


def _shown(entry: AuditRecord) -> AuditEntry:
    outcome = "done" if entry.status < 400 else "refused" if entry.status < 500 else "failed"
    outcome = "denied" if entry.status in (401, 403) else outcome
    fields = asdict(entry)
    fields.update(at=moment(entry.at), outcome=outcome)
    return AuditEntry(**fields)
