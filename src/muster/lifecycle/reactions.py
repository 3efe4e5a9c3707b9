"""Reads a job's rules: what an event calls for, and whether the job is done."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from muster.lifecycle import turns
from muster.model.job.recovery import ALWAYS
from muster.model.job.resolved import ResolvedCompletion, ResolvedJob, ResolvedReaction
from muster.model.state.job import Attempt, Job, Outcome
from muster.model.units import counted

OWN_FAILURES = frozenset({Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.CANNOT_START})
_RESTARTS_BY_DEFAULT = 3
_MAX_PAUSE = 300.0
_EVENTS: dict[Outcome | None, set[str]] = {
    Outcome.SUCCEEDED: {"succeeded"},
    Outcome.FAILED: {"failed"},
    Outcome.OUT_OF_MEMORY: {"failed", "out_of_memory"},
    Outcome.LOST: {"lost"},
}


def to_end(spec: ResolvedJob, attempt: Attempt) -> ResolvedReaction | None:
    events = _EVENTS.get(attempt.outcome, set())
    for reaction in (*spec.roles[attempt.role].on, *spec.on):
        named = events.intersection(reaction.event or ("failed",))
        if named and (not reaction.exit_codes or attempt.exit_code in reaction.exit_codes):
            return reaction
    return None


def to_event(spec: ResolvedJob, event: str) -> ResolvedReaction | None:
    """For an event of the whole job."""
    return next((reaction for reaction in spec.on if event in reaction.event), None)


def allowed_restarts(spec: ResolvedJob, reaction: ResolvedReaction | None) -> float:
    if reaction is None:
        return spec.retries
    if reaction.retries is None:
        return spec.retries or _RESTARTS_BY_DEFAULT
    return math.inf if reaction.retries == ALWAYS else int(reaction.retries)


def pause_before(restart: int, backoff: float | None = None) -> float:
    """The first restart is immediate, so the gang keeps its nodes; then 2s, 4s, 8s and so on."""
    doubled = 2.0 ** min(restart - 1, 16)
    if backoff is not None:
        return min(backoff * doubled, max(backoff, _MAX_PAUSE))
    return 0.0 if restart <= 1 else min(doubled, _MAX_PAUSE)


def is_permanent(spec: ResolvedJob, attempt: Attempt) -> bool:
    declared = attempt.outcome is Outcome.FAILED and attempt.exit_code in spec.exit_codes.permanent
    return attempt.outcome is Outcome.CANNOT_START or declared


def is_transient(spec: ResolvedJob, attempt: Attempt) -> bool:
    return attempt.outcome is Outcome.FAILED and attempt.exit_code in spec.exit_codes.transient


def is_free(job: Job, attempt: Attempt) -> bool:
    """Whether restarting after it costs no retry: the platform's fault, or a transient one."""
    lost_at = job.restart_state.lost_at if job.restart_state else None
    started_at = attempt.started_at
    saw_loss = lost_at is not None and started_at is not None and started_at <= lost_at
    by_platform = attempt.outcome is Outcome.LOST or (attempt.lost_peer and saw_loss)
    return by_platform or is_transient(job.spec, attempt)


def completed(job: Job, attempt: Attempt) -> str | None:
    """Why the job is done, now that this task has succeeded."""
    spec = job.spec
    for completion, roles, whose in _completion_rules(job, attempt.role):
        needed = completion.min_succeeded
        if needed and _count(job, roles, {Outcome.SUCCEEDED}) >= needed:
            return f"{counted(needed, 'task')}{whose} succeeded"
    chiefs = spec.completion.roles if spec.completion else ()
    if attempt.role in chiefs:
        theirs = (a for a in job.attempts.values() if a.role in chiefs)
        done = all(a.outcome not in (None, *OWN_FAILURES) or job.tolerates(a) for a in theirs)
        done = done and not any(turns.is_held(job, role) for role in chiefs)
        if done and not any(role in chiefs for role, _ in job.awaited()):
            return f"{' and '.join(chiefs)} succeeded"
    return None


def is_tolerated(job: Job, attempt: Attempt) -> bool:
    """Whether the run goes on without this failed task."""
    if job.spec.completion and attempt.role in job.spec.completion.roles:
        return False
    for completion, roles, _ in _completion_rules(job, attempt.role):
        if completion.min_failed:
            return _count(job, roles, OWN_FAILURES) < completion.min_failed
    return False


def shortfall(job: Job) -> str | None:
    """Why a job whose tasks have all ended, none of them fatally, has not succeeded."""
    for role in job.spec.roles:
        for completion, roles, whose in _completion_rules(job, role):
            found = _count(job, roles, {Outcome.SUCCEEDED})
            needed = completion.min_succeeded or (1 if completion.min_failed else 0)
            if found < needed:
                return f"only {counted(found, 'task')}{whose} succeeded, and it needs {needed}"
    return None


def _completion_rules(
    job: Job, role: str
) -> Iterable[tuple[ResolvedCompletion, Iterable[str], str]]:
    if own := job.spec.roles[role].completion:
        yield own, (role,), f" of role {role}"
    if job.spec.completion:
        yield job.spec.completion, job.spec.roles, ""


def _count(job: Job, roles: Iterable[str], outcomes: Container[Outcome | None]) -> int:
    awaited = job.awaited()
    ends = (a for key, a in job.attempts.items() if a.role in roles and key not in awaited)
    return sum(attempt.outcome in outcomes for attempt in ends)
