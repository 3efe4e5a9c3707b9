"""The routes for services."""

from __future__ import annotations

import time
from asyncio import to_thread, wrap_future
from typing import Annotated

from fastapi import APIRouter, Query

from muster.api import views
from muster.api.auth.authorization import OwnJob, SignedIn, ViewedJob
from muster.api.context import Context, ContextDep
from muster.api.jobs import preflight, submit
from muster.api.requests import JobRequest, StrictRoute
from muster.control.admission.service_update import Update, running_service
from muster.engine import Engine
from muster.frameworks import resolve_job
from muster.lifecycle.role_tasks import RoleTasks
from muster.model.errors import NotFound
from muster.model.job.redaction import restored
from muster.model.proxy_routes import JobProxyStatus
from muster.model.state.job import Attempt, AttemptState, Job
from muster.model.views.endpoints import ServiceRole, ServiceStatus, ServiceTask

router = APIRouter(tags=["services"], route_class=StrictRoute)


@router.get("/services")
async def list_services(context: ContextDep, permissions: SignedIn) -> list[ServiceStatus]:
    """List the unfinished services, oldest first."""

    def statuses(engine: Engine, _: float) -> list[ServiceStatus]:
        services = (job for job in engine.jobs.values() if job.service_state)
        return [_status(context, job) for job in services if permissions.sees(job)]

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
    with context.subscriptions.subscribe(job_id) as subscription:
        while True:
            status = await _read(context, job_id)
            done = status.settled or status.state.finished or context.subscriptions.closed
            if done or not await subscription.wait(deadline - time.monotonic()):
                return status


@router.get("/jobs/{job}/service/key")
async def get_service_key(job: OwnJob, context: ContextDep) -> str:
    """The bearer token for a service's address."""
    if job.state.finished:
        raise NotFound(f"{job.spec.name} ({job.id}) has ended")
    return context.proxy.tokens.service_key(_service_id(job), job.revoked_at)


@router.put("/jobs/{job}/service")
async def update_service(
    job: OwnJob,
    request: JobRequest,
    context: ContextDep,
    permissions: SignedIn,
    restart: Annotated[
        bool, Query(description="Replace the tasks even if nothing differs.")
    ] = False,
    idempotency_key: submit.IdempotencyKey = None,
) -> ServiceStatus:
    """Begin a rolling update to the given job spec. Of `shell`, only `code` is used."""
    job_id = _service_id(job)
    spec = restored(resolve_job(request.job), job.spec)
    spec = permissions.authorize(spec.replace(queue=spec.queue or job.spec.queue), job.spec)
    await preflight.check_update(context, job, spec, idempotency_key)
    code = request.shell.code if request.shell else None
    update = Update(job_id, spec, permissions.user, code, restart, idempotency_key)
    await wrap_future(context.control.update_service(update))
    return await _read(context, job_id)


@router.post("/jobs/{job}/service/rollback")
async def roll_back_service(
    job: OwnJob,
    context: ContextDep,
    permissions: SignedIn,
    to: Annotated[int, Query(ge=1, description="One of its `earlier_revisions`.")],
) -> ServiceStatus:
    """Begin a rolling update back to a revision that was healthy."""
    job_id = _service_id(job)

    def roll_back(engine: Engine, now: float) -> None:
        found, state = running_service(engine, job_id)
        permissions.authorize(state.earlier.get(to, found.spec), found.spec)
        engine.services.roll_back(found, to, f"{permissions.user} asked for it", now)

    await context.change(roll_back)
    return await _read(context, job_id)


def _service_id(job: Job) -> str:
    if not job.spec.is_service:
        raise NotFound(f"{job.spec.name} ({job.id}) is no service; `muster services` lists them")
    return job.id


async def _read(context: Context, job_id: str) -> ServiceStatus:
    def live(engine: Engine, _: float) -> ServiceStatus | None:
        return _status(context, engine.jobs[job_id]) if job_id in engine.jobs else None

    return await context.ask(live) or _status(context, await to_thread(context.store.find, job_id))


def _status(context: Context, job: Job) -> ServiceStatus:
    assert job.service_state is not None
    groups = [RoleTasks(job, job.service_state, role) for role in job.spec.roles]
    roles = tuple(_role(context, job, group) for group in groups)
    reachable = all(role.address for role, group in zip(roles, groups, strict=True) if group.port)
    return ServiceStatus(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        reason="; ".join([views.summary(job).reason, *(r.problem for r in roles if r.problem)]),
        revision=job.revision,
        earlier_revisions=tuple(r for r in job.service_state.proven if r != job.revision),
        settled=reachable and all(group.settled for group in groups),
        setback=job.service_state.setback,
        roles=roles,
    )


def _role(context: Context, job: Job, group: RoleTasks) -> ServiceRole:
    proxy_status = context.proxy.status.jobs.get(job.id, JobProxyStatus())
    listener = None if job.state.finished else proxy_status.addresses.get(group.role)
    host, scheme = group.service.host, group.service.protocol
    host = f"[{host}]" if ":" in host else host
    any_task = next(iter(group.tasks), None) if group.port else None
    internal = context.backends.of(any_task).service_address(job, any_task) if any_task else None
    return ServiceRole(
        name=group.role,
        address=f"{scheme}://{host}:{listener.port}" if listener and not listener.problem else None,
        cluster_address=f"{scheme}://{internal}" if internal else None,
        problem=listener.problem if listener else "",
        replicas=group.wanted,
        healthy=len(group.healthy),
        min_available=group.floor,
        tasks=tuple(
            _task(group, attempt) for attempt in sorted(group.tasks, key=lambda a: a.index)
        ),
    )


def _task(group: RoleTasks, attempt: Attempt) -> ServiceTask:
    health = group.tasks[attempt]
    state = "healthy" if attempt in group.healthy else "starting"
    if attempt in group.leaving:
        state = "stopping" if attempt.state is AttemptState.STOPPING else "draining"
    return ServiceTask(
        name=attempt.task,
        attempt=attempt.number,
        revision=attempt.revision,
        node=attempt.node,
        state=state,
        reason=health.unwanted or health.problem or attempt.message,
    )
