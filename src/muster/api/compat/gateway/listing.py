"""The routes about all submissions, and about the server."""

from __future__ import annotations

import json
from asyncio import to_thread
from typing import Any

from fastapi import APIRouter, Request, Response

from muster._version import __version__
from muster.api.auth.authorization import SignedIn
from muster.api.compat.gateway.common import PROTOCOL, status_of
from muster.api.context import Context, ContextDep
from muster.api.requests import StrictRoute
from muster.model.auth.visibility import Visibility
from muster.protocols.gateway import views
from muster.store.jobs.source_requests import SourceRequestFilter

router = APIRouter(route_class=StrictRoute)

_MAX_LISTED = 10_000  # the protocol has no pages
_STRIDE = 500


@router.get("/spark/mySubmissions")
async def list_own_spark_applications(
    context: ContextDep, permissions: SignedIn, request: Request
) -> dict[str, Any]:
    scope = permissions.scope if permissions.private else Visibility(permissions.user)
    return {"submissions": await _summaries(context, request, scope, "")}


@router.get("/admin/submissions", response_class=Response)
async def list_spark_applications(
    context: ContextDep, permissions: SignedIn, request: Request, name: str = ""
) -> Response:
    """All that the caller may see, as one JSON object a line."""
    summaries = await _summaries(context, request, permissions.scope, name)
    lines = "".join(f"{json.dumps(summary)}\n" for summary in summaries)
    return Response(lines, media_type="application/x-ndjson")


@router.get("/admin/version")
async def get_gateway_version(_: SignedIn) -> dict[str, str]:
    return {"version": __version__}


@router.get("/healthcheck/status")
async def get_gateway_health(_: SignedIn) -> dict[str, str]:
    return {"status": "OK"}


async def _summaries(
    context: Context, request: Request, scope: Visibility, name: str
) -> list[dict[str, Any]]:
    wanted, before = SourceRequestFilter(PROTOCOL, scope, name_prefix=name), None
    found: list[dict[str, Any]] = []
    while len(found) < _MAX_LISTED:
        if not (
            page := await to_thread(context.store.source_requests.page, wanted, before, _STRIDE)
        ):
            break
        for each in (each for each in page if name in ("", each.source_request.name)):
            summary = views.summary(each.job, each.source_request.name, each.source_request.content)
            found.append(summary | await status_of(context, request, each.job))
        before = page[-1].serial
    return found[:_MAX_LISTED]
