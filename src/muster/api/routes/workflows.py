"""The routes for rerunning failed jobs, and for schedules."""

from __future__ import annotations

import hashlib
from asyncio import to_thread
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from fastapi import APIRouter

from muster.api import views
from muster.api.auth.authorization import ManagedJob, OwnJob, ResumableJob, SignedIn
from muster.api.auth.middleware import Caller
from muster.api.context import Context, ContextDep
from muster.api.jobs import rerun, status, submit
from muster.api.requests import RerunRequest, StrictRoute
from muster.engine import Engine
from muster.engine.parents import ParentController
from muster.lifecycle import reruns
from muster.model.errors import Conflict
from muster.model.reruns import with_first_variables
from muster.model.state.job import Job, JobState, Submitter
from muster.model.state.parents import Kind
from muster.model.views.jobs import JobStatus, JobSummary, ScheduleStatus
from muster.store import IdempotencyRecord

router = APIRouter(tags=["workflows"], route_class=StrictRoute)


@router.post("/jobs/{job}/rerun", status_code=201)
async def rerun_job(
    found: OwnJob,
    request: RerunRequest,
    context: ContextDep,
    permissions: SignedIn,
    idempotency_key: submit.IdempotencyKey = None,
) -> JobStatus:
    """Submit, as a new job, the part of a finished job that did not succeed.

    A job that has succeeded runs again as a whole, if the request changes anything.
    """
    named = f"{found.spec.name} ({found.id})"
    if found.fault:
        raise Conflict(f"{named} cannot run again, since {found.fault}; submit it anew")
    if found.spec.schedule:
        raise Conflict(f"{named} is a schedule; name one of its runs: muster ls --of {found.id}")
    if not found.state.finished:
        raise Conflict(f"{named} is still {found.state}; wait for it or cancel it first")
    changes = request.model_dump(exclude={"shell"}, exclude_defaults=True)
    if found.state is JobState.SUCCEEDED and not changes:
        fix = "to run it again, change something, or give --same-code"
        raise Conflict(f"{named} succeeded, so nothing of it is left to run; {fix}")
    found = await to_thread(rerun.standalone, context.store, found)
    spec = await to_thread(rerun.remainder, context.store, found)
    spec = reruns.with_open_dependencies(spec, found)
    if found.spec.kind is Kind.WORKFLOW and not spec.jobs:
        raise Conflict(f"what did not succeed of {named} runs only after a failure")
    if request.overrides:
        spec = await to_thread(rerun.overridden, spec, request.overrides)
    if request.resume:
        spec = rerun.resuming(spec, found)
    digest = hashlib.sha256(f"rerun {found.id}{changes or ''}".encode()).hexdigest()
    idempotency = IdempotencyRecord(idempotency_key, digest) if idempotency_key else None
    shell, notes = request.shell, tuple[str, ...]()
    if first := await to_thread(context.backends.staged, found.root):
        shell, notes = with_first_variables(first, shell)
    origin = await to_thread(context.store.origin, found)
    is_shipped = any(part.image and not part.image_unused for part in spec.parts)
    # A request from a browser brings no directory, and pods would get no code at all.
    is_bare = request.shell is None and (is_shipped or not first) and origin and origin.code
    if request.same_code or (is_bare and found.revision == 1):
        shell = rerun.with_old_code(shell, origin, found)
    submitted = await submit.submit_resolved(context, permissions, spec, shell, idempotency)
    new = await status.first_status(context, submitted, permissions.submitter)
    return replace(new, warnings=(*new.warnings, *notes))


@router.get("/failing")
async def list_failing(context: ContextDep, permissions: SignedIn) -> tuple[JobSummary, ...]:
    """The unfinished arrays, workflows and schedules that have a failed member: the newest 100."""

    def failing(engine: Engine, _: float) -> tuple[JobSummary, ...]:
        parents = (job for job in reversed(engine.parents.jobs.values()) if not job.member_of)
        found = (j for j in parents if j.progress and j.progress.failed and permissions.sees(j))
        return tuple(map(views.summary, islice(found, 100)))

    return await context.ask(failing)


@router.get("/schedules")
async def list_schedules(context: ContextDep, permissions: SignedIn) -> list[ScheduleStatus]:
    """List the active schedules, oldest first. Each is a job, and its runs are its members."""

    def active(engine: Engine, _: float) -> list[ScheduleStatus]:
        parents = filter(permissions.sees, engine.parents.jobs.values())
        return [_schedule(job) for job in parents if job.spec.schedule and job.ending is None]

    return await context.ask(active)


@router.post("/schedules/{job}/pause")
async def pause_schedule(job: ManagedJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Start no more runs until the schedule is resumed. Unfinished runs continue."""
    return await _change(context, job, ParentController.pause, "paused", caller)


@router.post("/schedules/{job}/resume")
async def resume_schedule(job: ResumableJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Start runs again, from the next scheduled time."""
    return await _change(context, job, ParentController.resume, "resumed", caller)


@router.delete("/schedules/{job}")
async def remove_schedule(job: ManagedJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Start no more runs. Unfinished runs continue; cancel the schedule to stop those too."""
    return await _change(context, job, ParentController.remove, "removed", caller)


async def _change(
    context: Context,
    found: Job,
    change: Callable[[ParentController, str, str, float], None],
    done: str,
    caller: Submitter,
) -> JobStatus:
    if found.spec.schedule is None:
        named = f"{found.spec.name} ({found.id})"
        raise Conflict(f"{named} is not a schedule; `muster schedules` lists them")
    reason = f"{done} by {caller.user}"
    await context.change(lambda engine, now: change(engine.parents, found.id, reason, now))
    return await status.status(context, found.id, caller)


def _schedule(job: Job) -> ScheduleStatus:
    schedule, progress = job.spec.schedule, job.progress
    assert schedule is not None
    assert progress is not None
    return ScheduleStatus(
        id=job.id,
        name=job.spec.name,
        user=job.submitter.user,
        cron=schedule.cron,
        timezone=schedule.timezone,
        paused=progress.paused,
        next_at=views.optional_timestamp(progress.next_at),
        runs=views.member_counts(job, progress),
        missed=progress.missed,
    )
