"""The routes for nodes: their status, what runs on them, and draining."""

from __future__ import annotations

import gzip
from asyncio import to_thread
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Query, Response

from muster.accounting import racks
from muster.api import views
from muster.api.auth.authorization import Admin, SignedIn, Viewer
from muster.api.context import ContextDep
from muster.api.jobs import status
from muster.api.requests import DrainRequest, StrictRoute
from muster.engine import Engine
from muster.model.cluster import POSSIBLE_LABEL
from muster.model.errors import NotFound, quoted
from muster.model.resources import GPU
from muster.model.state.job import Job
from muster.model.state.maintenance import Downtime
from muster.model.units import MILLI
from muster.model.views.occupancy import IdleJob, NodeDetail, NodeMap, Occupancy
from muster.model.views.scheduler import NodeStatus

router = APIRouter(route_class=StrictRoute)

_MAX_JOBS = 200  # on one node


@router.get("/nodes", tags=["overview"])
async def list_nodes(context: ContextDep, _: SignedIn) -> list[NodeStatus]:
    """List the nodes, with their capacity and allocated resources."""
    nodes = await context.ask(lambda engine, _: engine.node_statuses())
    return [node for node in nodes if POSSIBLE_LABEL not in node.labels]


@router.get("/node-map", tags=["overview"], response_model=NodeMap)
async def map_nodes(
    context: ContextDep,
    _: SignedIn,
    by: Annotated[str | None, Query(description="Group by this label. Default: rack.")] = None,
    accept_encoding: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """The state of every node and GPU, in a few bytes each."""

    def query(engine: Engine, _: float) -> tuple[list[Occupancy], dict[str, str]]:
        drains = engine.maintenance.drain_states
        return engine.scheduler.occupancy(), {name: each.state for name, each in drains.items()}

    found, drain_states = await context.ask(query)

    def respond() -> Response:
        real = [each for each in found if POSSIBLE_LABEL not in each.node.labels]
        body = msgspec.json.encode(racks.node_map(real, drain_states, by))
        if "gzip" not in accept_encoding:
            return Response(body, media_type="application/json")
        headers = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        return Response(gzip.compress(body, 1), headers=headers, media_type="application/json")

    return await to_thread(respond)


@router.get("/idle-gpus", tags=["overview"])
async def list_idle_gpus(context: ContextDep, permissions: SignedIn) -> list[IdleJob]:
    """The 200 jobs that hold the most GPUs that were under 5% busy when last measured."""

    def query(engine: Engine, _: float) -> list[IdleJob]:
        found = []
        for job_id, nodes in engine.scheduler.idle_tasks().items():
            if (job := engine.jobs.get(job_id)) and permissions.sees(job):
                held = (job.spec.roles[role].request.get(GPU, 0) / MILLI for _, role in nodes)
                names = tuple(dict.fromkeys(node for node, _ in nodes))
                found.append(IdleJob(views.summary(job), sum(held), names))
        return sorted(found, key=lambda each: -each.gpus)[:_MAX_JOBS]

    return await context.ask(query)


@router.get("/nodes/{node}", tags=["overview"])
async def get_node(node: str, context: ContextDep, permissions: SignedIn) -> NodeDetail:
    """A node, with the jobs that run on it and those for which it reserves capacity."""

    def query(engine: Engine, _: float) -> tuple[NodeStatus, str, list[Job], list[Job]]:
        name = engine.maintenance.find(node)
        if name not in engine.nodes:
            raise NotFound(f"node {quoted(name)} is gone, though it is still to be drained")
        node_status, occupancy, job_ids = engine.scheduler.inspect(name)
        if drain := engine.maintenance.drain_states.get(name):
            state = racks.state_of(occupancy.node, {name: drain.state})
            node_status = node_status.model_copy(update={"state": state, "reason": drain.reason})
        jobs, awaited = (
            [job for job in map(engine.jobs.get, ids) if job and permissions.sees(job)][:_MAX_JOBS]
            for ids in (job_ids, node_status.held_for)
        )
        visible = node_status.model_copy(update={"held_for": tuple(job.id for job in awaited)})
        return visible, occupancy.gpus, jobs, awaited

    node_status, gpus, jobs, awaited = await context.ask(query)
    running, held_for = [await status.summaries(context, each) for each in (jobs, awaited)]
    return NodeDetail(node=node_status, gpus=gpus, jobs=running, held_for=held_for)


@router.post("/nodes/{node}/drain", tags=["cluster"])
async def drain_node(
    node: str, request: DrainRequest, context: ContextDep, caller: Admin
) -> Downtime:
    """Drain a node. Until the deadline it takes only jobs that will have ended by then."""
    reason = f"being drained by {caller.user}" + (f" ({request.reason})" if request.reason else "")

    def drain(engine: Engine, now: float) -> None:
        name = engine.maintenance.find(node)
        terms = request.deadline, request.max_extension
        engine.maintenance.drain(name, reason, *terms, now, anew=request.replace)

    await context.change(drain)
    return await node_downtime(node, context, caller)


@router.post("/nodes/{node}/resume", tags=["cluster"])
async def resume_node(node: str, context: ContextDep, _: Admin) -> None:
    """Return a drained or quarantined node to service."""
    await context.change(lambda e, now: e.maintenance.resume(e.maintenance.find(node), now))


@router.get("/nodes/{node}/downtime", tags=["cluster"])
async def node_downtime(node: str, context: ContextDep, _: Viewer) -> Downtime:
    """Whether a node can be shut down now and, if not, when."""
    return await context.ask(lambda e, now: e.maintenance.downtime(e.maintenance.find(node), now))
