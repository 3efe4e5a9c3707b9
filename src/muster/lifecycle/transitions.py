"""The elementary changes to a run, each recorded so that it is stored and acted on."""

from __future__ import annotations

from dataclasses import dataclass, field

from muster.model.resources import Resources
from muster.model.state.job import Attempt, AttemptState, Event, Job, Outcome
from muster.model.state.maintenance import DrainState
from muster.model.units import counted

# Tasks that are stopped for these are not what went wrong.
_RUN_LEVEL_ENDINGS = (
    Outcome.FAILED,
    Outcome.LOST,
    Outcome.SUCCEEDED,
    Outcome.HUNG,
    Outcome.IDLE,
    Outcome.UNHEALTHY,
    Outcome.INTERNAL_ERROR,
)


@dataclass(slots=True)
class Changes:
    """What to store, and then what to do."""

    # Dictionaries stand for ordered sets, so that a seeded run repeats exactly.
    jobs: dict[Job, None] = field(default_factory=dict)
    revised: dict[Job, None] = field(default_factory=dict)  # those whose spec has changed
    attempts: dict[Attempt, None] = field(default_factory=dict)
    # Each new member comes with the ids of the jobs that must succeed before it.
    members: list[tuple[Job, tuple[str, ...]]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    starts: list[tuple[Job, list[Attempt]]] = field(default_factory=list)
    stops: list[Attempt] = field(default_factory=list)
    ended: list[tuple[Job, Attempt, Resources]] = field(default_factory=list)  # with what it held
    drain_states: dict[str, DrainState | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.attempts)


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
        cause = job.ending if job.ending not in _RUN_LEVEL_ENDINGS else None
        for attempt in job.attempts.values():
            self.stop(job, attempt, cause or Outcome.STOPPED)

    def stop(self, job: Job, attempt: Attempt, cause: Outcome) -> None:
        if attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            attempt.stop_cause = cause
            attempt.wraps_up = job.wraps_up(attempt)
            self.set_state(job, attempt, AttemptState.STOPPING)
            self.changes.stops.append(attempt)

    def set_state(self, job: Job, attempt: Attempt, state: AttemptState) -> None:
        if attempt.state is AttemptState.STARTING:
            job.starting -= 1
        attempt.state = state
        self.changes.attempts[attempt] = None
