"""Changes the size of a role, or what its tasks ask for."""

from __future__ import annotations

from muster.lifecycle.transitions import Transitions
from muster.model.job.resolved import ResolvedJob
from muster.model.resources import MEMORY, Resources
from muster.model.state.job import Job, Outcome


def with_more_memory(spec: ResolvedJob, name: str) -> ResolvedJob | None:
    """None if the role states no memory, or may have no more."""
    role, rule = spec.roles[name], spec.more_memory
    stated = role.resources.get(MEMORY, 0)
    if rule is None or not 0 < stated < rule.max:
        return None
    resources = Resources({**role.resources, MEMORY: min(int(stated * rule.factor), rule.max)})
    return spec.with_role(name, resources=resources)


def follow(moves: Transitions, job: Job, name: str) -> None:
    """Bring a running role to the size that the job's spec now gives it."""
    replicas = job.spec.roles[name].replicas
    job.owed = tuple(key for key in job.owed if key[0] != name or key[1] < replicas.max)
    for attempt in job.attempts.values():
        if attempt.role == name and attempt.index >= replicas.max:
            moves.stop(job, attempt, Outcome.RESIZED)
            if job.restart_state:
                job.restart_state.pausing.pop(attempt.task, None)
    awaited = job.awaited()
    for index in range(replicas.min):
        before = job.attempts.get((name, index))
        if (name, index) not in awaited and (before is None or before.left_on_request):
            if before is None or before.outcome is not None:
                job.owed += ((name, index),)
            else:  # it is still on its way out
                job.ensure_restart_state().pausing[before.task] = 0.0
