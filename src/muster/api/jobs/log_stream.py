"""A job's output and events as one stream, which a client can resume after any break."""

from __future__ import annotations

import time
from asyncio import to_thread
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from itertools import chain

import msgspec

from muster.api.context import Context
from muster.api.jobs import status
from muster.api.jobs.log_reader import LogReader, MembersReader
from muster.api.requests import StreamRequest
from muster.archive.reader import MergedLogs
from muster.model.errors import InvalidInput, MusterError, quoted, suggestion
from muster.model.state.job import Job, JobState
from muster.model.units import MIB
from muster.model.views.stream import HEARTBEAT_EVERY, End, Record, Waiting

_BATCH_SIZE = MIB
# A change of state wakes a stream at once. Output is polled, less often while there is none.
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.01, 0.25

_encoder = msgspec.json.Encoder()


def check_selection(job: Job, request: StreamRequest) -> None:
    if job.progress and (request.task or request.attempt):
        field = "task" if request.task else "attempt"
        raise InvalidInput.at((field,), f"name one member; `muster ls --of {job.id}` lists them")
    if request.task is not None and request.task not in job.spec.roles:
        roles = job.spec.roles.items()
        tasks = [f"{name}-{index}" for name, role in roles for index in range(role.replicas.max)]
        if request.task not in tasks:
            hint = suggestion(request.task, tasks[:1000])
            raise InvalidInput.at(("task",), f"the job has no {quoted(request.task)}; {hint}")
    more_may_come = request.follow and not job.state.finished
    if (request.attempt or 0) > job.last_attempt and not more_may_come:
        so_far = f"its last is {job.last_attempt}" if job.last_attempt else "it has not started"
        raise InvalidInput.at(("attempt",), f"the job has no attempt {request.attempt}; {so_far}")


async def reader_of(
    context: Context, job: Job, request: StreamRequest
) -> tuple[LogReader | MembersReader, bool]:
    """And whether it reads the archive alone."""
    may_be_archived = job.state.finished and not context.leads
    archived = may_be_archived and await to_thread(context.store.logs.is_whole, job.id)
    logs = MergedLogs(context.archive, None if archived else context.backends)
    if job.progress:
        return MembersReader(context.store, logs, request), archived
    return LogReader(logs, request), archived


async def stream(context: Context, job: Job, request: StreamRequest) -> AsyncIterator[bytes]:
    """Raises if the first batch cannot be read. A later failure cuts the stream, and the client
    gets the error when it resumes."""
    reader, archived = await reader_of(context, job, request)
    batches = (_archived if archived else _live)(context, job.id, reader, request)
    first = await anext(batches, b"")

    async def all_batches() -> AsyncIterator[bytes]:
        async with aclosing(batches):
            yield first
            with suppress(MusterError):
                async for batch in batches:
                    yield batch

    return all_batches()


async def _archived(
    context: Context, job_id: str, reader: LogReader | MembersReader, _: StreamRequest
) -> AsyncGenerator[bytes]:
    detail = await to_thread(context.store.detail, job_id)
    records = chain(reader.poll(detail, drain=True), [End(detail.job.state)])
    while batch := await to_thread(_take_batch, records):
        yield batch


async def _live(
    context: Context, job_id: str, reader: LogReader | MembersReader, request: StreamRequest
) -> AsyncGenerator[bytes]:
    interval, sent_at, changed, cause = _MIN_POLL_INTERVAL, time.monotonic(), True, None
    with context.subscriptions.subscribe(job_id) as subscription:
        while not context.subscriptions.closed:
            if changed:
                detail = await to_thread(context.store.detail, job_id)
            last = detail.job.state.finished or not request.follow
            records = reader.poll(detail, drain=last)
            while batch := await to_thread(_take_batch, records):
                yield batch
                interval, sent_at = _MIN_POLL_INTERVAL, time.monotonic()
            if last:
                yield _encoder.encode_lines([End(detail.job.state)])
                return

            queued = detail.job.state is JobState.QUEUED
            why = await status.explain(context, job_id) if queued else None
            if why and why.cause != cause:
                yield _encoder.encode_lines([Waiting(why.reason)])
            cause = why and why.cause
            if time.monotonic() - sent_at >= HEARTBEAT_EVERY:
                yield b"\n"
                sent_at = time.monotonic()
            timeout = HEARTBEAT_EVERY if queued else 0 if reader.behind else interval
            changed = await subscription.wait(timeout)
            interval = min(interval * 2, _MAX_POLL_INTERVAL)


def _take_batch(records: Iterator[Record]) -> bytes:
    batch = bytearray()
    for record in records:
        batch += _encoder.encode_lines([record])
        if len(batch) >= _BATCH_SIZE:
            break
    return bytes(batch)
