"""The routes for what jobs, users and queues have used."""

from __future__ import annotations

import time
from asyncio import to_thread
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from fastapi import APIRouter, Query, Response

from muster.accounting import reports
from muster.accounting.best_time import best_time
from muster.api.auth.authorization import SignedIn, ViewedJob
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.auth.permissions import Permissions
from muster.model.auth.visibility import is_within
from muster.model.base import QueuePath
from muster.model.errors import Busy, InvalidInput, NotFound, quoted
from muster.model.usage import ledger
from muster.model.usage.ledger import DAY, HOUR, LedgerKey, Sums
from muster.model.views.usage import (
    BestTime,
    Grouping,
    JobUsage,
    QueueHistory,
    QueueShare,
    UsageOverview,
    UsageReport,
)
from muster.store.jobs import recent
from muster.store.usage.daily_usage import DailyUsage

router = APIRouter(tags=["usage"], route_class=StrictRoute)

_MAX_TIMESTAMP = 2**33  # in the 23rd century
_MAX_BY_DAY = 400 * DAY
_MAX_ROWS = 100
_CHARTED = 5
_BEST_TIME_WINDOW = 28 * DAY

_Timestamp = Annotated[
    float | None, Query(ge=0, le=_MAX_TIMESTAMP, description="Seconds since the epoch.")
]
_Zone = Annotated[str, Query(max_length=100, description="As in Europe/Paris.")]
_Depth = Annotated[int | None, Query(ge=1, le=100, description="Merge deeper queues.")]


