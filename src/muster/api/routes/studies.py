"""The routes that say what a job achieved, how it was made, and what it left."""

from __future__ import annotations

import json
from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from muster.api.auth.authorization import OwnJob, SignedIn, ViewedJob
from muster.api.context import Context, ContextDep
from muster.api.jobs import results
from muster.api.requests import StrictRoute
from muster.control.results import curves, table
from muster.log_files import RUNTIME
from muster.model.errors import NotFound
from muster.model.job.redaction import redacted
from muster.model.state.job import Job
from muster.model.views.results import CurveSet, Provenance, Results
from muster.staging.plan import VARIABLE, resolved

router = APIRouter(prefix="/jobs/{job}", tags=["jobs"], route_class=StrictRoute)

_SHOWN_DIGITS = 12  # whoever knows all of a snapshot's digest can run it
_Metric = Annotated[str | None, Query(max_length=80, description="Such as loss.")]
_BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


@router.get("/results")
async def get_results(
    job: ViewedJob, context: ContextDep, permissions: SignedIn, by: _Metric = None
) -> Results:
    """A sweep's members, with the last metrics that each printed. Reruns are part of the sweep."""
    reader, prices = results.reader(context), context.settings.prices
    return await to_thread(table.results, reader, job, by, permissions.visibility, prices)


@router.get("/curves")
async def get_curves(
    job: ViewedJob, context: ContextDep, permissions: SignedIn, metric: _Metric = None
) -> CurveSet:
    """A job's metrics over its steps, or those of a sweep's first 100 members."""
    reader = results.reader(context)
    return await to_thread(curves.curves, reader, job, metric, permissions.visibility)


@router.get("/provenance")
async def get_provenance(job: ViewedJob, context: ContextDep, permissions: SignedIn) -> Provenance:
    """Where a job came from, and what its first task last ran with."""
    context.prefer_leader()
    return await to_thread(_provenance, context, job, permissions.owns(job))


@router.get("/code", response_class=Response, responses=_BYTES)
async def get_code(job: OwnJob, context: ContextDep) -> Response:
    """The snapshot that it was submitted with, as it was uploaded."""
    code, origin = context.backends.services.code, await to_thread(context.store.origin, job)
    with suppress(FileNotFoundError):
        if origin and origin.code and job.revision == 1:
            snapshot = await to_thread(code.read, origin.code)
            return Response(snapshot, media_type="application/octet-stream")
    raise NotFound(f"no code was kept of {job.spec.name} ({job.id})")


@router.get("/checkpoints", response_class=StreamingResponse, responses=_BYTES)
async def get_checkpoints(job: OwnJob, context: ContextDep) -> StreamingResponse:
    """Its checkpoint directory as a tar archive. For a job in pods, the reply is 409."""
    backends = context.backends
    if not (attempts := (await to_thread(context.store.detail, job.id)).attempts):
        raise NotFound(f"{job.spec.name} ({job.id}) has run no task")
    pieces = backends.of(attempts[-1]).pack_checkpoints(job)
    first = await anext(pieces, b"")  # so that an error still has a status

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    return StreamingResponse(whole(), media_type="application/octet-stream")


def _provenance(context: Context, job: Job, is_owner: bool) -> Provenance:
    origin, runtime, saved = context.store.origin(job), {}, None
    attempts = context.store.detail(job.id).attempts if job.last_attempt else []
    last = next((a for a in reversed(attempts) if job.is_first(a) and a.started_at), None)
    if last and context.leads:
        home = context.backends.services.home
        with suppress(OSError, ValueError):
            path = home.work_directory_of(job.id) / "checkpoints"
            saved = str(path) if any(path.glob("*")) else None
            runtime = json.loads((home.directory_of(last) / RUNTIME).read_bytes())
    code = origin if job.revision == 1 and not job.spec.live_code else None
    spec, directory = redacted(job.spec, for_owner=is_owner), origin.directory if origin else ""
    own = {} if job.progress else {"MUSTER_JOB": job.id, "MUSTER_JOB_NAME": spec.name}
    locate = partial(resolved, variables=spec.env | own, directory=directory)
    outputs = {name: locate(location) for name, location in spec.outputs.items()}
    return Provenance(
        directory=directory or None,
        commit=code.commit if code else None,
        dirty=code.dirty if code else None,
        code=code.code[:_SHOWN_DIGITS] if code and code.code else None,
        python=runtime.get("python"),
        packages=runtime.get("packages", {}),
        image=runtime.get("image") or (last.image if last else None) or None,
        backend=last.backend if last else None,
        in_pods=bool(last and context.leads and context.backends.of(last).capabilities.needs_image),
        outputs={} if job.progress and VARIABLE.search(str(outputs)) else outputs,
        own_directory=spec.output_sharing.folder if spec.output_sharing else None,
        checkpoint_store=spec.checkpoint_store and locate(spec.checkpoint_store),
        checkpoints=saved,
    )
