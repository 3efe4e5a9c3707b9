"""The routes that suspend, resume, scale, update and extend jobs."""

from __future__ import annotations

from functools import partial

from fastapi import APIRouter

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import ManagedJob, ResumableJob, SignedIn
from muster.api.auth.middleware import Caller
from muster.api.context import ContextDep
from muster.api.jobs import status
from muster.api.requests import ExtendRequest, ScaleRequest, StrictRoute, UpdateRequest
from muster.control.admission import job_update, scale
from muster.control.admission.job_update import JobUpdate
from muster.engine import Engine
from muster.model.errors import InvalidInput
from muster.model.job.resolve import resolve_part
from muster.model.job.resolved import ResolvedReplicas
from muster.model.state.maintenance import Extension
from muster.model.views.jobs import JobStatus

router = APIRouter(prefix="/jobs/{job}", tags=["jobs"], route_class=StrictRoute)


@router.post("/suspend")
async def suspend_job(job: ManagedJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Stop a job's tasks gracefully, and hold it out of the queue. This uses no retry."""
    reason = f"suspended by {caller.user}"
    find = partial(scale.changeable_job, job_id=job.id, parents_too=True)
    await context.change(lambda engine, now: engine.suspend(find(engine), reason, now))
    return await status.status(context, job.id, caller)


@router.post("/resume")
async def resume_job(job: ResumableJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Queue a suspended job again."""
    reason = f"resumed by {caller.user}"
    find = partial(scale.changeable_job, job_id=job.id, parents_too=True)
    await context.change(lambda engine, now: engine.resume(find(engine), reason, now))
    return await status.status(context, job.id, caller)


@router.post("/scale")
async def scale_job(
    job: ResumableJob, request: ScaleRequest, context: ContextDep, caller: Caller
) -> JobStatus:
    """Change how many tasks a role has, or several roles."""
    given = {request.role: request.replicas} if request.replicas else {**request.roles}
    changes = (f"{role or 'replicas'} to {size.model_dump()}" for role, size in given.items())
    audit_middleware.annotate(detail=", ".join(changes))
    sizes = {role: resolve_part(size, ResolvedReplicas) for role, size in given.items()}

    def resize(engine: Engine, now: float) -> None:
        scale.scale(engine, context.backends, scale.changeable_job(engine, job.id), sizes, now)

    await context.change(resize)
    return await status.status(context, job.id, caller)


@router.post("/update")
async def update_job(
    job: ResumableJob, request: UpdateRequest, context: ContextDep, permissions: SignedIn
) -> JobStatus:
    """Change a job's timeout, priority or queue. Its tasks run on.

    For an array, a workflow or a schedule, this changes the unfinished members and those to come.
    """
    if not (fields := request.given):
        raise InvalidInput.at((), "give a `timeout`, a `priority` or a `queue`")
    audit_middleware.annotate(detail=", ".join(f"{k} to {v}" for k, v in fields.items()))
    update = JobUpdate(job.id, fields, permissions)
    await context.change(lambda e, now: job_update.update(e, context.backends, update, now))
    return await status.status(context, job.id, permissions.submitter)


@router.post("/extend")
async def extend_job(job: ResumableJob, request: ExtendRequest, context: ContextDep) -> Extension:
    """Ask for more time on draining nodes, up to the drain's `max_extension`."""
    find = partial(scale.changeable_job, job_id=job.id)
    return await context.change(lambda e, now: e.maintenance.extend(find(e), request.time, now))
