"""The route for the best time to run."""

from __future__ import annotations

import time
from asyncio import to_thread
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Query

from muster.accounting.best_time import best_time
from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.base import QueuePath
from muster.model.errors import InvalidInput, NotFound, quoted
from muster.model.usage.ledger import DAY, HOUR
from muster.model.views.usage import BestTime
from muster.store.jobs import recent

router = APIRouter(tags=["usage"], route_class=StrictRoute)

_LOOKS_BACK = 28 * DAY


@router.get("/best-time")
async def get_best_time(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[QueuePath | None, Query(description="Whose waits. Default: all.")] = None,
    resource: Annotated[
        Literal["cpu", "memory", "gpu"] | None, Query(description="Default: GPUs, or else CPUs.")
    ] = None,
    timezone: Annotated[str, Query(max_length=100, description="As in Europe/Paris.")] = "UTC",
) -> BestTime:
    """The load and the wait at each hour of the week, over the last four weeks."""
    if queue and not permissions.sees_queue(queue):
        raise NotFound(f"there is no queue {quoted(queue)}; `muster queues` lists them")

    def answer() -> BestTime:
        zone, now, store = _zone(timezone), time.time(), context.store
        history = store.queue_history.of("", now - _LOOKS_BACK, now, now, HOUR)
        waits = recent.waits(store.transactions, queue or "", now - _LOOKS_BACK, now)
        return best_time(history, waits, queue or "", resource, zone, now)

    return await to_thread(answer)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"{quoted(name)} is no time zone; name one such as Europe/Paris or UTC"
        raise InvalidInput.at(("timezone",), message) from None
