"""What one task's end leads to, short of a restart of the whole job."""

from __future__ import annotations

from muster.lifecycle import reactions, verdict
from muster.lifecycle.transitions import Transitions
from muster.model.job.recovery import ALWAYS
from muster.model.job.resolved import ResolvedReaction
from muster.model.state.job import Attempt, Job, Outcome
from muster.model.units import round_duration


def react(moves: Transitions, job: Job, attempt: Attempt, now: float) -> bool:
    """Returns whether the end has been dealt with. If not, a failure breaks the run."""
    spec, succeeded = job.spec, attempt.outcome is Outcome.SUCCEEDED
    if (
        job.restart_state and attempt.task in job.restart_state.pausing
    ):  # it was stopped with its role
        _excuse(job, attempt)
        return True
    # Peers of a chief that has finished may break off before its success is heard of.
    undecided = job.stop_at is not None and verdict.only_lost_peers(job)
    if job.ending is not None and not (succeeded and undecided):
        return succeeded
    reaction = reactions.to_end(spec, attempt)
    action = reaction.do if reaction and job.ending is None else None
    if action == "complete":
        moves.end_run(job, Outcome.SUCCEEDED, verdict.describe_end(attempt), now)
        return True
    if reaction and action in ("restart_task", "restart_role"):
        if _restart(moves, job, attempt, reaction, now):
            return True
    elif succeeded and action in ("restart_job", "fail"):
        job.first_failure = attempt.name
        moves.end_run(job, Outcome.FAILED, verdict.describe_end(attempt), now)
        return True
    if succeeded:
        if reason := reactions.completed(job, attempt):
            moves.end_run(job, Outcome.SUCCEEDED, reason, now)
        return True
    final = action not in ("restart_job", "fail") and attempt.outcome in reactions.OWN_FAILURES
    if action == "ignore" or (final and reactions.is_tolerated(job, attempt)):
        _excuse(job, attempt)
        moves.note(job, now, "tolerated", f"{verdict.describe_end(attempt)}; the job goes on")
        return True
    if reaction and reaction.then == "restart_job":
        # In the next run, each task has all of its restarts again.
        job.ensure_restart_state().restarts.clear()
    return False


def next_due(job: Job) -> float | None:
    """When a pause ends. A role's does not while some of the role is still stopping."""
    return min(_pauses(job).values(), default=None)


def end_pauses(moves: Transitions, job: Job, now: float) -> None:
    for task in [task for task, at in _pauses(job).items() if at <= now]:
        assert job.restart_state is not None
        del job.restart_state.pausing[task]
        role, _, index = task.rpartition("-")
        job.owed += ((role, int(index)),)
        moves.changes.jobs[job] = None


def _pauses(job: Job) -> dict[str, float]:
    if job.restart_state is None or not job.restart_state.pausing:
        return {}
    pausing = job.restart_state.pausing
    stopping = {a.role for a in job.attempts.values() if a.outcome is None and a.task in pausing}
    return {task: at for task, at in pausing.items() if task.rpartition("-")[0] not in stopping}


def _restart(
    moves: Transitions, job: Job, attempt: Attempt, reaction: ResolvedReaction, now: float
) -> bool:
    """False if it may not restart, or no longer."""
    spec, restart_state = job.spec, job.ensure_restart_state()
    whole_role = reaction.do == "restart_role"
    what = attempt.role if whole_role else attempt.task
    streak = 1 + (
        restart_state.streaks.get(what, 0) if attempt.length(now) < verdict.SETTLED_RUN else 0
    )
    used = restart_state.restarts.get(what, 0)
    if free := reactions.is_free(spec, attempt):
        allowed = streak <= verdict.MAX_LOSSES or reaction.retries == ALWAYS
    else:
        forbidden = reactions.is_permanent(spec, attempt) and not reaction.exit_codes
        allowed = used < reactions.allowed_restarts(spec, reaction) and not forbidden
    if not allowed:
        return False

    restart_state.streaks[what], restart_state.restarts[what] = streak, used + (not free)
    pause = reactions.pause_before(streak, spec.backoff)
    _excuse(job, attempt)
    role = [a for a in job.attempts.values() if a.role == attempt.role] if whole_role else [attempt]
    for member in role:
        if member.stop_cause is None and (member.role, member.index) not in job.owed:
            restart_state.pausing[member.task] = now + pause
            moves.stop(job, member, Outcome.STOPPED)
    when = f" after a pause of {round_duration(pause)}" if pause else ""
    subject = f"role {what}" if whole_role else "it"
    moves.note(job, now, "restarting", f"{verdict.describe_end(attempt)}; {subject} restarts{when}")
    return True


def _excuse(job: Job, attempt: Attempt) -> None:
    job.ensure_restart_state().tolerated[attempt.task] = attempt.number
