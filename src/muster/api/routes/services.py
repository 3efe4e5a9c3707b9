"""The routes for services."""

from __future__ import annotations

import time
from asyncio import to_thread, wrap_future
from typing import Annotated

from fastapi import APIRouter, Query

from muster.api import views
from muster.api.auth.authorization import OwnJob, SignedIn, ViewedJob
from muster.api.auth.middleware import Caller
from muster.api.context import Context, ContextDep
from muster.api.jobs import preflight, submit
from muster.api.requests import JobRequest, StrictRoute
from muster.control.admission.service_update import Update, running_service
from muster.engine import Engine
from muster.frameworks import resolve_job
from muster.lifecycle.role_tasks import RoleTasks
from muster.model.errors import NotFound
from muster.model.proxy_routes import JobProxyStatus
from muster.model.state.job import Attempt, AttemptState, Job
from muster.model.views.endpoints import ServiceRole, ServiceStatus, ServiceTask

router = APIRouter(tags=["services"], route_class=StrictRoute)


@router.get("/services")
async def list_services(context: ContextDep, permissions: SignedIn) -> list[ServiceStatus]:
    """The unfinished ones, oldest first."""

    def statuses(engine: Engine, _: float) -> list[ServiceStatus]:
        return [
            _status(context, job)
            for job in engine.jobs.values()
            if job.service_state and permissions.sees(job)
        ]

    return await context.ask(statuses)


@router.get("/jobs/{job}/service")
async def get_service(
    job: ViewedJob,
    context: ContextDep,
    wait: Annotated[
        float, Query(ge=0, le=300, description="Seconds to wait for it to be `settled`.")
    ] = 0,
) -> ServiceStatus:
    """A service's addresses, revisions and tasks."""
    deadline = time.monotonic() + wait
    job_id = _service_id(job)
    with context.updates.subscribe(job_id) as subscription:
        while True:
            status = await _read(context, job_id)
            over = status.settled or status.state.finished or context.updates.closed
            if over or not await subscription.wait(deadline - time.monotonic()):
                return status


@router.put("/jobs/{job}/service")
async def update_service(
    job: OwnJob,
    request: JobRequest,
    context: ContextDep,
    caller: Caller,
    restart: Annotated[
        bool, Query(description="Replace the tasks even if nothing differs.")
    ] = False,
    idempotency_key: submit.IdempotencyKey = None,
) -> ServiceStatus:
    """Begin a rolling update to this job. Of `shell`, only `code` is used."""
    job_id = _service_id(job)
    spec = resolve_job(request.job)
    await preflight.check_update(context, job, spec, idempotency_key)
    code = request.shell.code if request.shell else None
    update = Update(job_id, spec, caller.user, code, restart, idempotency_key)
    await wrap_future(context.control.update_service(update))
    return await _read(context, job_id)


@router.post("/jobs/{job}/service/rollback")
async def roll_back_service(
    job: OwnJob,
    context: ContextDep,
    caller: Caller,
    to: Annotated[int, Query(ge=1, description="One of its `earlier_revisions`.")],
) -> ServiceStatus:
    """Begin a rolling update back to a revision that was healthy."""
    job_id = _service_id(job)

    def roll_back(engine: Engine, now: float) -> None:
        found, _ = running_service(engine, job_id)
        engine.services.roll_back(found, to, f"{caller.user} asked for it", now)

    await context.change(roll_back)
    return await _read(context, job_id)


def _service_id(found: Job) -> str:
    if not found.spec.is_service:
        raise NotFound(
            f"{found.spec.name} ({found.id}) is no service; `muster services` lists them"
        )
    return found.id


async def _read(context: Context, job_id: str) -> ServiceStatus:
    def live(engine: Engine, _: float) -> ServiceStatus | None:
        return _status(context, engine.jobs[job_id]) if job_id in engine.jobs else None

    return await context.ask(live) or _status(context, await to_thread(context.store.find, job_id))


def _status(context: Context, job: Job) -> ServiceStatus:
    assert job.service_state is not None
    crews = [RoleTasks(job, job.service_state, role) for role in job.spec.roles]
    roles = tuple(_role(context, job, crew) for crew in crews)
    reachable = all(role.address for role, crew in zip(roles, crews, strict=True) if crew.port)
    return ServiceStatus(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        reason="; ".join([views.summary(job).reason, *(r.problem for r in roles if r.problem)]),
        revision=job.revision,
        earlier_revisions=tuple(r for r in job.service_state.proven if r != job.revision),
        settled=reachable and all(crew.settled for crew in crews),
        setback=job.service_state.setback,
        roles=roles,
    )


def _role(context: Context, job: Job, crew: RoleTasks) -> ServiceRole:
    seen = context.router.status.jobs.get(job.id, JobProxyStatus())
    door = None if job.state.finished else seen.addresses.get(crew.role)
    host, scheme = crew.service.host, crew.service.protocol
    host = f"[{host}]" if ":" in host else host
    anyone = next(iter(crew.tasks), None) if crew.port else None
    inside = context.backends.of(anyone).service_address(job, anyone) if anyone else None
    return ServiceRole(
        name=crew.role,
        address=f"{scheme}://{host}:{door.port}" if door and not door.problem else None,
        cluster_address=f"{scheme}://{inside}" if inside else None,
        problem=door.problem if door else "",
        replicas=crew.wanted,
        healthy=len(crew.healthy),
        min_available=crew.floor,
        tasks=tuple(_task(crew, attempt) for attempt in sorted(crew.tasks, key=lambda a: a.index)),
    )


def _task(crew: RoleTasks, attempt: Attempt) -> ServiceTask:
    post = crew.tasks[attempt]
    state = "healthy" if attempt in crew.healthy else "starting"
    if attempt in crew.leaving:
        state = "stopping" if attempt.state is AttemptState.STOPPING else "draining"
    return ServiceTask(
        name=attempt.task,
        attempt=attempt.number,
        revision=attempt.revision,
        node=attempt.node,
        state=state,
        reason=post.unwanted or post.problem or attempt.message,
    )
