"""The routes for what jobs, users and queues have used."""

from __future__ import annotations

import time
from asyncio import to_thread
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from muster.accounting import reports
from muster.api.auth.authorization import SignedIn, ViewedJob
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.auth.visibility import is_within
from muster.model.errors import Busy, InvalidInput, NotFound, quoted
from muster.model.usage import ledger
from muster.model.usage.ledger import DAY, HOUR, LedgerKey
from muster.model.views.usage import Grouping, JobUsage, QueueHistory, QueueShare, UsageReport

router = APIRouter(tags=["usage"], route_class=StrictRoute)

_LATEST = 2**33  # in the 23rd century
_MAX_BY_DAY = 400 * DAY

_Moment = Annotated[float | None, Query(ge=0, le=_LATEST, description="Seconds since the epoch.")]


@router.get("/usage", response_model=UsageReport, responses={200: {"content": {"text/csv": {}}}})
async def report_usage(
    context: ContextDep,
    permissions: SignedIn,
    since: _Moment = None,
    until: _Moment = None,
    by: Annotated[list[Grouping] | None, Query(description="Default: user and queue.")] = None,
    user: str | None = None,
    queue: Annotated[str | None, Query(description="Includes the queues below it.")] = None,
    depth: Annotated[int | None, Query(ge=1, le=100, description="Merge deeper queues.")] = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """Resource hours and cost of the jobs that the caller may see, by default for 30 days."""
    now, groups = time.time(), by or [Grouping.USER, Grouping.QUEUE]
    period, daily = ledger.widen(*_period(since, until, now, 30 * DAY), now), Grouping.DAY in groups
    if daily and min(period[1], now) - period[0] > _MAX_BY_DAY + DAY:
        raise InvalidInput.at(("since",), "a report by day may cover 400 days at most")

    def wanted(its_user: str, its_queue: str) -> bool:
        asked_for = user in (None, its_user) and (not queue or is_within(its_queue, queue))
        return asked_for and permissions.scope.holds(its_user, its_queue)

    def answer() -> Response:
        sums = context.store.ledger.between(period, now, daily=daily, wanted=wanted)
        usage = reports.report(sums, period, groups, depth, context.settings.prices)
        if format == "csv":
            download = {"Content-Disposition": 'attachment; filename="usage.csv"'}
            return Response(reports.as_csv(usage, groups), headers=download, media_type="text/csv")
        return Response(msgspec.json.encode(usage), media_type="application/json")

    return await to_thread(answer)


@router.get("/jobs/{job}/usage")
async def get_job_usage(job: ViewedJob, context: ContextDep) -> JobUsage:
    """What a job has held, and its measured use against its request over time."""
    if job.progress:
        raise InvalidInput.at(("job",), f"name one member; `muster ls --of {job.id}` lists them")
    sums = await to_thread(context.store.ledger.of_job, job.id, time.time())
    measured = await to_thread(context.store.measurements.of, job.id)
    sums[LedgerKey(0, "", "")] = measured.sums()._replace(jobs=float(bool(job.run)))
    return reports.of_job(job, sums, measured, context.settings.prices)


@router.get("/queues/shares")
async def list_queue_shares(context: ContextDep, permissions: SignedIn) -> list[QueueShare]:
    """What each queue uses and waits for now, against its guarantee and its fair share.

    The first has no name, and stands for the whole installation.
    """
    try:
        stock = await to_thread(context.control.census.take)
    except TimeoutError:
        raise Busy("the scheduler is busy") from None
    return [share for share in stock.shares if not share.name or permissions.sees_queue(share.name)]


@router.get("/queues/history")
async def get_queue_history(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[str, Query(description="Default: the whole installation.")] = "",
    since: _Moment = None,
    until: _Moment = None,
    step: Annotated[int, Query(ge=0, le=DAY, description="The least, in seconds.")] = 0,
) -> QueueHistory:
    """A queue's shares over time, by default for 6 hours. The further back, the coarser."""
    if queue and not permissions.sees_queue(queue):
        raise NotFound(f"there is no queue {quoted(queue)}; `muster queues` lists them")
    now = time.time()
    period = _period(since, until, now, 6 * HOUR)
    return await to_thread(context.store.queue_history.of, queue, *period, now, step)


def _period(
    since: float | None, until: float | None, now: float, usual: float
) -> tuple[float, float]:
    end = now if until is None else until
    start = max(end - usual, 0) if since is None else since
    if start >= end:
        raise InvalidInput.at(("since",), f"must be before {'now' if until is None else '`until`'}")
    return start, end
