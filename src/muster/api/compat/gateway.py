"""The routes of the Batch Processing Gateway. `muster.protocols.gateway` translates."""

from __future__ import annotations

import json
import tempfile
import time
import uuid
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from muster._version import __version__
from muster.api.auth import audit_middleware
from muster.api.auth.authorization import AnySubmitter, SignedIn
from muster.api.compat.gateway_errors import BASE, ERROR_REPLIES
from muster.api.context import Context, ContextDep
from muster.api.jobs import status, submit
from muster.api.requests import StrictRoute
from muster.formats.parsing.document import MAX_FILE_SIZE, decode, parse_document
from muster.model.auth.visibility import Visibility
from muster.model.errors import Forbidden, InvalidInput, NotFound, Problem, Refused, Unavailable
from muster.model.state.job import Job, JobState
from muster.model.units import MIB, round_bytes
from muster.protocols.gateway import ids, translation, views
from muster.protocols.gateway.submission import SparkSubmission
from muster.protocols.gateway.uploads import upload_directory
from muster.store.jobs.source_requests import SourceRequestFilter
from muster.store.records import SourceRequest

router = APIRouter(prefix=BASE, tags=["gateway"], route_class=StrictRoute, responses=ERROR_REPLIES)

_PROTOCOL = "gateway"
_MAX_LISTED = 10_000  # the protocol has no pages
_PAGE_SIZE = 500
_MAX_UPLOAD_SIZE = 4096 * MIB
_UPLOAD_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_SOURCE = "the request"
_SCHEMA = {"schema": SparkSubmission.model_json_schema()}
_CONTENT = {"application/json": _SCHEMA, "application/yaml": _SCHEMA}
_NO_LOG = "Cannot find matched log files. The task has not started, or there is no such task.\n"


async def _find(
    submission: str, context: ContextDep, permissions: SignedIn
) -> tuple[Job, SourceRequest]:
    """A submission that the caller may not see gets the same 404 as one that does not exist."""
    job_id, store = ids.job_id(submission), context.store
    if job_id and (source_request := await to_thread(store.source_requests.of, job_id, _PROTOCOL)):
        with suppress(NotFound):
            if (job := await to_thread(store.find, job_id, permissions.visibility)).id == job_id:
                return job, source_request
    raise NotFound(f"there is no submission {submission}")


_Submission = Annotated[tuple[Job, SourceRequest], Depends(_find)]


@router.get("/spark/mySubmissions")
async def list_own_spark_applications(
    context: ContextDep, permissions: SignedIn, request: Request
) -> dict[str, Any]:
    visibility = permissions.visibility if permissions.private else Visibility(permissions.user)
    return {"submissions": await _summaries(context, request, visibility, "")}


@router.get("/admin/submissions", response_class=Response)
async def list_spark_applications(
    context: ContextDep, permissions: SignedIn, request: Request, name: str = ""
) -> Response:
    """List the submissions that the caller may see, as one JSON object per line."""
    summaries = await _summaries(context, request, permissions.visibility, name)
    lines = "".join(f"{json.dumps(summary)}\n" for summary in summaries)
    return Response(lines, media_type="application/x-ndjson")


@router.get("/admin/version")
async def get_gateway_version(_: SignedIn) -> dict[str, str]:
    return {"version": __version__}


@router.get("/healthcheck/status")
async def get_gateway_health(_: SignedIn) -> dict[str, str]:
    return {"status": "OK"}


