"""The routes for the server itself: its probes, version, replicas and history."""

from __future__ import annotations

import os
import time
from asyncio import to_thread, wrap_future
from typing import Annotated

from fastapi import APIRouter, Query

from muster._version import __version__
from muster.api import views
from muster.api.auth.authorization import SignedIn, Viewer
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.errors import Busy
from muster.model.ha import ReplicaStatus
from muster.model.simulation.history import History, HistoryJob
from muster.model.views.jobs import ServerInfo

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
    if context.election_state() is None:
        return []
    from muster.store.db import lease  # slow to import

    return await to_thread(lease.present, context.store.transactions)


@router.get("/server")
async def get_server(context: ContextDep, caller: SignedIn) -> ServerInfo:
    """The server's version, and the caller's user name."""
    return ServerInfo(
        version=__version__,
        pid=os.getpid(),
        started_at=views.timestamp(context.started_at),
        user=caller.user,
        simulated=context.simulated,
    )


@router.get("/history", response_model_exclude_defaults=True)
async def get_history(
    context: ContextDep,
    _: Viewer,
    since: Annotated[float, Query(allow_inf_nan=False, description="Seconds since the epoch.")] = 0,
) -> History:
    """The nodes, the queues and the jobs submitted since a time, for the simulator to replay."""
    nodes, queues = await context.ask(lambda engine, _: ((*engine.nodes.values(),), engine.queues))
    submitted, now = await to_thread(context.store.submitted_since, since), time.time()
    jobs = tuple(HistoryJob.of(job, now, after) for job, after in submitted)
    return History(taken_at=now, nodes=nodes, queues=queues, jobs=jobs)
