"""Restarts, adds and removes single tasks, while the rest of their job runs on."""

from __future__ import annotations

from muster.lifecycle import reactions, turns, verdict
from muster.lifecycle.timers import earliest
from muster.lifecycle.transitions import Transitions
from muster.model.job.recovery import ALWAYS
from muster.model.job.resolved import ResolvedReaction
from muster.model.state.job import Attempt, Job, Outcome, task_key
from muster.model.units import round_duration

_BY_PLATFORM = (Outcome.LOST, Outcome.DEFERRED)


def react(transitions: Transitions, job: Job, attempt: Attempt, now: float) -> bool:
    """Returns whether the end has been dealt with. If not, a failure breaks the run."""
    spec, succeeded = job.spec, attempt.outcome is Outcome.SUCCEEDED
    if job.restart_state and attempt.task in job.restart_state.pausing:  # stopped with its role
        _tolerate(job, attempt)
        return True
    # Peers of a chief that has finished may break off before its success is reported.
    failed = None if job.stop_at is None else verdict.first_failure(job)
    if job.ending is not None and not (succeeded and failed and failed.lost_peer):
        return succeeded
    reaction = reactions.to_end(spec, attempt)
    action = reaction.do if reaction and job.ending is None else None
    if action == "complete":
        transitions.end_run(job, Outcome.SUCCEEDED, verdict.describe_end(attempt), now)
        return True
    if reaction and action in ("restart_task", "restart_role"):
        if _restart(transitions, job, attempt, reaction, now):
            return True
    elif succeeded and action in ("restart_job", "fail"):
        job.first_failure = attempt.name
        transitions.end_run(job, Outcome.FAILED, verdict.describe_end(attempt), now)
        return True
    if succeeded:
        if reason := reactions.completed(job, attempt):
            transitions.end_run(job, Outcome.SUCCEEDED, reason, now)
        return True
    final = action not in ("restart_job", "fail") and attempt.outcome in reactions.OWN_FAILURES
    refused_growth = _is_elastic(job, attempt) and _never_joined(job, attempt)
    if action == "ignore" or refused_growth or (final and reactions.is_tolerated(job, attempt)):
        _tolerate(job, attempt)
        if _is_elastic(job, attempt):
            _leave_out(job, attempt, now)
        transitions.note(job, now, "tolerated", f"{verdict.describe_end(attempt)}; the job goes on")
        return True
    if reaction and reaction.then == "restart_job":
        # In the next run, each task has all of its restarts again.
        job.ensure_restart_state().restarts.clear()
    return False


def resize(transitions: Transitions, job: Job, name: str) -> None:
    """Bring a running role to the size that the job's spec now gives it."""
    replicas = job.spec.roles[name].replicas
    job.owed = tuple(key for key in job.owed if key[0] != name or key[1] < replicas.max)
    for attempt in job.attempts.values():
        if attempt.role == name and attempt.index >= replicas.max:
            transitions.stop(job, attempt, Outcome.RESIZED)
            if job.restart_state:
                job.restart_state.pausing.pop(attempt.task, None)
    awaited = job.awaited()
    for index in range(0 if turns.is_held(job, name) else replicas.required):
        before = job.attempts.get((name, index))
        vacant = before is None or before.left_on_request or before.outcome in _BY_PLATFORM
        if vacant and (name, index) not in awaited:
            if before is None or before.outcome is not None:
                job.owed += ((name, index),)
            else:  # it is still stopping
                job.ensure_restart_state().pausing[before.task] = 0.0


def next_due(job: Job) -> float | None:
    """When a pause ends. A role's does not while some of the role is still stopping."""
    left_out = job.restart_state.left_out.values() if job.restart_state else ()
    return earliest(*_pauses(job).values(), *left_out)


def end_pauses(transitions: Transitions, job: Job, now: float) -> None:
    state = job.ensure_restart_state()
    for task in [task for task, at in _pauses(job).items() if at <= now]:
        del state.pausing[task]
        state.left_out.pop(task, None)
        job.owed += (task_key(task),)
        transitions.changes.jobs[job] = None
    for task in [task for task, at in state.left_out.items() if at is not None and at <= now]:
        del state.left_out[task]
        transitions.changes.jobs[job] = None


def _pauses(job: Job) -> dict[str, float]:
    if job.restart_state is None or not job.restart_state.pausing:
        return {}
    pausing = job.restart_state.pausing
    stopping = {a.role for a in job.attempts.values() if a.outcome is None and a.task in pausing}
    return {task: at for task, at in pausing.items() if task.rpartition("-")[0] not in stopping}


def _restart(
    transitions: Transitions, job: Job, attempt: Attempt, reaction: ResolvedReaction, now: float
) -> bool:
    """False if it may not restart, or no longer."""
    spec, state = job.spec, job.ensure_restart_state()
    whole_role = reaction.do == "restart_role"
    key = attempt.role if whole_role else attempt.task
    streak, used = _streak(job, key, attempt, now), state.restarts.get(key, 0)
    if free := reactions.is_free(job, attempt):
        allowed = streak <= verdict.MAX_LOSSES or reaction.retries == ALWAYS
    else:
        forbidden = reactions.is_permanent(spec, attempt) and not reaction.exit_codes
        allowed = used < reactions.allowed_restarts(spec, reaction) and not forbidden
    if not allowed:
        return False

    state.streaks[key], state.restarts[key] = streak, used + (not free)
    pause = reactions.pause_before(streak, spec.backoff)
    _tolerate(job, attempt)
    role = [a for a in job.attempts.values() if a.role == attempt.role] if whole_role else [attempt]
    for task in role:
        if task.stop_cause is None and (task.role, task.index) not in job.owed:
            state.pausing[task.task] = now + pause
            transitions.stop(job, task, Outcome.STOPPED)
    when = f" after a pause of {round_duration(pause)}" if pause else ""
    subject = f"role {key}" if whole_role else "it"
    message = f"{verdict.describe_end(attempt)}; {subject} restarts{when}"
    transitions.note(job, now, "restarting", message)
    return True


def _leave_out(job: Job, attempt: Attempt, now: float) -> None:
    """Growth would refill its index at once. It may later, if the fault was the platform's."""
    state = job.ensure_restart_state()
    streak = state.streaks[attempt.task] = _streak(job, attempt.task, attempt, now)
    lost = attempt.outcome is Outcome.LOST and streak < verdict.MAX_LOSSES
    returns = lost or attempt.outcome is Outcome.DEFERRED
    pause = reactions.pause_before(streak + 1)
    state.left_out[attempt.task] = now + pause if returns else None


def _streak(job: Job, key: str, attempt: Attempt, now: float) -> int:
    settled = attempt.length(now) >= verdict.SETTLED_RUN
    return 1 if settled else job.ensure_restart_state().streaks.get(key, 0) + 1


def _is_elastic(job: Job, attempt: Attempt) -> bool:
    return attempt.index >= job.spec.roles[attempt.role].replicas.required


def _never_joined(job: Job, attempt: Attempt) -> bool:
    """If so, the tasks that were placed before it do not miss it."""
    if attempt.outcome is Outcome.LOST and attempt.started_at is None:
        return any(a.number < attempt.number and a.outcome is None for a in job.attempts.values())
    return attempt.outcome is Outcome.DEFERRED


def _tolerate(job: Job, attempt: Attempt) -> None:
    state = job.ensure_restart_state()
    state.tolerated[attempt.task] = attempt.number
    if attempt.outcome is Outcome.LOST:
        state.lost_at = attempt.ended_at
