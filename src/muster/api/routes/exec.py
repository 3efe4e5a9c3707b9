"""The routes that run a command inside a task. Output is one reply, and input many requests.

That needs nothing but HTTP, from clients and from the proxies in between.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import StreamingResponse

from muster.api import views
from muster.api.auth import audit_middleware
from muster.api.auth.authorization import OwnJob, SignedIn
from muster.api.auth.middleware import Caller
from muster.api.auth.rate_limit import release_slot
from muster.api.context import Context, ContextDep
from muster.api.requests import ExecRequest, StrictRoute
from muster.frameworks import framework_of, scripts
from muster.frameworks.lead_and_workers import LeadAndWorkers
from muster.model.errors import Conflict, InvalidInput, MusterError, NotFound, quoted, suggestion
from muster.model.state.job import Attempt, AttemptState
from muster.model.units import MIB
from muster.model.views.exec import Command, ExecRecord, Exited, Input, Opened, Printed, Resize
from muster.model.views.stream import HEARTBEAT_EVERY
from muster.store import JobDetail

router = APIRouter(tags=["jobs"], route_class=StrictRoute)

_BUFFERED = 16  # pieces, in each direction
_encode = msgspec.json.Encoder().encode_lines
_Id = Annotated[str, Path(pattern="^[A-Za-z0-9_-]{16,64}$", description="A new random id.")]
_Size = Annotated[int | None, Query(ge=1, le=65535)]


@dataclass(slots=True)
class _Session:
    user: str
    pieces: asyncio.Queue[Input | None] = field(default_factory=lambda: asyncio.Queue(_BUFFERED))
    last_received: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    async def stdin(self) -> AsyncIterator[Input]:
        while (piece := await self.pieces.get()) is not None:
            yield piece


_sessions: dict[str, _Session] = {}


@router.post("/jobs/{job}/exec/{session}", response_class=StreamingResponse)
async def execute(
    job: OwnJob, session: _Id, request: ExecRequest, context: ContextDep, caller: Caller
) -> StreamingResponse:
    """Run a command in a task.

    Each line's `type` is `opened`, then `printed` (`stream` 1 or 2, Base64 `data`) and, last of
    all, `exited` (`code`, or `problem`). Skip blank lines.
    """
    context.require_leader()
    attempt = _running(await asyncio.to_thread(context.store.detail, job.id), request.task)
    # Only the program is recorded, since its arguments may be secrets.
    audit_middleware.annotate(detail=f"{request.command[0]} in {attempt.task}")
    if session in _sessions:
        raise Conflict("this command is running already")
    if isinstance(framework_of(job.spec), LeadAndWorkers):
        request = request.model_copy(update={"command": scripts.joining(request.command)})
    records = _run(context, attempt, request, session, _Session(caller.user))
    return StreamingResponse(records, media_type="application/x-ndjson")


@router.post("/exec/{session}/{number}", status_code=204)
@audit_middleware.read_only
async def send_input(
    session: _Id,
    number: int,
    request: Request,
    caller: SignedIn,
    columns: _Size = None,
    rows: _Size = None,
) -> None:
    """Send the next piece of input, counted from 1: bytes, a terminal's size, or nothing to end."""
    data = bytearray()
    async for chunk in request.stream():
        if len(data := data + chunk) > MIB:
            raise InvalidInput.at((), "send at most 1Mi at a time")
    known = _sessions.get(session)
    if known is None or known.user != caller.user:
        raise NotFound("the command has ended")
    if number > known.last_received:  # otherwise it is a retry
        known.last_received = number
        release_slot()  # the command may not be reading
        piece = Resize(columns, rows) if columns and rows else bytes(data) or None
        waits = [asyncio.create_task(w) for w in (known.pieces.put(piece), known.ended.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()


def _running(detail: JobDetail, task: str | None) -> Attempt:
    job = detail.job
    ordered = views.sorted_attempts(job, list(job.attempts.values()))
    running = [attempt for attempt in ordered if attempt.state is AttemptState.RUNNING]
    if not running:
        raise Conflict(f"{job.spec.name} ({job.id}) is {job.state}, and has no running task")
    if found := next((a for a in running if task in (None, a.task, a.role)), None):
        return found
    hint = suggestion(task or "", [attempt.task for attempt in running[:1000]])
    raise InvalidInput.at(("task",), f"no task {quoted(task)} is running; {hint}")


async def _run(
    context: Context, attempt: Attempt, request: ExecRequest, key: str, session: _Session
) -> AsyncIterator[bytes]:
    records: asyncio.Queue[ExecRecord] = asyncio.Queue(_BUFFERED)

    async def run() -> None:
        command = Command(request.command, session.stdin() if request.stdin else None, request.tty)
        try:
            code = await context.backends.of(attempt).execute(
                attempt, command, lambda stream, data: records.put(Printed(stream, data))
            )
            await records.put(Exited(code))
        except (MusterError, OSError) as error:
            await records.put(Exited(None, str(error)))

    _sessions[key] = session
    running = asyncio.create_task(run())
    try:
        record: ExecRecord = Opened()
        yield _encode([record])
        while not isinstance(record, Exited):
            try:
                record = await asyncio.wait_for(records.get(), HEARTBEAT_EVERY)
                yield _encode([record])
            except TimeoutError:
                if running.done():
                    running.result()
                yield b"\n"
    finally:
        del _sessions[key]
        session.ended.set()
        running.cancel()
