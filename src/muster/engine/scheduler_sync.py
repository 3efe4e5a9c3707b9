"""Keeps the scheduler's record of each job in step with the lifecycle's."""

from __future__ import annotations

from collections.abc import Callable

from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.scheduler import Scheduler


class SchedulerSync:
    def __init__(self, scheduler: Scheduler, as_shown: Callable[[Job, float], Job]) -> None:
        """`as_shown` gives a job that has had troubles as the scheduler should see it."""
        self._scheduler = scheduler
        self._as_shown = as_shown
        self._runs: dict[str, int] = {}  # the jobs that the scheduler knows, with their run
        self._told: dict[str, object] = {}  # what it last heard of a job that can change
        self._winding_down: dict[str, list[Attempt]] = {}  # with ended tasks that keep their room

    def tell(self, job: Job, now: float) -> None:
        """Call it after any change to a job."""
        absent = job.state.finished or job.state is JobState.SUSPENDED or job.fault
        run = job.run + 1 if job.state is JobState.QUEUED else job.run
        if absent or self._runs.get(job.id, run) != run:
            self.forget(job, now)
        if absent or job.waits_for or job.not_before is not None:
            self._told.pop(job.id, None)
            return
        shown, changed, is_new = job, False, job.id not in self._runs
        if job.restart_state or job.owed or job.service_state or job.id in self._told:
            gist = (
                job.spec,
                job.owed,
                (*job.restart_state.avoided_nodes,) if job.restart_state else (),
            )
            if changed := is_new or gist != self._told.get(job.id):
                shown, self._told[job.id] = self._as_shown(job, now), gist
        if is_new:
            self._runs[job.id] = run
            self._scheduler.add_job(shown, now)
        elif changed and job.ending is None:
            self._scheduler.revise(shown, now)
        self._wind_down_if_ending(job, now)

    def expect_changes(self, job: Job) -> None:
        self._told.setdefault(job.id, None)

    def ended(self, job: Job, attempt: Attempt, now: float) -> None:
        if job.fault:
            return
        self._wind_down_if_ending(job, now)
        if _restarts_at_once(job):
            # Giving the room back task by task would let a small job take the gang's place.
            self._winding_down[job.id].append(attempt)
        else:
            self._release(attempt, now)

    def forget(self, job: Job, now: float) -> None:
        if self._runs.pop(job.id, None) is None:
            return
        for attempt in self._winding_down.pop(job.id, ()):
            self._release(attempt, now)
        ran = job.run_seconds if job.state.finished and job.run else None
        self._scheduler.remove_job(job.id, now, ran=ran)

    def _wind_down_if_ending(self, job: Job, now: float) -> None:
        if job.ending is not None and job.id not in self._winding_down:
            self._winding_down[job.id] = []
            self._scheduler.mark_run_ending(job.id, now)

    def _release(self, attempt: Attempt, now: float) -> None:
        done = attempt.outcome is Outcome.SUCCEEDED
        self._scheduler.release(attempt.job, attempt.role, attempt.index, now, done=done)


def _restarts_at_once(job: Job) -> bool:
    first = job.retries_used == 0 < job.spec.retries and job.spec.backoff is None
    return job.ending is Outcome.FAILED and first
