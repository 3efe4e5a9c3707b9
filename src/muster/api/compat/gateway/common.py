"""What the gateway's routes share."""

from __future__ import annotations

import time
from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from muster.api.auth.authorization import SignedIn
from muster.api.context import Context, ContextDep
from muster.model.auth.permissions import Permissions
from muster.model.errors import InvalidInput, NotFound, Problem
from muster.model.state.job import Job
from muster.model.units import round_bytes
from muster.protocols.gateway import ids, views
from muster.store.records import SourceRequest

BASE = "/skatev2"
PROTOCOL = "gateway"


async def find(
    context: Context, permissions: Permissions, submission: str
) -> tuple[Job, SourceRequest]:
    """One that the caller may not see is answered for as one that does not exist."""
    job_id, store = ids.job_id(submission), context.store
    if job_id and (source_request := await to_thread(store.source_requests.of, job_id, PROTOCOL)):
        with suppress(NotFound):
            if (job := await to_thread(store.find, job_id, permissions.scope)).id == job_id:
                return job, source_request
    raise NotFound(f"there is no submission {submission}")


async def status_of(context: Context, request: Request, job: Job) -> dict[str, Any]:
    lead = context.prefer_lead() if job.run and not job.state.finished else None
    silent = {backend.name for backend in lead.backends if backend.outage()} if lead else ()
    attempts = (await to_thread(context.store.detail, job.id)).job.attempts if silent else {}
    live = (attempt for attempt in attempts.values() if attempt.outcome is None)
    stale = any(attempt.backend in silent for attempt in live)
    return views.status(job, time.time(), f"{request.base_url}ui/jobs/{job.id}", stale=stale)


async def body_of(request: Request, largest: int) -> AsyncIterator[bytes]:
    size = 0
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > largest:
                raise InvalidInput(Problem(f"the body is over the limit of {round_bytes(largest)}"))
            yield piece
    except ClientDisconnect:
        raise InvalidInput(Problem("the body was cut short")) from None


async def _viewed(
    submission: str, context: ContextDep, permissions: SignedIn
) -> tuple[Job, SourceRequest]:
    return await find(context, permissions, submission)


ViewedSubmission = Annotated[tuple[Job, SourceRequest], Depends(_viewed)]
