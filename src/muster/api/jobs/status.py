"""Job status: the stored record, plus what only the control loop knows."""

from __future__ import annotations

import logging
import time
from asyncio import to_thread
from collections.abc import Sequence
from dataclasses import replace

from muster.accounting import advice
from muster.api import views
from muster.api.context import Context
from muster.archive.reader import MergedLogs
from muster.control.admission.submit import Submitted
from muster.engine import Engine
from muster.model.auth.permissions import Permissions
from muster.model.errors import NotFound, Unavailable
from muster.model.state.job import Attempt, Job, JobState, Submitter, Usage
from muster.model.state.waiting import may_have_waiting_tasks
from muster.model.views.jobs import Failure, JobStatus, JobSummary, Why
from muster.model.views.scheduler import Explanation
from muster.store import JobDetail

_LOG_TAIL = 32 * 1024

logger = logging.getLogger(__name__)


async def status(context: Context, job: str, caller: Submitter) -> JobStatus:
    detail = await to_thread(context.store.detail, job)
    job_id, explanation, usage = detail.job.id, None, {}
    if detail.job.state is JobState.QUEUED and context.can_query():
        explanation = await explain(context, job_id)
        if explanation is None:  # it has just left the queue
            detail = await to_thread(context.store.detail, job_id)
    elif detail.job.state is JobState.RUNNING and context.can_query():
        usage = await context.ask(lambda engine, _: _usage(engine, job_id))
        explanation = await explain(context, job_id) if may_have_waiting_tasks(detail.job) else None
    failure = await to_thread(_failure, context, detail) if detail.job.first_failure else None
    found = views.status(
        detail, caller, explanation.reason if explanation else None, usage, failure
    )
    if not advice.is_old_enough(detail.job, time.time()):
        return found
    measured = await to_thread(context.store.measurements.of, job_id)
    return replace(found, advice=advice.advise(detail.job, measured))


async def first_status(context: Context, submitted: Submitted, caller: Submitter) -> JobStatus:
    if submitted.detail is None:
        return await status(context, submitted.id, caller)
    why = _with_notes(context, submitted.why, submitted.detail.job)
    return views.status(submitted.detail, caller, why.reason if why else None, {}, None)


async def final_status(
    context: Context, job_id: str, caller: Submitter, timeout: float
) -> JobStatus:
    """The status once the job has finished, or as it is when the time is up."""
    deadline = time.monotonic() + timeout
    with context.subscriptions.subscribe(job_id) as subscription:
        while not (await to_thread(context.store.find, job_id)).state.finished:
            if context.subscriptions.closed or not await subscription.wait(
                deadline - time.monotonic()
            ):
                break
    return await status(context, job_id, caller)


async def summaries(context: Context, jobs: Sequence[Job]) -> tuple[JobSummary, ...]:
    waiting = [job.id for job in jobs if _may_wait(job)]

    def reasons(engine: Engine, now: float) -> dict[str, str]:
        found = {}
        for job in waiting:
            try:
                if why := _explain(context, engine, job, now):
                    found[job] = why.reason
            except Exception:  # one bad job must not break the whole list
                logger.exception("cannot say why job %s waits", job)
        return found

    known = await context.ask(reasons) if waiting and context.can_query() else {}
    return tuple(views.summary(job, known.get(job.id)) for job in jobs)


async def explain(context: Context, job_id: str, *, brief: bool = True) -> Explanation | None:
    return await context.ask(lambda engine, now: _explain(context, engine, job_id, now, brief))


async def why(context: Context, job_id: str, permissions: Permissions, *, forecast: bool) -> Why:
    explanation = await explain(context, job_id, brief=False)
    job = await to_thread(context.store.find, job_id)
    if explanation is None or not _may_wait(job):
        reason = views.summary(job).reason or "it is not waiting"
        return Why(id=job.id, name=job.spec.name, state=job.state, reason=reason)
    ahead = [await to_thread(context.store.find, other) for other in explanation.ahead]
    forecaster = context.require_leader().forecaster
    forecast = forecast and job.state is JobState.QUEUED and not job.progress
    expected = await forecaster.forecast(job.id) if forecast else None
    return Why(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        reason=explanation.reason,
        cause=explanation.cause,
        remedy=explanation.remedy,
        ahead=await summaries(context, [*filter(permissions.sees, ahead)]),
        expected_start=views.timestamp(expected.start) if expected and expected.start else None,
        forecast_basis=expected.basis if expected else None,
    )


def logs_of(context: Context, job_id: str) -> MergedLogs:
    """Logs come from the leader unless they are fully archived. This queries the store."""
    archived = not context.leads and context.store.logs.is_whole(job_id)
    leader = None if archived else context.prefer_leader()
    return MergedLogs(context.archive, leader.backends if leader else None)


def log_tail(context: Context, attempt: Attempt, size: int) -> bytes:
    try:
        return logs_of(context, attempt.job).tail_log(attempt, size)
    except (NotFound, Unavailable):  # `muster logs` tells why
        return b""


def _may_wait(job: Job) -> bool:
    return job.state is JobState.QUEUED or may_have_waiting_tasks(job)


def _explain(
    context: Context, engine: Engine, job_id: str, now: float, brief: bool = True
) -> Explanation | None:
    return _with_notes(context, engine.explain(job_id, now, brief=brief), engine.find(job_id))


def _with_notes(context: Context, why: Explanation | None, job: Job | None) -> Explanation | None:
    """Adds what the scheduler cannot know: why nodes are down, and which are being added."""
    if why is None or job is None:
        return why
    notes = context.backends.outages(job.spec) + context.require_leader().autoscaler.awaited_by(
        job.id
    )
    return why.model_copy(update={"reason": "; ".join([why.reason, *notes])}) if notes else why


def _usage(engine: Engine, job_id: str) -> dict[str, Usage]:
    attempts = engine.jobs[job_id].attempts.values() if job_id in engine.jobs else ()
    return {attempt.name: attempt.usage for attempt in attempts if attempt.usage}


def _failure(context: Context, detail: JobDetail) -> Failure | None:
    if detail.job.state is JobState.SUCCEEDED:
        return None
    for attempt in detail.attempts:
        if attempt.name == detail.job.first_failure:
            return views.failure(attempt, log_tail(context, attempt, _LOG_TAIL))
    return None
