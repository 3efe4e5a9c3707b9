"""The route for a chart and a table of use, whose reply stays small with thousands of users."""

from __future__ import annotations

import time
from asyncio import to_thread
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from muster.accounting import reports
from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.errors import Busy
from muster.model.usage.ledger import DAY, LedgerKey, Sums, floor
from muster.model.views.usage import Grouping, UsageOverview, UsageReport
from muster.store.usage.daily_usage import DailyUsage

router = APIRouter(tags=["usage"], route_class=StrictRoute)

_MAX_ROWS = 100
_CHARTED = 5


@router.get("/usage/overview", response_model=UsageOverview)
async def get_usage_overview(
    context: ContextDep,
    permissions: SignedIn,
    days: Annotated[int, Query(ge=1, le=400, description="In UTC, with today.")] = 30,
    by: Literal["user", "queue"] = "queue",
    queue: Annotated[str, Query(description="Includes the queues below it.")] = "",
    depth: Annotated[int | None, Query(ge=1, le=100, description="Merge deeper queues.")] = None,
) -> Response:
    """The first 100 rows of `GET /v1/usage`, and by day the first five and the sum of the rest."""
    now, prices = time.time(), context.settings.prices
    period = floor(now, DAY) - (days - 1) * DAY, floor(now, DAY) + DAY
    leader = context.control.usage_aggregator.held if context.can_ask() else None
    whole: list[UsageReport] = []

    def choose(totals: Mapping[LedgerKey, Sums]) -> set[str]:
        whole.append(reports.report(totals, period, [Grouping(by)], depth, prices))
        first = {getattr(row, by) for row in whole[0].rows[:_CHARTED]}
        if by == "user":
            return first
        return {a.queue for a in totals if ".".join(a.queue.split(".")[:depth]) in first}

    def answer() -> Response:
        wanted = DailyUsage(period, by, permissions.scope, queue)
        try:
            sums = wanted.read(context.store.transactions, now, choose, leader)
        except TimeoutError:
            raise Busy("the scheduler is busy") from None
        daily = reports.report(sums, period, [Grouping(by), Grouping.DAY], depth, prices)
        rows = whole[0].rows
        overview = UsageOverview(replace(whole[0], rows=rows[:_MAX_ROWS]), len(rows), daily.rows)
        return Response(msgspec.json.encode(overview), media_type="application/json")

    return await to_thread(answer)
