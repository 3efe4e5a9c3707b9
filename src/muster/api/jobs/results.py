"""A sweep's members with the metrics in their logs. Nothing is stored, so a job pays nothing."""

from __future__ import annotations

import math
import time
from asyncio import to_thread
from collections.abc import Iterator

from muster.accounting import reports
from muster.api.context import Context
from muster.archive.reader import MergedLogs
from muster.backends.protocol import LogSource
from muster.model import metrics
from muster.model.auth.visibility import Visibility
from muster.model.errors import Conflict, InvalidInput, NotFound, suggestion
from muster.model.metrics import MAX_METRICS, Objective
from muster.model.state.job import Attempt, Job, JobState
from muster.model.views.results import Result, Results
from muster.store import JobFilter, Store

MAX_MEMBERS = 10_000
_PIECE = 1 << 16  # the end of each log is read for all metrics, and the rest for the one named
_OVERLAP = 1 << 14  # more than the longest line that counts


async def results(context: Context, job: Job, by: str | None, scope: Visibility) -> Results:
    try:
        objective = None if by is None else Objective.parse(by)
    except ValueError as error:
        raise InvalidInput.at(("by",), str(error)) from None
    logs = MergedLogs(context.archive, context.backends)
    return await to_thread(_results, context, logs, job, objective, scope)


async def find(context: Context, reference: str, scope: Visibility) -> Job:
    """Like the store's, which does not know `SWEEP:best:METRIC`."""
    if (split := metrics.split_best(reference)) is None:
        return await to_thread(context.store.find, reference, scope)
    name, by = split
    if not by:
        raise NotFound(f"say by which metric, as in {name}:best:loss")
    sweep = await to_thread(context.store.find, name, scope)
    try:
        found = await results(context, sweep, by, scope)
    except InvalidInput as error:
        raise NotFound(error.problems[0].message) from None
    if not found.is_final:
        raise Conflict(f"{name} has not finished, so its best is not known; wait or cancel it")
    if found.best is None:
        raise NotFound(f"no member of {name} has succeeded and printed {found.by}")
    return await to_thread(context.store.find, found.best, scope)


def _results(
    context: Context, logs: LogSource, job: Job, objective: Objective | None, scope: Visibility
) -> Results:
    sweeps, prices = _with_reruns(context.store, job, scope), context.settings.prices
    rows, wanted = [], objective.metric if objective else None
    for member in _members(context.store, sweeps, scope):
        found = _last_values(context.store, logs, member, wanted)
        used = reports.total(context.store.ledger.of_job(member.id, time.time()), prices)
        rows.append(
            Result(
                id=member.id,
                name=member.spec.name,
                state=member.state,
                values=member.values,
                metrics={name: v if math.isfinite(v) else None for name, v in found.items()},
                cpu_hours=used.cpu_hours,
                gpu_hours=used.gpu_hours,
                cost=used.cost,
            )
        )
    best = None
    if objective:
        known = {name for row in rows for name in row.metrics}
        if known and objective.metric not in known and job.state.finished:
            hint = suggestion(objective.metric, sorted(known))
            raise InvalidInput.at(("by",), f"no member has printed {objective.metric}; {hint}")
        rows.sort(key=lambda row: objective.rank(row.metrics.get(objective.metric)))
        rated = (row for row in rows if row.metrics.get(objective.metric) is not None)
        best = next((row.id for row in rated if row.state is JobState.SUCCEEDED), None)
    return Results(
        members=tuple(rows),
        by=wanted,
        best=best,
        is_final=all(sweep.state.finished for sweep in sweeps),
        currency=prices.currency if prices else None,
    )


def _with_reruns(store: Store, job: Job, scope: Visibility) -> list[Job]:
    """Oldest first."""
    if job.spec.array is None or job.spec.schedule:
        return [job]
    alike = JobFilter(name=job.spec.name, user=job.submitter.user, within=scope)
    found = {other.id: other for other in store.page(alike, None, 1000)[0] if _is_rerun(other, job)}
    return sorted((found | {job.id: job}).values(), key=lambda sweep: sweep.submitted_at)


def _is_rerun(one: Job, other: Job) -> bool:
    """Of the other, or the reverse, or both of a third."""
    if not (one.spec.array and other.spec.array):
        return False
    firsts = one.spec.array.first_submitted_at, other.spec.array.first_submitted_at
    return any(firsts) and (firsts[0] or one.submitted_at) == (firsts[1] or other.submitted_at)


def _members(store: Store, parents: list[Job], scope: Visibility) -> list[Job]:
    """A member that ran again takes its own place."""
    if parents[0].progress is None:
        return parents
    found: dict[int, Job] = {}
    for parent in parents:
        members, more = store.page(JobFilter(member_of=parent.id, within=scope), None, MAX_MEMBERS)
        found |= {member.member_index or 0: member for member in members}
        if more is not None or len(found) > MAX_MEMBERS:
            raise Conflict(f"results are for at most {MAX_MEMBERS:,} members; name one of them")
    return [found[index] for index in sorted(found)]


def _last_values(store: Store, logs: LogSource, job: Job, wanted: str | None) -> dict[str, float]:
    """From each role's first task, in the order of roles, and from its last attempt back."""
    roles, found = [*job.spec.roles], dict[str, float]()
    firsts = [attempt for attempt in store.detail(job.id).attempts if attempt.index == 0]
    for attempt in sorted(firsts, key=lambda attempt: (roles.index(attempt.role), -attempt.number)):
        for position, text in enumerate(_pieces(logs, attempt)):
            if position and (wanted is None or wanted in found):
                break
            if position and wanted and wanted.rpartition("_")[2] not in text.lower():
                continue
            for name, value in metrics.printed(text):
                if name == wanted or (not position and len(found) < MAX_METRICS):
                    found.setdefault(name, value)
    return dict(reversed(found.items()))


def _pieces(logs: LogSource, attempt: Attempt) -> Iterator[str]:
    """Whole lines, from the log's end to its start. A line that is cut may hold a cut number."""
    end = size = logs.log_size(attempt)
    while end > 0:
        start = max(end - _PIECE, 0)
        offset, data = logs.read_log(attempt, start, end - start)
        if offset >= end or not data:  # the rest was dropped
            return
        while (at := offset + len(data)) < end and (more := logs.read_log(attempt, at, _PIECE)[1]):
            data += more
        lines = data[: end - offset].replace(b"\r", b"\n")
        if end < size or attempt.outcome is None:
            lines = lines.rpartition(b"\n")[0]
        yield (lines.partition(b"\n")[2] if offset else lines).decode(errors="replace")
        end = start + _OVERLAP if offset == start > 0 else 0
