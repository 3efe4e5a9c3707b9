"""The elementary changes to a run, each recorded so that it is stored and acted on."""

from __future__ import annotations

from muster.lifecycle.changes import Changes
from muster.model.state.job import Attempt, AttemptState, Event, Job, Outcome
from muster.model.units import counted

# Tasks that are stopped for these are not what went wrong.
_NOT_THE_TASKS = (
    Outcome.FAILED,
    Outcome.LOST,
    Outcome.SUCCEEDED,
    Outcome.HUNG,
    Outcome.IDLE,
    Outcome.UNHEALTHY,
    Outcome.INTERNAL_ERROR,
)


class Transitions:
    def __init__(self) -> None:
        self.changes = Changes()

    def note(self, job: Job, at: float, kind: str, message: str) -> None:
        self.changes.jobs[job] = None
        self.changes.events.append(Event(job.id, at, kind, message))

    def end_run(self, job: Job, ending: Outcome, reason: str, now: float) -> None:
        job.ending, job.reason = ending, reason
        if job.live:
            self.note(job, now, "stopping", f"stopping {counted(job.live, 'task')}: {reason}")
        self.stop_all(job)

    def stop_all(self, job: Job) -> None:
        job.stop_at = None
        job.await_nothing()
        self.changes.jobs[job] = None
        cause = job.ending if job.ending not in _NOT_THE_TASKS else None
        for attempt in job.attempts.values():
            self.stop(job, attempt, cause or Outcome.STOPPED)

    def stop(self, job: Job, attempt: Attempt, cause: Outcome) -> None:
        if attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            attempt.stop_cause = cause
            self.move(job, attempt, AttemptState.STOPPING)
            self.changes.stops.append(attempt)

    def move(self, job: Job, attempt: Attempt, state: AttemptState) -> None:
        if attempt.state is AttemptState.STARTING:
            job.starting -= 1
        attempt.state = state
        self.changes.attempts[attempt] = None
