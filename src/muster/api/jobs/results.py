"""Finds a job by any of its names, and reads its metrics."""

from __future__ import annotations

from asyncio import to_thread

from muster.api.context import Context
from muster.archive.reader import MergedLogs
from muster.control.results import table
from muster.control.results.reader import MetricReader
from muster.model.auth.visibility import Visibility
from muster.model.metrics import split_best
from muster.model.state.job import Job


def reader(context: Context) -> MetricReader:
    backends = context.backends
    return MetricReader(
        context.store, MergedLogs(context.archive, backends), backends.services.home
    )


async def find(context: Context, reference: str, scope: Visibility) -> Job:
    """Like the store's, which does not know `SWEEP:best:METRIC`."""
    if split_best(reference):
        return await to_thread(table.find, reader(context), reference, scope)
    return await to_thread(context.store.find, reference, scope)
