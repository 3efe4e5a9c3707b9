"""How a parent's state follows from those of its members."""

from __future__ import annotations

from muster.lifecycle.dependencies import was_blocked
from muster.lifecycle.verdict import Verdict, cancelled
from muster.model.state.job import Job, JobState, Outcome
from muster.model.state.parents import Progress


def count_end(progress: Progress, member: Job) -> None:
    if member.state is JobState.SUCCEEDED:
        progress.succeeded += 1
    elif member.skipped:
        progress.skipped += 1
    elif member.state is JobState.CANCELLED:
        progress.cancelled += 1
    else:
        progress.failed += 1
        progress.not_run += was_blocked(member)
        if not progress.first_failure:
            progress.first_failure = f"{member.spec.name} ({member.id})"
            progress.exit_code = member.exit_code


def judge(parent: Job, progress: Progress) -> Verdict | None:
    """How a parent with no unfinished member ends, or None if more members are to come."""
    all_done = progress.succeeded + progress.skipped == parent.members  # so a cancel came too late
    if parent.ending is Outcome.CANCELLED and not all_done:
        return cancelled(parent.reason)
    if parent.members is None:
        exhausted = progress.next_at is None and not (progress.paused or progress.backlog)
        return Verdict(JobState.SUCCEEDED, "it is never due again", 0) if exhausted else None
    if progress.ended < parent.members:
        return None
    summary = tally(parent, progress)
    if progress.failed:
        reason = f"{summary}; {progress.first_failure} failed first"
        return Verdict(JobState.FAILED, reason, progress.exit_code or 1)
    if progress.cancelled:
        return cancelled(summary)
    return Verdict(JobState.SUCCEEDED, summary, 0)


def current_state(parent: Job, progress: Progress) -> tuple[JobState, str]:
    """The state and the reason of a parent that has not finished."""
    state = JobState.RUNNING if progress.running else JobState.QUEUED
    if parent.ending is not None:
        return JobState.RUNNING, parent.reason
    if (schedule := parent.spec.schedule) is None:
        # Like any job, it is suspended only once its tasks have stopped.
        stopped = progress.paused and not progress.running
        return JobState.SUSPENDED if stopped else state, tally(parent, progress)
    if progress.next_at is None:
        return JobState.SUSPENDED, "paused"
    return state, f"next due at {schedule.in_words(progress.next_at)}"


def tally(parent: Job, progress: Progress) -> str:
    array = parent.spec.array
    counts = {
        "running": progress.running,
        "waiting": (parent.members or 0) - progress.ended - progress.running,
        "succeeded": progress.succeeded,
        "failed": progress.failed - progress.not_run,
        "not run": progress.not_run,
        "cancelled": progress.cancelled,
        "stopped early" if array and array.stop_early else "skipped": progress.skipped,
    }
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
