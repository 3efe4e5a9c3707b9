"""Tasks that are no part of their job's gang, but must run: those of a role with `run_all`."""

from __future__ import annotations

from muster.lifecycle.transitions import Transitions
from muster.model.job.pod_patch import readiness_probe
from muster.model.state.job import Attempt, Job, Outcome


def owe_due(transitions: Transitions, job: Job) -> None:
    """Ask for the tasks of each role whose turn has come."""
    for name, role in job.spec.roles.items():
        size = role.replicas
        is_due = size.run_all and size.min < size.max and job.ending is None
        if is_due and not _has_begun(job, name) and not _unmet(job, name):
            job.owed += tuple((name, index) for index in range(size.min, size.max))
            transitions.changes.jobs[job] = None


def is_held(job: Job, role: str) -> bool:
    """Whether it still waits for other roles."""
    return bool(job.spec.roles[role].starts_after) and not _has_begun(job, role)


def describe_wait(job: Job) -> str | None:
    held = _first_held(job)
    return held and f"role {held[0]} starts once {held[1]} {_STATES[held[2]][0]}"


def describe_unstarted(job: Job) -> str | None:
    """For a job whose tasks have all ended."""
    held = _first_held(job)
    return held and f"role {held[0]} never started, since {held[1]} {_STATES[held[2]][1]}"


_STATES = {"ready": ("is ready", "was never ready"), "succeeded": ("has succeeded", "failed")}


def _first_held(job: Job) -> tuple[str, str, str] | None:
    held = (role for role in job.spec.roles if is_held(job, role))
    return next(((role, *unmet) for role in held if (unmet := _unmet(job, role))), None)


def _has_begun(job: Job, role: str) -> bool:
    first = role, job.spec.roles[role].replicas.min
    return first in job.attempts or first in job.owed


def _unmet(job: Job, role: str) -> tuple[str, str] | None:
    for other, state in job.spec.roles[role].starts_after.items():
        size = job.spec.roles[other].replicas
        count = (size.min if state == "ready" else size.required) or size.max
        tasks = (job.attempts.get((other, index)) for index in reversed(range(count)))
        if not all(task and _has_reached(job, task, state) for task in tasks):
            return other, state
    return None


def _has_reached(job: Job, task: Attempt, state: str) -> bool:
    if task.outcome is not None or state == "succeeded":
        return task.outcome is Outcome.SUCCEEDED
    if readiness_probe(job.spec, task.role):
        return task.passed_probe
    return task.started_at is not None