@router.post("/spark", openapi_extra={"requestBody": {"required": True, "content": _CONTENT}})
async def submit_spark_application(
    request: Request,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> dict[str, str]:
    """The same request with the same `Idempotency-Key` gets the first one's id."""
    runs_images = context.backends.runs_images
    sent = await to_thread(_parse, b"".join([p async for p in _read_body(request, MAX_FILE_SIZE)]))
    translated = await to_thread(
        translation.translate,
        sent,
        context.gateway,
        permissions.user,
        unique=f"muster-{uuid.uuid4().hex}",
        runs_images=runs_images,
        secrets=await submit.secret_names(context, permissions),
    )
    source_request = SourceRequest(_PROTOCOL, sent.applicationName or "", translated.stored)
    idempotency = submit.idempotency_for(idempotency_key, sent.dump(), source_request)
    with translation.at_request_fields(translated.document):
        submitted = await submit.submit(context, permissions, translated.job, None, idempotency)
    return {"submissionId": ids.submission_id(submitted.id, sent.submissionIdSuffix)}


@router.get("/spark/{submission}/status")
async def get_spark_status(
    found: _Submission, context: ContextDep, request: Request
) -> dict[str, Any]:
    return await _status(context, request, found[0])


@router.get("/spark/{submission}/spec")
async def get_spark_spec(found: _Submission) -> dict[str, Any]:
    """The equivalent SparkApplication, without environment variables."""
    return dict(found[1].content["spec"])


@router.get("/spark/{submission}/driver")
async def get_spark_driver(found: _Submission, context: ContextDep) -> dict[str, Any]:
    job = (await to_thread(context.store.detail, found[0].id)).job
    if (driver := job.attempts.get(("driver", 0))) is None:
        return {}
    started = views.milliseconds(driver.started_at or driver.placed_at)
    return {"podName": driver.name, "startTime": started}


@router.get("/spark/{submission}/describe", response_class=Response)
async def describe_spark_application(found: _Submission, context: ContextDep) -> Response:
    detail = await to_thread(context.store.detail, found[0].id)
    [summary] = await status.summaries(context, [detail.job])
    reason = summary.reason if summary.state is JobState.QUEUED else ""
    text = views.description(detail.job, found[1].content, detail.events, reason)
    return Response(text, media_type="application/octet-stream")


@router.delete("/spark/{submission}")
async def delete_spark_application(
    submission: str, context: ContextDep, permissions: SignedIn
) -> dict[str, str]:
    """Cancel its job, and forget it. The job stays in Muster's own lists."""
    try:
        job, _ = await _find(submission, context, permissions)
    except NotFound:
        return {"submissionId": submission}
    audit_middleware.annotate(job.id, submission)
    if not permissions.may_manage(job):
        raise Forbidden(f"only {job.submitter.user} or an admin of {job.queue} may delete it")
    await context.cancel(job.id, permissions.user)
    await to_thread(context.store.source_requests.remove, job.id)
    return {"submissionId": submission}


@router.get("/log", response_class=PlainTextResponse)
async def get_spark_log(
    context: ContextDep,
    permissions: SignedIn,
    submission: Annotated[str, Query(alias="subId")] = "",
    application: Annotated[str, Query(alias="appId")] = "",
    executor: Annotated[str, Query(alias="execId", pattern=r"^(|driver|[0-9]{1,9})$")] = "",
) -> Response:
    """The log of a driver's or an executor's latest attempt. Executors count from 1."""
    if not (submission or application):
        raise InvalidInput(Problem("give `subId` or `appId`"))
    task = f"executor-{int(executor) - 1}" if executor.isdecimal() else "driver-0"
    try:
        job, _ = await _find(submission or application, context, permissions)
    except NotFound:
        return PlainTextResponse(_NO_LOG)
    detail = await to_thread(context.store.detail, job.id)
    if not (attempts := [attempt for attempt in detail.attempts if attempt.task == task]):
        return PlainTextResponse(_NO_LOG)
    logs, attempt = await to_thread(status.logs_of, context, job.id), attempts[-1]
    size = await to_thread(logs.log_size, attempt)
    first = await to_thread(logs.read_log, attempt, 0, MIB)  # an error can still be returned

    def chunks() -> Iterator[bytes]:
        offset, data = first
        while data:
            yield data
            if (offset := offset + len(data)) >= size:
                return
            offset, data = logs.read_log(attempt, offset, MIB)

    return StreamingResponse(chunks(), media_type="text/plain")


@router.post("/s3/{name}", openapi_extra={"requestBody": {"content": _UPLOAD_CONTENT}})
async def upload_spark_file(
    name: str, request: Request, permissions: AnySubmitter, context: ContextDep, folder: str = ""
) -> dict[str, str]:
    """Store the body with the server's own credentials, in a directory of the caller's."""
    if not context.gateway.s3Bucket:
        raise Refused(Problem("this server takes no uploads; MUSTER_GATEWAY names no `s3Bucket`"))
    folder = folder or f"{time.strftime('%Y%m%d', time.gmtime())}/{uuid.uuid4()}"
    location = upload_directory(context.gateway, permissions.user, folder, name)
    audit_middleware.annotate(url := f"{location}/{name}")
    try:
        with tempfile.TemporaryFile() as file:
            async for chunk in _read_body(request, _MAX_UPLOAD_SIZE):
                await to_thread(file.write, chunk)
            await to_thread(_store, location, name, file)
    except OSError as error:
        raise Unavailable(f"cannot take the upload: {error.strerror}") from error
    return {"url": url}


async def _summaries(
    context: Context, request: Request, visibility: Visibility, name: str
) -> list[dict[str, Any]]:
    wanted, before = SourceRequestFilter(_PROTOCOL, visibility, name_prefix=name), None
    found: list[dict[str, Any]] = []
    while len(found) < _MAX_LISTED:
        page = await to_thread(context.store.source_requests.page, wanted, before, _PAGE_SIZE)
        if not page:
            break
        for each in (each for each in page if name in ("", each.source_request.name)):
            summary = views.summary(each.job, each.source_request.name, each.source_request.content)
            found.append(summary | await _status(context, request, each.job))
        before = page[-1].serial
    return found[:_MAX_LISTED]


async def _status(context: Context, request: Request, job: Job) -> dict[str, Any]:
    leader = context.prefer_leader() if job.run and not job.state.finished else None
    unreachable = (
        {backend.name for backend in leader.backends if backend.outage()} if leader else ()
    )
    attempts = (await to_thread(context.store.detail, job.id)).job.attempts if unreachable else {}
    live = (attempt for attempt in attempts.values() if attempt.outcome is None)
    stale = any(attempt.backend in unreachable for attempt in live)
    return views.status(job, time.time(), f"{request.base_url}ui/jobs/{job.id}", stale=stale)


async def _read_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    size = 0
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > limit:
                raise InvalidInput(Problem(f"the body is over the limit of {round_bytes(limit)}"))
            yield piece
    except ClientDisconnect:
        raise InvalidInput(Problem("the body was cut short")) from None


def _parse(body: bytes) -> SparkSubmission:
    """JSON or YAML, whatever it is labelled as."""
    return SparkSubmission.parse(parse_document(decode(body, _SOURCE), _SOURCE).data)


def _store(location: str, name: str, file: BinaryIO) -> None:
    from muster.staging.storage import Location, StorageError, storage_errors  # slow to import

    file.seek(0)
    try:
        with storage_errors(f"store {name} in {location}"):
            Location(location).store(name, file, lambda _: None)
    except StorageError as error:
        raise Unavailable(str(error)) from error
