"""The route that stores an application's files."""

from __future__ import annotations

import tempfile
import time
import uuid
from asyncio import to_thread
from typing import BinaryIO

from fastapi import APIRouter, Request

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import AnySubmitter
from muster.api.compat.gateway.common import body_of
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.errors import Problem, Refused, Unavailable
from muster.model.units import MIB
from muster.protocols.gateway.uploads import upload_directory

router = APIRouter(route_class=StrictRoute)

_MAX = 4096 * MIB
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@router.post("/s3/{name}", openapi_extra={"requestBody": {"content": _BYTES}})
async def upload_spark_file(
    name: str, request: Request, permissions: AnySubmitter, context: ContextDep, folder: str = ""
) -> dict[str, str]:
    """Store the body with the server's own credentials, in a folder of the caller's."""
    if not context.gateway.s3Bucket:
        raise Refused(Problem("this server takes no uploads; MUSTER_GATEWAY names no `s3Bucket`"))
    folder = folder or f"{time.strftime('%Y%m%d', time.gmtime())}/{uuid.uuid4()}"
    location = upload_directory(context.gateway, permissions.user, folder, name)
    audit_middleware.annotate(url := f"{location}/{name}")
    try:
        with tempfile.TemporaryFile() as file:
            async for chunk in body_of(request, _MAX):
                await to_thread(file.write, chunk)
            await to_thread(_store, location, name, file)
    except OSError as error:
        raise Unavailable(f"cannot take the upload: {error.strerror}") from error
    return {"url": url}


def _store(location: str, name: str, file: BinaryIO) -> None:
    from muster.staging.storage import Location, StorageError, storage_errors  # slow to import

    file.seek(0)
    try:
        with storage_errors(f"store {name} in {location}"):
            Location(location).store(name, file, lambda _: None)
    except StorageError as error:
        raise Unavailable(str(error)) from error
