"""What follows once the last task of a run is gone."""

from __future__ import annotations

from dataclasses import dataclass

from muster.lifecycle import reactions, turns
from muster.lifecycle.reactions import OWN_FAILURES, pause_before
from muster.model.job.recovery import TIMEOUT_EXIT_CODE
from muster.model.job.resolved import ResolvedReaction
from muster.model.state import leftovers
from muster.model.state.job import CANCEL_EXIT_CODE, Attempt, Job, JobState, Outcome
from muster.model.units import counted, round_duration

MAX_LOSSES = 10
SETTLED_RUN = 600.0  # a run that lasts this long ends a streak of restarts that cost nothing
STORAGE_EXIT_CODE = 74  # of a task whose outputs could not be stored
_JOB_EVENTS = {Outcome.PREEMPTED: "preempted", Outcome.HUNG: "hung", Outcome.IDLE: "idle_gpu"}


@dataclass(frozen=True, slots=True)
class Verdict:
    state: JobState  # QUEUED means that the job runs again
    reason: str
    exit_code: int | None = None
    pause: float = 0.0
    costs_retry: bool = False
    is_loss: bool = False  # it costs no retry, but cannot go on for ever


def cancelled(reason: str) -> Verdict:
    return Verdict(JobState.CANCELLED, reason, CANCEL_EXIT_CODE)


def first_failure(job: Job) -> Attempt | None:
    """The attempt that broke the run.

    A rank can notice a dying peer and exit before that peer does, so time alone can mislead:
    a task that only complains about a peer comes after every task that does not.
    """
    failed = (a for a in job.attempts.values() if a.outcome in OWN_FAILURES)
    fatal = (a for a in failed if not job.tolerates(a))
    return min(fatal, key=lambda a: (a.lost_peer, a.ended_at), default=None)


def causing_loss(job: Job) -> Attempt | None:
    """The lost attempt that is to blame for a run that failed or hung.

    Its peers notice long before a node is given up, and few say so in words that can be recognised.
    """
    if job.ending not in (Outcome.FAILED, Outcome.HUNG) or (lost := _first_loss(job)) is None:
        return None
    if job.ending is Outcome.HUNG:
        return lost
    failed = first_failure(job)
    if failed is None or failed.outcome is not Outcome.FAILED:
        return None
    return None if reactions.is_permanent(job.spec, failed) else lost


def describe_end(attempt: Attempt) -> str:
    return f"{attempt.task} {attempt.message}"


def judge(job: Job) -> Verdict:
    ending = job.ending
    if ending is Outcome.CANCELLED:
        return cancelled(job.reason)
    if ending is Outcome.INTERNAL_ERROR:
        return Verdict(JobState.FAILED, job.reason, 1)
    if ending is Outcome.SUCCEEDED:
        return _succeeded(job, job.reason)
    named = (a for a in job.attempts.values() if a.name == job.first_failure)
    if ending is Outcome.UNHEALTHY:
        codes = (a.exit_code for a in named if not a.stop_cause)
        return Verdict(JobState.FAILED, job.reason, next(codes, None) or 1)
    if ending is None:
        return _judge_natural_end(job)
    if ending is not Outcome.FAILED and _finished_anyway(job):
        return _succeeded(job, "all tasks succeeded")
    if ending is Outcome.TIMED_OUT:
        return _judge_timeout(job)
    if ending is Outcome.SUSPENDED:
        return Verdict(JobState.SUSPENDED, job.reason)
    if ending is Outcome.RESIZED:
        return Verdict(JobState.QUEUED, job.reason)
    if lost := causing_loss(job):
        reaction = reactions.to_end(job.spec, lost)
        if reaction and reaction.do == "fail":
            return Verdict(JobState.FAILED, describe_end(lost), 1)
        return _restart_for_free(job, describe_end(lost))
    if ending in _JOB_EVENTS:
        return _judge_event(job, reactions.to_event(job.spec, _JOB_EVENTS[ending]))
    own = ending is Outcome.FAILED
    failed = (first_failure(job) or next(named, None)) if own else _first_loss(job)
    return _restart_for_free(job, job.reason) if failed is None else _judge_task(job, failed)


def _judge_timeout(job: Job) -> Verdict:
    used, allowed = job.restart_state.continued if job.restart_state else 0, job.spec.continuations
    if used < allowed:
        return Verdict(JobState.QUEUED, f"{job.reason}; continuation {used + 1} of {allowed}")
    after = f" after {counted(used, 'continuation')}" if used else ""
    return Verdict(JobState.FAILED, job.reason + after, TIMEOUT_EXIT_CODE)


def _first_loss(job: Job) -> Attempt | None:
    lost = (a for a in job.attempts.values() if a.outcome is Outcome.LOST)
    return next((a for a in lost if not job.tolerates(a)), None)


