"""The routes that suspend, resume and scale jobs, and take nodes out of service."""

from __future__ import annotations

from asyncio import wrap_future
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from fastapi import APIRouter

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import Admin, ManagedJob, SteeredJob, Viewer
from muster.api.auth.middleware import Caller
from muster.api.context import Context, ContextDep
from muster.api.jobs import status
from muster.api.requests import DrainRequest, ExtendRequest, ScaleRequest, StrictRoute
from muster.control.admission import scale as scaling
from muster.engine import Engine
from muster.model.job.resolve import resolve_part
from muster.model.job.resolved import ResolvedReplicas
from muster.model.state.job import Job
from muster.model.state.maintenance import Downtime, Extension
from muster.model.views.jobs import JobStatus

T = TypeVar("T")

router = APIRouter(route_class=StrictRoute)


@router.post("/jobs/{job}/suspend", tags=["jobs"])
async def suspend_job(job: ManagedJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Stop its tasks, with their grace period, and keep it out of the queue. It costs no retry."""
    reason = f"suspended by {caller.user}"
    job_id, _ = await _steer(
        context, job, lambda e, j, now: e.suspend(j, reason, now), parents_too=True
    )
    return await status.status(context, job_id)


@router.post("/jobs/{job}/resume", tags=["jobs"])
async def resume_job(job: SteeredJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Queue a suspended job again."""
    reason = f"resumed by {caller.user}"
    job_id, _ = await _steer(
        context, job, lambda e, j, now: e.resume(j, reason, now), parents_too=True
    )
    return await status.status(context, job_id)


@router.post("/jobs/{job}/scale", tags=["jobs"])
async def scale_job(job: SteeredJob, request: ScaleRequest, context: ContextDep) -> JobStatus:
    """Change how many tasks a role has."""

    audit_middleware.annotate(
        detail=f"{request.role or 'replicas'} to {request.replicas.model_dump()}"
    )

    replicas = resolve_part(request.replicas, ResolvedReplicas)

    def scale(engine: Engine, found: Job, now: float) -> None:
        scaling.scale(engine, context.backends, found, request.role, replicas, now)

    return await status.status(context, (await _steer(context, job, scale))[0])


@router.post("/jobs/{job}/extend", tags=["jobs"])
async def extend_job(job: SteeredJob, request: ExtendRequest, context: ContextDep) -> Extension:
    """Ask to stay on draining nodes for this long from now, within the operator's bound."""

    def extend(engine: Engine, found: Job, now: float) -> Extension:
        return engine.maintenance.extend(found, request.time, now)

    return (await _steer(context, job, extend))[1]


@router.post("/nodes/{node}/drain", tags=["cluster"])
async def drain_node(
    node: str, request: DrainRequest, context: ContextDep, caller: Admin
) -> Downtime:
    """Empty a node. Until the deadline it takes only jobs that will have ended by then."""
    reason = f"being drained by {caller.user}" + (f" ({request.reason})" if request.reason else "")

    def drain(engine: Engine, now: float) -> None:
        name = engine.maintenance.find(node)
        engine.maintenance.drain(name, reason, request.deadline, request.max_extension, now)

    await wrap_future(context.control.change(drain))
    return await node_downtime(node, context, caller)


@router.post("/nodes/{node}/resume", tags=["cluster"])
async def resume_node(node: str, context: ContextDep, _: Admin) -> None:
    """Put back a node that was drained or set aside."""

    def resume(engine: Engine, now: float) -> None:
        engine.maintenance.resume(engine.maintenance.find(node), now)

    await wrap_future(context.control.change(resume))


@router.get("/nodes/{node}/downtime", tags=["cluster"])
async def node_downtime(node: str, context: ContextDep, _: Viewer) -> Downtime:
    """May this machine go down now, and if not, when?"""
    return await context.ask(lambda e, now: e.maintenance.downtime(e.maintenance.find(node), now))


async def _steer(
    context: Context,
    job: Job,
    change: Callable[[Engine, Job, float], T],
    *,
    parents_too: bool = False,
) -> tuple[str, T]:
    job_id = job.id
    find = partial(scaling.steerable, job_id=job_id, parents_too=parents_too)
    done = context.control.change(lambda engine, now: change(engine, find(engine), now))
    return job_id, await wrap_future(done)
