"""The routes for one submission."""

from __future__ import annotations

import uuid
from asyncio import to_thread, wrap_future
from typing import Any

from fastapi import APIRouter, Request, Response

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import AnySubmitter, SignedIn
from muster.api.compat.gateway.common import PROTOCOL, ViewedSubmission, body_of, find, status_of
from muster.api.context import ContextDep
from muster.api.jobs import status, submit
from muster.api.requests import StrictRoute
from muster.formats.parsing.document import MAX_FILE_SIZE, decode, parse_document
from muster.model.errors import Forbidden, NotFound
from muster.model.state.job import JobState
from muster.protocols.gateway import ids, translation, views
from muster.protocols.gateway.submission import SparkSubmission
from muster.store.records import SourceRequest

router = APIRouter(prefix="/spark", route_class=StrictRoute)

_SOURCE = "the request"
_FORM = {"schema": SparkSubmission.model_json_schema()}
_FORMS = {"application/json": _FORM, "application/yaml": _FORM}


@router.post("", openapi_extra={"requestBody": {"required": True, "content": _FORMS}})
async def submit_spark_application(
    request: Request,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> dict[str, str]:
    """The same request with the same `Idempotency-Key` gets the first one's id."""
    runs_images = context.backends.runs_images
    sent = await to_thread(_parse, b"".join([p async for p in body_of(request, MAX_FILE_SIZE)]))
    made = await to_thread(
        translation.translate,
        sent,
        context.gateway,
        permissions.user,
        unique=f"muster-{uuid.uuid4().hex}",
        runs_images=runs_images,
        secrets=await submit.secret_names(context, permissions),
    )
    source_request = SourceRequest(PROTOCOL, sent.applicationName or "", made.stored)
    idempotency = submit.idempotency_for(idempotency_key, sent.dump(), source_request)
    with translation.at_request_fields(made.document):
        submitted = await submit.submit(context, permissions, made.job, None, idempotency)
    return {"submissionId": ids.submission_id(submitted.id, sent.submissionIdSuffix)}


@router.get("/{submission}/status")
async def get_spark_status(
    found: ViewedSubmission, context: ContextDep, request: Request
) -> dict[str, Any]:
    return await status_of(context, request, found[0])


@router.get("/{submission}/spec")
async def get_spark_spec(found: ViewedSubmission) -> dict[str, Any]:
    """The SparkApplication that it stands for, without variables."""
    return dict(found[1].content["spec"])


@router.get("/{submission}/driver")
async def get_spark_driver(found: ViewedSubmission, context: ContextDep) -> dict[str, Any]:
    job = (await to_thread(context.store.detail, found[0].id)).job
    if (driver := job.attempts.get(("driver", 0))) is None:
        return {}
    started = views.milliseconds(driver.started_at or driver.placed_at)
    return {"podName": driver.name, "startTime": started}


@router.get("/{submission}/describe", response_class=Response)
async def describe_spark_application(found: ViewedSubmission, context: ContextDep) -> Response:
    detail = await to_thread(context.store.detail, found[0].id)
    [summary] = await status.summaries(context, [detail.job])
    reason = summary.reason if summary.state is JobState.QUEUED else ""
    text = views.description(detail.job, found[1].content, detail.events, reason)
    return Response(text, media_type="application/octet-stream")


@router.delete("/{submission}")
async def delete_spark_application(
    submission: str, context: ContextDep, permissions: SignedIn
) -> dict[str, str]:
    """Cancel its job, and forget it. The job stays in Muster's own lists."""
    try:
        job, _ = await find(context, permissions, submission)
    except NotFound:
        return {"submissionId": submission}
    audit_middleware.annotate(job.id, submission)
    if not permissions.may_manage(job):
        raise Forbidden(f"only {job.submitter.user} or an admin of {job.queue} may delete it")
    await wrap_future(context.control.cancel(job.id, f"cancelled by {permissions.user}"))
    await to_thread(context.store.source_requests.remove, job.id)
    return {"submissionId": submission}


def _parse(body: bytes) -> SparkSubmission:
    """JSON or YAML, whatever it is labelled as."""
    return SparkSubmission.parse(parse_document(decode(body, _SOURCE), _SOURCE).data)