def _succeeded(job: Job, reason: str) -> Verdict:
    """Work that was cut short in the background may be missing from the result."""
    for attempt in job.attempts.values() if job.spec.outputs else ():
        unstored = attempt.outcome is Outcome.FAILED and attempt.exit_code == STORAGE_EXIT_CODE
        if unstored and attempt.stop_cause not in (None, Outcome.PREEMPTED):
            return Verdict(JobState.FAILED, describe_end(attempt), STORAGE_EXIT_CODE)
    noted = [(a, note) for a in job.attempts.values() if (note := leftovers.note_in(a.message))]
    if noted and noted[0][1] not in reason:
        others = f"; so did {counted(len(noted) - 1, 'other task')}" if noted[1:] else ""
        reason += f", but {noted[0][0].task} {noted[0][1]}{others}"
    return Verdict(JobState.SUCCEEDED, reason, 0)


def _finished_anyway(job: Job) -> bool:
    tolerated = job.restart_state and job.restart_state.tolerated
    whole = len(job.attempts) >= job.spec.required_tasks and not tolerated
    return whole and all(a.outcome is Outcome.SUCCEEDED for a in job.attempts.values())


def _judge_natural_end(job: Job) -> Verdict:
    failed = [a for a in job.attempts.values() if a.outcome in OWN_FAILURES and job.tolerates(a)]
    if reason := turns.describe_unstarted(job) or reactions.shortfall(job):
        return Verdict(JobState.FAILED, reason, (failed and failed[0].exit_code) or 1)
    lost = [a for a in job.attempts.values() if a.outcome is Outcome.LOST and job.tolerates(a)]
    if not any(_has_done_its_part(job, attempt) for attempt in job.attempts.values()):
        if lost:
            return _restart_for_free(job, describe_end(lost[0]))
        if failed and not job.spec.dialect:  # another system's file has that system's meaning
            reason = f"no task succeeded: {describe_end(failed[0])}"
            return Verdict(JobState.FAILED, reason, failed[0].exit_code or 1)
    kinds = (failed, "failed task"), (lost, "lost task")
    missing = " and ".join(counted(len(some), kind) for some, kind in kinds if some)
    return _succeeded(job, f"it could do without {missing}" if missing else "all tasks succeeded")


def _has_done_its_part(job: Job, attempt: Attempt) -> bool:
    """An exit code that a rule names in order to ignore it is as good as 0."""
    reaction = reactions.to_end(job.spec, attempt)
    excused = reaction is not None and reaction.do == "ignore" and bool(reaction.exit_codes)
    return excused or attempt.outcome is Outcome.SUCCEEDED


def _judge_event(job: Job, reaction: ResolvedReaction | None) -> Verdict:
    if reaction and reaction.do == "complete":
        return Verdict(JobState.SUCCEEDED, job.reason, 0)
    if reaction and reaction.do == "fail":
        return Verdict(JobState.FAILED, job.reason, 1)
    if job.ending is Outcome.PREEMPTED:
        return Verdict(JobState.QUEUED, job.reason)
    return _retry(job, job.reason, reactions.allowed_restarts(job.spec, reaction), 1)


def _judge_task(job: Job, failed: Attempt) -> Verdict:
    spec, code = job.spec, failed.exit_code or 1
    reason = job.reason if failed.outcome is Outcome.LOST else describe_end(failed)
    reaction = reactions.to_end(spec, failed)
    if reaction and reaction.then == "restart_job" and reaction.do.startswith("restart"):
        reaction = None
    if reaction and reaction.do == "fail":
        return Verdict(JobState.FAILED, reason, code)
    if reactions.is_permanent(spec, failed) and not (reaction and reaction.exit_codes):
        declared = failed.outcome is Outcome.FAILED and (spec.retries or reaction)
        return Verdict(JobState.FAILED, reason + ", which is permanent" * bool(declared), code)
    if reaction and reaction.do != "restart_job":  # it has used up its own restarts
        return Verdict(JobState.FAILED, f"{reason}, and has no restart left", code)
    if reactions.is_transient(spec, failed):
        return _restart_for_free(job, f"{reason}, which is transient", code)
    if reactions.is_free(job, failed):
        return _restart_for_free(job, reason + ", after a peer was lost" * failed.lost_peer)
    allowed = reactions.allowed_restarts(spec, reaction)
    if failed.outcome is Outcome.SUCCEEDED and job.retries_used >= allowed:
        return _succeeded(job, reason)
    return _retry(job, reason, allowed, code)


def _restart_for_free(job: Job, reason: str, code: int = 1) -> Verdict:
    streak = job.losses + 1
    deferred = any(a.outcome is Outcome.DEFERRED for a in job.attempts.values())
    if streak >= MAX_LOSSES and not deferred:
        return Verdict(JobState.FAILED, f"{reason}; that is {streak} times in a row", code)
    pause = pause_before(streak, job.spec.backoff)
    return Verdict(JobState.QUEUED, reason, pause=pause, is_loss=True)


def _retry(job: Job, reason: str, allowed: float, code: int) -> Verdict:
    if (used := job.retries_used) >= allowed:
        after = f" after {counted(used, 'retry', 'retries')}" if used else ""
        return Verdict(JobState.FAILED, reason + after, code)
    retry = used + 1
    pause = pause_before(retry, job.spec.backoff)
    reason += f"; retry {retry}" + (f" of {allowed}" if isinstance(allowed, int) else "")
    reason += f" after a pause of {round_duration(pause)}" if pause else ""
    return Verdict(JobState.QUEUED, reason, pause=pause, costs_retry=True)
