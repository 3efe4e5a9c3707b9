"""A sweep's members with their last metrics, and which of them is the best."""

from __future__ import annotations

import math
import time

from muster.accounting import reports
from muster.control.results.reader import MetricReader
from muster.model.auth.visibility import Visibility
from muster.model.errors import Conflict, InvalidInput, NotFound, suggestion
from muster.model.job.array import MAX_COMPARED
from muster.model.metrics import Objective, split_best
from muster.model.queue.prices import Prices
from muster.model.state.job import Job, JobState
from muster.model.views.results import Result, Results
from muster.store import JobFilter, Store


def find(reader: MetricReader, reference: str, scope: Visibility) -> Job:
    """The job that `SWEEP:best:METRIC` names."""
    name, by = split_best(reference) or (reference, "")
    sweep = reader.store.find(name, scope)
    if not (by := by or _usual_objective(sweep) or ""):
        raise NotFound(f"say by which metric, as in {name}:best:loss")
    try:
        found = results(reader, sweep, by, scope, None)
    except InvalidInput as error:
        raise NotFound(error.problems[0].message) from None
    if not found.is_final:
        raise Conflict(f"{name} has not finished, so its best is not known; wait or cancel it")
    if found.best is None:
        raise NotFound(f"no member of {name} has succeeded and printed {found.by}")
    return reader.store.find(found.best, scope)


def _usual_objective(sweep: Job) -> str | None:
    return array.stop_early.by if (array := sweep.spec.array) and array.stop_early else None


def results(
    reader: MetricReader, job: Job, by: str | None, scope: Visibility, prices: Prices | None
) -> Results:
    try:
        by = _usual_objective(job) if by is None else by
        objective = None if by is None else Objective.parse(by)
    except ValueError as error:
        raise InvalidInput.at(("by",), str(error)) from None
    sweeps = with_reruns(store := reader.store, job, scope)
    rows, wanted = [], objective.metric if objective else None
    for member in members(store, sweeps, scope):
        found = reader.last_values(member, wanted)
        used = reports.total(store.ledger.of_job(member.id, time.time()), prices)
        rows.append(
            Result(
                id=member.id,
                name=member.spec.name,
                state=member.state,
                stopped_early=member.skipped and member.started_at is not None,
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


def with_reruns(store: Store, job: Job, scope: Visibility) -> list[Job]:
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


def members(store: Store, parents: list[Job], scope: Visibility) -> list[Job]:
    """A member that ran again takes its own place."""
    if parents[0].progress is None:
        return parents
    found: dict[int, Job] = {}
    for parent in parents:
        page, more = store.page(JobFilter(member_of=parent.id, within=scope), None, MAX_COMPARED)
        found |= {member.member_index or 0: member for member in page}
        if more is not None or len(found) > MAX_COMPARED:
            raise Conflict(f"results are for at most {MAX_COMPARED:,} members; name one of them")
    return [found[index] for index in sorted(found)]