@router.get("/usage", response_model=UsageReport, responses={200: {"content": {"text/csv": {}}}})
async def report_usage(
    context: ContextDep,
    permissions: SignedIn,
    since: _Timestamp = None,
    until: _Timestamp = None,
    by: Annotated[list[Grouping] | None, Query(description="Default: user and queue.")] = None,
    user: str | None = None,
    queue: Annotated[str | None, Query(description="Includes the queues below it.")] = None,
    depth: _Depth = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """Resource hours and cost of the jobs that the caller may see, by default for 30 days."""
    now, groups = time.time(), by or [Grouping.USER, Grouping.QUEUE]
    period, daily = ledger.widen(*_period(since, until, now, 30 * DAY), now), Grouping.DAY in groups
    if daily and min(period[1], now) - period[0] > _MAX_BY_DAY + DAY:
        raise InvalidInput.at(("since",), "a report by day may cover 400 days at most")

    def wanted(its_user: str, its_queue: str) -> bool:
        asked_for = user in (None, its_user) and (not queue or is_within(its_queue, queue))
        return asked_for and permissions.visibility.holds(its_user, its_queue)

    def respond() -> Response:
        sums = context.store.ledger.between(period, now, daily=daily, wanted=wanted)
        usage = reports.report(sums, period, groups, depth, context.settings.prices)
        if format == "csv":
            download = {"Content-Disposition": 'attachment; filename="usage.csv"'}
            return Response(reports.as_csv(usage, groups), headers=download, media_type="text/csv")
        return Response(msgspec.json.encode(usage), media_type="application/json")

    return await to_thread(respond)


@router.get("/usage/overview", response_model=UsageOverview)
async def get_usage_overview(
    context: ContextDep,
    permissions: SignedIn,
    days: Annotated[int, Query(ge=1, le=400, description="How many whole days.")] = 30,
    last: Annotated[date | None, Query(description="The last of them. Default: today.")] = None,
    timezone: _Zone = "UTC",
    by: Literal["user", "queue"] = "queue",
    queue: Annotated[str, Query(description="Includes the queues below it.")] = "",
    depth: _Depth = None,
) -> Response:
    """The first 100 rows of `GET /v1/usage`, and daily totals for the top five and the rest."""
    now, prices, zone = time.time(), context.settings.prices, _zone(timezone)
    if not 2000 <= (last := last or datetime.fromtimestamp(now, zone).date()).year < 2200:
        raise InvalidInput.at(("last",), "must be in the years 2000 to 2199")
    first = last - timedelta(days=days - 1)
    midnights = ledger.midnights(first, days, zone, now)
    period = midnights[0], midnights[-1]
    leader = context.control.usage_aggregator.held if context.can_query() else None
    totals_report: list[UsageReport] = []

    def choose(totals: Mapping[LedgerKey, Sums]) -> set[str]:
        totals_report.append(reports.report(totals, period, [Grouping(by)], depth, prices))
        top = {getattr(row, by) for row in totals_report[0].rows[:_CHARTED]}
        if by == "user":
            return top
        return {a.queue for a in totals if ".".join(a.queue.split(".")[:depth]) in top}

    def respond() -> Response:
        wanted = DailyUsage(first, midnights, by, permissions.visibility, queue)
        try:
            sums = wanted.read(context.store.transactions, now, choose, leader)
        except TimeoutError:
            raise Busy("the scheduler is busy") from None
        daily = reports.report(sums, period, [Grouping(by), Grouping.DAY], depth, prices)
        rows = totals_report[0].rows
        overview = UsageOverview(
            replace(totals_report[0], rows=rows[:_MAX_ROWS]), len(rows), daily.rows, first, last
        )
        return Response(msgspec.json.encode(overview), media_type="application/json")

    return await to_thread(respond)


@router.get("/jobs/{job}/usage")
async def get_job_usage(job: ViewedJob, context: ContextDep) -> JobUsage:
    """A job's resource hours, and its measured usage against its request over time."""
    if job.progress:
        raise InvalidInput.at(("job",), f"name one member; `muster ls --of {job.id}` lists them")
    sums = await to_thread(context.store.ledger.of_job, job.id, time.time())
    measured = await to_thread(context.store.measurements.of, job.id)
    sums[LedgerKey(0, "", "")] = measured.sums()._replace(jobs=float(bool(job.run)))
    return reports.of_job(job, sums, measured, context.settings.prices)


@router.get("/queues/shares")
async def list_queue_shares(context: ContextDep, permissions: SignedIn) -> list[QueueShare]:
    """Each queue's allocated and pending resources, against its guaranteed quota and fair share.

    The first entry has no name, and is the total for the whole installation.
    """
    try:
        stats = await to_thread(context.control.queue_stats.take)
    except TimeoutError:
        raise Busy("the scheduler is busy") from None
    return [share for share in stats.shares if not share.name or permissions.sees_queue(share.name)]


@router.get("/queues/history")
async def get_queue_history(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[str, Query(description="Default: the whole installation.")] = "",
    since: _Timestamp = None,
    until: _Timestamp = None,
    step: Annotated[int, Query(ge=0, le=DAY, description="The minimum, in seconds.")] = 0,
) -> QueueHistory:
    """A queue's shares over time, by default for 6 hours. Older points are coarser."""
    _require_visible(permissions, queue)
    now = time.time()
    period = _period(since, until, now, 6 * HOUR)
    return await to_thread(context.store.queue_history.of, queue, *period, now, step)


@router.get("/best-time")
async def get_best_time(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[QueuePath | None, Query(description="Count waits in this queue only.")] = None,
    resource: Annotated[
        Literal["cpu", "memory", "gpu"] | None, Query(description="Default: GPUs, or else CPUs.")
    ] = None,
    timezone: _Zone = "UTC",
) -> BestTime:
    """The load and the queue wait time at each hour of the week, over the last four weeks."""
    _require_visible(permissions, queue)

    def respond() -> BestTime:
        zone, now, store = _zone(timezone), time.time(), context.store
        history = store.queue_history.of("", now - _BEST_TIME_WINDOW, now, now, HOUR)
        waits = recent.waits(store.transactions, queue or "", now - _BEST_TIME_WINDOW, now)
        return best_time(history, waits, queue or "", resource, zone, now)

    return await to_thread(respond)


def _require_visible(permissions: Permissions, queue: str | None) -> None:
    if queue and not permissions.sees_queue(queue):
        raise NotFound(f"there is no queue {quoted(queue)}; `muster queues` lists them")


def _period(
    since: float | None, until: float | None, now: float, default_length: float
) -> tuple[float, float]:
    end = now if until is None else until
    start = max(end - default_length, 0) if since is None else since
    if start >= end:
        raise InvalidInput.at(("since",), f"must be before {'now' if until is None else '`until`'}")
    return start, end


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"{quoted(name)} is no time zone; name one such as Europe/Paris or UTC"
        raise InvalidInput.at(("timezone",), message) from None
