"""The routes for queues, nodes, history and the server itself."""

from __future__ import annotations

import os
import time
from asyncio import to_thread, wrap_future
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query

from muster._version import __version__
from muster.api import views
from muster.api.auth import audit_middleware
from muster.api.auth.authorization import Admin, SignedIn, Viewer
from muster.api.auth.services import AuthDep
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.cluster import POSSIBLE_LABEL
from muster.model.queue.diff import differences
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.history import History, HistoryJob
from muster.model.views.jobs import ServerInfo
from muster.model.views.scheduler import NodeStatus, QueueStatus

router = APIRouter(tags=["overview"], route_class=StrictRoute)


@dataclass(frozen=True, slots=True)
class Applied:
    warnings: list[str]


@router.get("/queues")
async def list_queues(context: ContextDep, permissions: SignedIn) -> list[QueueStatus]:
    """The caller's queues and those above them, with their use, parents first."""
    queues = await context.ask(lambda engine, now: engine.scheduler.queues(now))
    return [queue for queue in queues if permissions.sees_queue(queue.name)]


@router.get("/queues/config", response_model_exclude_defaults=True)
async def get_queue_file(context: ContextDep, _: Viewer) -> QueueConfig:
    """The queue file in force."""
    return await to_thread(context.store.queue_file.current)


@router.put("/queues/config")
async def apply_queue_file(
    config: QueueConfig, context: ContextDep, _: Admin, auth: AuthDep
) -> Applied:
    """Replace the queue tree, all or nothing. Running jobs go on."""
    before = await to_thread(context.store.queue_file.current)
    audit_middleware.annotate(detail=differences(before, config))
    warnings = await wrap_future(context.control.set_queues(config))
    auth.authenticator.clear_cache()
    return Applied(warnings)


@router.get("/nodes")
async def list_nodes(context: ContextDep, _: SignedIn) -> list[NodeStatus]:
    """Every node with its use."""
    nodes = await context.ask(lambda engine, _: engine.node_statuses())
    return [node for node in nodes if POSSIBLE_LABEL not in node.labels]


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


@router.get("/server")
async def get_server(context: ContextDep, caller: SignedIn) -> ServerInfo:
    """The server's version, and whom the token stands for."""
    started_at = views.moment(context.started_at)
    return ServerInfo(
        version=__version__,
        pid=os.getpid(),
        started_at=started_at,
        user=caller.user,
        simulated=context.simulated,
    )
