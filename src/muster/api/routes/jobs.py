"""The routes for jobs. `{job}` is an id, or a name, which means the newest job with that name."""

from __future__ import annotations

import hashlib
from asyncio import to_thread, wrap_future
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import (
    AnySubmitter,
    ManagedJob,
    SignedIn,
    ViewedJob,
)
from muster.api.auth.middleware import Caller
from muster.api.context import ContextDep
from muster.api.jobs import log_stream, status, submit
from muster.api.jobs.batch_reader import BatchReader
from muster.api.requests import BatchRequest, JobRequest, StatesRequest, StreamRequest, StrictRoute
from muster.control import Submissions
from muster.model.errors import InvalidInput, Refused, quoted
from muster.model.job.batch import Accepted, of_job
from muster.model.job.redaction import redacted
from muster.model.job.resolve import as_file
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import JobState
from muster.model.views.jobs import JobPage, JobStatus, Why
from muster.store import IdempotencyRecord, JobFilter
from muster.store.db.row_codec import json_text

router = APIRouter(prefix="/jobs", tags=["jobs"], route_class=StrictRoute)

_JSON_LINES = "application/x-ndjson"
_Moment = Annotated[float | None, Query(ge=0, le=1e11, description="Seconds since the epoch.")]


@router.post("", status_code=201)
async def submit_job(
    request: JobRequest,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> JobStatus:
    """Store a job and queue it.

    The same job sent again with the same `Idempotency-Key` gets the first one's status, and a
    different job gets 409.
    """
    idempotency = IdempotencyRecord(idempotency_key, _digest(request)) if idempotency_key else None
    submitted = await submit.submit(context, permissions, request.job, request.shell, idempotency)
    return await status.first_status(context, submitted, permissions.submitter)


@router.post("/check")
@audit_middleware.read_only
async def check_job(
    request: JobRequest, context: ContextDep, permissions: AnySubmitter
) -> dict[str, Any]:
    """Dry run: validate a job as submitting would, and return it as it would run."""
    admitted = await submit.dry_run(context, permissions, request.job, request.shell)
    return as_file(redacted(admitted, for_owner=True))


@router.get("")
async def list_jobs(
    context: ContextDep,
    permissions: SignedIn,
    state: Annotated[list[JobState] | None, Query()] = None,
    name: str | None = None,
    user: str | None = None,
    queue: Annotated[str | None, Query(description="Includes the queues below it.")] = None,
    of: Annotated[str | None, Query(description="List the members of this job.")] = None,
    search: Annotated[str | None, Query(description="An id, or a part of the name.")] = None,
    ended_since: _Moment = None,
    ended_before: _Moment = None,
    members: Annotated[bool, Query(description="List members too.")] = False,
    sort: Literal["newest", "oldest", "name"] = "newest",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the previous page.")] = None,
) -> JobPage:
    """List jobs. Jobs that are submitted between requests do not shift the pages.

    Members of arrays, workflows and schedules are listed only with `of`, `name` or `members`, or if
    a `search` finds nothing else.
    """
    if cursor is not None and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 19):
        raise InvalidInput.at(("cursor",), "give the `next` of an earlier page, as it is")
    parent = (
        None if of is None else (await to_thread(context.store.find, of, permissions.visibility)).id
    )
    place, ended = (
        (name, user, queue, parent, name is None and not members),
        (ended_since, ended_before),
    )
    job_filter = JobFilter(state or (), *place, permissions.visibility, search, *ended)
    position = None if cursor is None else int(cursor)
    by_time = partial(context.store.page, oldest_first=sort == "oldest")
    page = context.store.page_by_name if sort == "name" else by_time
    jobs, next_cursor = await to_thread(page, job_filter, position, limit)
    if search and job_filter.submitted_only and not jobs:
        widened = replace(job_filter, submitted_only=False)
        jobs, next_cursor = await to_thread(page, widened, position, limit)
    summaries = await status.summaries(context, [*filter(permissions.sees, jobs)])
    return JobPage(jobs=summaries, next=None if next_cursor is None else str(next_cursor))


