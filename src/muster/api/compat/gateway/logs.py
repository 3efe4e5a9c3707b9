"""The route for a driver's or an executor's log."""

from __future__ import annotations

from asyncio import to_thread
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from muster.api.auth.authorization import SignedIn
from muster.api.compat.gateway.common import find
from muster.api.context import ContextDep
from muster.api.jobs import status
from muster.api.requests import StrictRoute
from muster.model.errors import InvalidInput, NotFound, Problem
from muster.model.units import MIB

router = APIRouter(route_class=StrictRoute)

_NONE = "Cannot find matched log files. The task has not started, or there is no such task.\n"


@router.get("/log", response_class=PlainTextResponse)
async def get_spark_log(
    context: ContextDep,
    permissions: SignedIn,
    submission: Annotated[str, Query(alias="subId")] = "",
    application: Annotated[str, Query(alias="appId")] = "",
    executor: Annotated[str, Query(alias="execId", pattern=r"^(|driver|[0-9]{1,9})$")] = "",
) -> Response:
    """That of the latest attempt so far. Executors count from 1."""
    if not (submission or application):
        raise InvalidInput(Problem("give `subId` or `appId`"))
    task = f"executor-{int(executor) - 1}" if executor.isdecimal() else "driver-0"
    try:
        job, _ = await find(context, permissions, submission or application)
    except NotFound:
        return PlainTextResponse(_NONE)
    detail = await to_thread(context.store.detail, job.id)
    if not (attempts := [attempt for attempt in detail.attempts if attempt.task == task]):
        return PlainTextResponse(_NONE)
    logs, attempt = await to_thread(status.logs_of, context, job.id), attempts[-1]
    size = await to_thread(logs.log_size, attempt)
    first = await to_thread(logs.read_log, attempt, 0, MIB)  # a failure can still be told

    def chunks() -> Iterator[bytes]:
        offset, data = first
        while data:
            yield data
            if (offset := offset + len(data)) >= size:
                return
            offset, data = logs.read_log(attempt, offset, MIB)

    return StreamingResponse(chunks(), media_type="text/plain")
