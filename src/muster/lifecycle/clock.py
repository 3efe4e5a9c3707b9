"""Keeps the lengths of time that a job has measured true when the wall clock is set."""

from __future__ import annotations

from itertools import islice

from muster.model.state.job import Job

_OF_JOB = ("not_before", "started_at", "run_placed_at", "run_started_at", "stop_at")
_OF_ATTEMPT = ("started_at", "ended_at")


def shift(job: Job, step: float, now: float) -> None:
    """A schedule alone follows the wall clock, and makes no run twice after a small step back."""

    def move(record: object, *fields: str) -> None:
        for name in fields:
            if (at := getattr(record, name)) is not None:
                setattr(record, name, at + step)

    move(job, *_OF_JOB)
    for attempt in job.attempts.values():
        move(attempt, *_OF_ATTEMPT)
    if state := job.restart_state:
        move(state, "lost_at")
        state.pausing = {task: at + step for task, at in state.pausing.items()}
        state.avoided_nodes = {node: at + step for node, at in state.avoided_nodes.items()}
        state.left_out = {task: at and at + step for task, at in state.left_out.items()}
    if service := job.service_state:
        for replica in service.tasks.values():
            move(replica, "healthy_since", "draining_since")
        for role in service.roles.values():
            move(role, "waiting_since")
            role.pauses = [at + step for at in role.pauses]
    if job.spec.schedule and job.progress and (next_at := job.progress.next_at) and step < 0:
        again = [at for at in islice(job.spec.schedule.times_after(now), 2) if at < next_at]
        job.progress.next_at = again[0] if len(again) == 2 else next_at
