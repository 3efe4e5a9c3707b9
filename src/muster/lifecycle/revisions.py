"""Which revision a service is to run. Its tasks then follow, a few at a time."""

from __future__ import annotations

from muster.lifecycle.transitions import Transitions
from muster.model.errors import Conflict
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Job
from muster.model.state.service import ServiceState

_KEPT = 5  # proven revisions


def update(
    moves: Transitions, job: Job, serving: ServiceState, spec: ResolvedJob, by: str, now: float
) -> None:
    serving.latest += 1
    _switch(moves, job, serving, serving.latest, spec)
    serving.setback = ""
    moves.note(job, now, "updating", f"to revision {job.revision}, {by}")


def fallback(job: Job, serving: ServiceState) -> int | None:
    return next((r for r in reversed(serving.proven) if r != job.revision), None)


def roll_back(
    moves: Transitions, job: Job, serving: ServiceState, to: int, why: str, now: float
) -> None:
    if to == job.revision:
        return
    if to not in serving.proven:
        kept = ", ".join(str(r) for r in serving.proven if r != job.revision) or "none"
        raise Conflict(f"{job.spec.name} has no revision {to} to go back to; it has {kept}")
    left = job.revision
    del serving.proven[serving.proven.index(to) + 1 :]  # so that the next rollback goes further
    _switch(moves, job, serving, to, serving.earlier[to])
    serving.setback = f"revision {left} was rolled back: {why}"
    moves.note(job, now, "rollback", f"from revision {left} to {to}: {why}")


def prove(moves: Transitions, job: Job, serving: ServiceState, now: float) -> None:
    """Every task is healthy, and of the current revision."""
    if job.revision not in serving.proven:
        serving.proven = [*serving.proven, job.revision][-_KEPT:]
        moves.note(job, now, "healthy", f"all tasks of revision {job.revision} are healthy")
    if unneeded := serving.earlier.keys() - serving.proven:
        serving.earlier = {r: spec for r, spec in serving.earlier.items() if r not in unneeded}
        moves.changes.jobs[job] = None


def _switch(
    moves: Transitions, job: Job, serving: ServiceState, revision: int, spec: ResolvedJob
) -> None:
    serving.earlier[job.revision] = job.spec
    serving.earlier.pop(revision, None)
    job.revision, job.spec = revision, spec
    serving.trial_failures = 0
    for role_health in serving.roles.values():  # the pauses were for the other revision's faults
        role_health.streak, role_health.pauses, role_health.waiting_since = 0, [], None
    moves.changes.revised[job] = None
