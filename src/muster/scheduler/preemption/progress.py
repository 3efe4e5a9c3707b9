"""Keeps preemption from undoing a job's work for ever.

Priority, guarantees and fair share each improve an order of their own, but together they could go
in circles. So a job can be evicted whole only a few times, and once more for each checkpoint that
it saves. An elastic job that keeps losing replicas waits ever longer before it preempts to regrow.
"""

from __future__ import annotations

import math

from muster.scheduler.state.jobs import JobInfo

_MAX_LOSS = 0.1  # of its saved work, that evictions among equals may cost after the first
# Just after a checkpoint is due, in parts of the interval. A job takes a moment to start and save.
_SAFE_FROM, _SAFE_UNTIL = 0.05, 0.15
_START_UP = 600.0  # a checkpoint that is due before this may not really have been saved
_PAUSE_FACTOR, _STREAK = 4, 60.0


def note_shrink(job: JobInfo, now: float) -> None:
    if now > job.shrunk_at:
        is_streak = now < job.shrunk_at + _PAUSE_FACTOR * max(job.regrow_pause, _STREAK)
        job.regrow_pause = max(job.regrow_pause * _PAUSE_FACTOR, 1.0) if is_streak else 0.0
        job.shrunk_at = now


def evictable_at(job: JobInfo, now: float, *, among_equals: bool) -> float:
    """From when the whole job may be evicted. `among_equals` is for no priority or guarantee."""
    free = 1 if among_equals else job.assoc.queue.policy.max_evictions or 0
    if job.preemptions < free or job.spec.best_effort:
        return now
    if not (interval := job.spec.checkpoints):
        return math.inf
    started = job.started or 0.0
    intervals, unsaved = divmod(max(now - started, 0.0), interval)
    saved = max(job.run_seconds - job.lost_seconds, 0.0) + intervals * interval
    allowed = _MAX_LOSS * saved if among_equals else free * interval + saved / 2
    if job.preemptions < free + saved // interval and job.lost_seconds + unsaved <= allowed:
        return now
    first = 2 if interval < _START_UP else 1
    due = max(intervals + (unsaved > _SAFE_UNTIL * interval), first)
    return max(started + (due + _SAFE_FROM) * interval, now)