@router.get("/{job}")
async def get_job(
    job: ViewedJob,
    context: ContextDep,
    caller: Caller,
    wait: Annotated[
        float, Query(ge=0, le=300, description="Seconds to wait for the job to finish.")
    ] = 0,
) -> JobStatus:
    """A job with its tasks and events. `job` is an id or a name."""
    if wait:
        return await status.final_status(context, job.id, caller, wait)
    return await status.status(context, job.id, caller)


@router.get("/{job}/why")
async def explain_job(
    job: ViewedJob, context: ContextDep, permissions: SignedIn, forecast: bool = True
) -> Why:
    """Why a job is pending, which jobs are ahead, what would help, and its expected start."""
    return await status.why(context, job.id, permissions, forecast=forecast)


@router.post("/{job}/cancel")
async def cancel_job(job: ManagedJob, context: ContextDep, caller: Caller) -> JobStatus:
    """Cancel a job, without waiting for its tasks to stop. A finished job is left as it is."""
    await context.cancel(job.id, caller.user)
    return await status.status(context, job.id, caller)


@router.post(
    "/{job}/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {_JSON_LINES: {}}, "description": "One record per line."}},
)
@audit_middleware.read_only
async def stream_job(
    job: ViewedJob, request: StreamRequest, context: ContextDep
) -> StreamingResponse:
    """Read a job's output and events. It is a POST since `offsets` can outgrow a URL.

    Each line's `type` is `output` (`task`, `attempt`, `offset`, Base64 `data`, `dropped`), `closed`
    (`task`, `attempt`), `happened` (`number`, `kind`, `message`), `waiting` (`reason`) or, last of
    all, `end` (`state`). Skip blank lines and unknown types.
    """
    log_stream.check_selection(job, request)
    return StreamingResponse(await log_stream.stream(context, job, request), media_type=_JSON_LINES)


@router.post("/batch", status_code=201)
async def submit_jobs(
    request: BatchRequest,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> Accepted:
    """Store and queue all of these jobs, or none. The reply has their ids, in order.

    The same jobs sent again with the same `Idempotency-Key` get the same ids, and others get 409.
    """
    control, key = context.control, idempotency_key
    specs, digest = await to_thread(_parse_batch, request.jobs)
    specs = await submit.validate(context, permissions, specs, request.shell, key, batch=True)
    idempotency = IdempotencyRecord(key, digest) if key else None
    submissions = Submissions(specs, permissions.submitter, request.shell, idempotency)
    return Accepted(ids=tuple(await wrap_future(control.submit_many(submissions))))


@router.post("/states")
@audit_middleware.read_only
async def get_job_states(
    request: StatesRequest, context: ContextDep, permissions: SignedIn
) -> dict[str, JobState]:
    """The state of each of these jobs, by id. Those that do not exist are left out."""
    return await to_thread(context.store.states, request.ids, permissions.visibility)


def _digest(request: JobRequest) -> str:
    """Leaves out the submit context, which may differ on a retry and may hold secrets."""
    roles = [name for part in request.job.parts for name in part.roles]
    return submit.digest_of([roles, request.job.dump()])


def _parse_batch(written: Sequence[object]) -> tuple[list[ResolvedJob], str]:
    specs: list[ResolvedJob] = []
    names: set[str] = set()
    reader = BatchReader()
    try:
        for data in written:
            spec = reader.read(data)
            if spec.schedule:
                raise Refused.at(("schedule",), "a batch cannot have a schedule; submit it alone")
            for path, _, name in spec.dependencies():
                if name in names:  # it would be taken for an older job of that name
                    fix = "submit that first, or make them a workflow"
                    raise Refused.at(path, f"{quoted(name)} is in the same batch; {fix}")
            specs.append(spec)
            names.add(spec.name)
    except InvalidInput as error:
        raise of_job(len(specs), error) from None
    return specs, hashlib.sha256((json_text(written) or "").encode()).hexdigest()
