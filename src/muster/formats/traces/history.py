"""Turns what an installation has run into a workload that replays it."""

from __future__ import annotations

from dataclasses import replace

from muster.model.errors import InvalidInput, Problem
from muster.model.simulation.history import History, HistoryJob
from muster.model.simulation.workload import Action, Arrival, TimedAction, Workload
from muster.model.state.job import Submitter
from muster.model.units import counted


def replay(history: History) -> Workload:
    """Time 0 is the first submission. Jobs are named `name#id`."""
    if not history.jobs:
        raise InvalidInput(Problem("no job was submitted in that time, so there is none to replay"))
    origin = min(job.submitted_at for job in history.jobs)
    names: dict[str, str] = {}
    arrivals, cancellations = [], []
    for job in sorted(history.jobs, key=lambda job: job.submitted_at):
        after = tuple(names[other] for other in job.after if other in names)
        name = names[job.id] = f"{job.spec.name}#{job.id}"
        submitter = Submitter(job.user, job.groups, job.namespace)
        at = job.submitted_at - origin
        arrivals.append(Arrival(name, job.spec, submitter, at, _run_time(job), after))
        if job.ran is None and job.finished_at is not None:
            cancellations.append(
                TimedAction(max(job.finished_at - origin, at), Action.CANCEL, name)
            )

    notes = [
        "jobs run on today's nodes, all of them up",
        "each job succeeds after as long as it really ran, however it really ended",
    ]
    unfinished = sum(not job.state.finished for job in history.jobs)
    if unfinished:
        notes.append(f"the replay stops at the present, with {counted(unfinished, 'job')} live")
    return Workload(
        [replace(node, ready=True, cordoned=False, load=None) for node in history.nodes],
        history.queues,
        arrivals,
        cancellations,
        until=max(history.taken_at - origin, arrivals[-1].at) if unfinished else None,
        origin=origin,
        notes=notes,
    )


def _run_time(job: HistoryJob) -> float | None:
    if job.ran is None or not job.state.finished:
        return None
    # `ran` sums all its runs, and the replay does that work in one.
    return min(job.ran, job.spec.timeout or job.ran)
