"""The routes that search and download all that a job has printed."""

from __future__ import annotations

import time
from asyncio import to_thread
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse

from muster.api.auth.authorization import ViewedJob
from muster.api.context import ContextDep
from muster.api.jobs import log_stream, log_text
from muster.api.jobs.log_text import Lines, LogSearch
from muster.api.requests import StreamRequest, StrictRoute

router = APIRouter(prefix="/jobs/{job}/log", tags=["jobs"], route_class=StrictRoute)

_SEARCH_FOR, _AT_ONCE = 20.0, 0.2  # seconds


async def _lines(
    job: ViewedJob,
    context: ContextDep,
    task: Annotated[str | None, Query(description="A task such as worker-0, or a role.")] = None,
    attempt: Annotated[int | None, Query(ge=1, le=10**9)] = None,
) -> Iterator[Lines]:
    selection = StreamRequest.model_construct(task=task, attempt=attempt)
    log_stream.check_selection(job, selection)
    reader, _ = await log_stream.reader_of(context, job, selection)
    detail = await to_thread(context.store.detail, job.id)
    return log_text.whole_lines(reader.poll(detail, drain=True))


_Lines = Annotated[Iterator[Lines], Depends(_lines)]


@router.get("", response_class=StreamingResponse, responses={200: {"content": {"text/plain": {}}}})
async def download_log(job: ViewedJob, lines: _Lines) -> StreamingResponse:
    """One attempt after another. Where there are several, each line begins with its task."""
    is_single = not job.progress and job.spec.max_tasks == 1 and job.last_attempt <= 1
    pieces = (each.data if is_single else log_text.labelled(each) for each in lines)
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(pieces, headers=headers, media_type="text/plain")


@router.get("/matches")
async def search_log(
    request: Request, lines: _Lines, text: Annotated[str, Query(min_length=1, max_length=1000)]
) -> LogSearch:
    """The lines that have this text, in any case. It searches for up to 20 seconds."""
    found, began = LogSearch(), time.monotonic()

    def search_on() -> bool:
        until = time.monotonic() + _AT_ONCE
        for some in lines:
            found.add(some, text)
            if time.monotonic() > until:
                return True
        return False

    while await to_thread(search_on) and not found.is_partial:
        found.is_partial = time.monotonic() > began + _SEARCH_FOR or await request.is_disconnected()
    return found
