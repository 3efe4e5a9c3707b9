"""The routes for probes, and the list of replicas."""

from __future__ import annotations

from asyncio import to_thread, wrap_future

from fastapi import APIRouter

from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.errors import Busy
from muster.model.ha import ReplicaStatus

probes = APIRouter(include_in_schema=False)
router = APIRouter(tags=["overview"], route_class=StrictRoute)


@probes.get("/healthz", status_code=204)
async def check_health(context: ContextDep) -> None:
    """Fails only where a restart would help: not for a database's or a cluster's outage."""
    if context.leads:
        await wrap_future(context.control.ping())


@probes.get("/readyz", status_code=204)
async def check_readiness(context: ContextDep) -> None:
    """Whether to send this server requests. It names no cause, since anyone may ask."""
    if not context.ready:
        raise Busy("this server is not ready; its log says why")


@router.get("/replicas")
async def list_replicas(context: ContextDep, _: SignedIn) -> list[ReplicaStatus]:
    """The servers that share this one's database. A server on SQLite has none."""
    if context.standing() is None:
        return []
    from muster.store.db import lease  # slow to import

    return await to_thread(lease.present, context.store.transactions)
