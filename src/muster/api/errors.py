"""Gives every error response the same JSON shape."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from muster.api.requests import body_problems
from muster.model.errors import Busy, InvalidInput, MusterError, NotFound, Throttled, quoted
from muster.model.views.errors import ErrorReply

ERROR_REPLIES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is wrong, and changed nothing."},
    "5XX": {"model": ErrorReply, "description": "The server failed. The request may be repeated."},
}


def error_response(
    error: MusterError, headers: Mapping[str, str] | None = None, status: int | None = None
) -> Response:
    reply = ErrorReply.of(error)
    if isinstance(error, Busy):
        headers = {"Retry-After": "1", **(headers or {})}
    elif isinstance(error, Throttled):
        headers = {"Retry-After": str(error.retry_after), **(headers or {})}
    return Response(json.dumps(asdict(reply)), status or reply.status, headers, "application/json")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(MusterError)
    async def expected(_: Request, error: MusterError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return error_response(body_problems(request, error))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code in (404, 405):
            route = f"{request.method} {quoted(request.url.path)}"
            problem: MusterError = NotFound(f"there is no {route}; /v1/openapi.json lists them")
        else:
            problem = InvalidInput.at((), error.detail)
        return error_response(problem, error.headers, error.status_code)

    @app.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> Response:
        # The HTTP server logs the traceback.
        return error_response(MusterError(f"the server hit a bug ({error!r}); its log has more"))
