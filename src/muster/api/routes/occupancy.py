"""The routes for who has what now: a map of the nodes, one node, and a queue's users."""

from __future__ import annotations

import gzip
from asyncio import to_thread
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Query, Response

from muster.accounting import racks
from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.jobs import status as reading
from muster.api.requests import StrictRoute
from muster.engine import Engine
from muster.model.cluster import POSSIBLE_LABEL
from muster.model.errors import NotFound, quoted
from muster.model.state.job import Job
from muster.model.views.occupancy import NodeDetail, NodeMap, Occupancy
from muster.model.views.scheduler import NodeStatus
from muster.model.views.usage import UserShare

router = APIRouter(tags=["overview"], route_class=StrictRoute)

_MAX_JOBS = 200  # on one node


@router.get("/node-map", response_model=NodeMap)
async def map_nodes(
    context: ContextDep,
    _: SignedIn,
    by: Annotated[str | None, Query(description="A label. Default: the rack's.")] = None,
    accept_encoding: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """The state of every node and GPU, in a few bytes each."""

    def look(engine: Engine, _: float) -> tuple[list[Occupancy], dict[str, str]]:
        orders = engine.maintenance.orders
        return engine.scheduler.occupancy(), {name: each.state for name, each in orders.items()}

    found, ordered = await context.ask(look)

    def answer() -> Response:
        real = [each for each in found if POSSIBLE_LABEL not in each.node.labels]
        body = msgspec.json.encode(racks.node_map(real, ordered, by))
        if "gzip" not in accept_encoding:
            return Response(body, media_type="application/json")
        headers = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        return Response(gzip.compress(body, 1), headers=headers, media_type="application/json")

    return await to_thread(answer)


@router.get("/nodes/{node}")
async def get_node(node: str, context: ContextDep, permissions: SignedIn) -> NodeDetail:
    """A node, with the jobs that are on it and those that it holds room for."""

    def look(engine: Engine, _: float) -> tuple[NodeStatus, str, list[Job], list[Job]]:
        name = engine.maintenance.find(node)
        if name not in engine.nodes:
            raise NotFound(f"node {quoted(name)} is gone, though it is still to be drained")
        status, occupancy, job_ids = engine.scheduler.inspect(name)
        if order := engine.maintenance.orders.get(name):
            state = racks.state_of(occupancy.node, {name: order.state})
            status = status.model_copy(update={"state": state, "reason": order.reason})
        jobs, awaited = (
            [job for job in map(engine.jobs.get, ids) if job and permissions.sees(job)][:_MAX_JOBS]
            for ids in (job_ids, status.held_for)
        )
        seen = status.model_copy(update={"held_for": tuple(job.id for job in awaited)})
        return seen, occupancy.gpus, jobs, awaited

    status, gpus, jobs, awaited = await context.ask(look)
    return NodeDetail(
        node=status,
        gpus=gpus,
        jobs=await reading.summaries(context, jobs),
        held_for=await reading.summaries(context, awaited),
    )


@router.get("/queues/users")
async def list_user_shares(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[str, Query(description="Includes the queues below it. Default: all.")] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[UserShare]:
    """What each user holds and waits for now, in jobs that the caller may see. Most first."""
    shares = await context.ask(lambda e, _: e.scheduler.user_shares(queue, permissions.scope))
    return shares[:limit]
