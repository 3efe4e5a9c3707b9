"""Keeps the scheduler's record of each job in step with the lifecycle's."""

from __future__ import annotations

from collections.abc import Callable

from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.scheduler import Scheduler


class SchedulerSync:
    def __init__(self, scheduler: Scheduler, adjust: Callable[[Job, float], Job]) -> None:
        """`adjust` gives a job that has had failures as the scheduler should see it."""
        self._scheduler = scheduler
        self._adjust = adjust
        self._runs: dict[str, int] = {}  # the jobs that the scheduler knows, with their run
        self._sent: dict[str, object] = {}  # what it was last given of a job that can change
        self._ending: dict[str, list[Attempt]] = {}  # with ended tasks that hold capacity

    def update(self, job: Job, now: float) -> None:
        """Call it after any change to a job."""
        absent = job.state.finished or job.state is JobState.SUSPENDED or job.fault
        run = job.run + 1 if job.state is JobState.QUEUED else job.run
        if absent or self._runs.get(job.id, run) != run:
            self.forget(job, now)
        if absent or job.waits_for or job.not_before is not None:
            self._sent.pop(job.id, None)
            return
        shown, changed, is_new = job, False, job.id not in self._runs
        if job.restart_state or job.owed or job.service_state or job.barred or job.id in self._sent:
            avoided = (*job.restart_state.avoided_nodes,) if job.restart_state else ()
            version = job.spec, job.owed, avoided, job.withheld(), job.barred
            if changed := is_new or version != self._sent.get(job.id):
                shown, self._sent[job.id] = self._adjust(job, now), version
        if is_new:
            self._runs[job.id] = run
            self._scheduler.add_job(shown, now)
        elif changed and job.ending is None:
            self._scheduler.revise(shown, now)
        self._mark_if_ending(job, now)

    def expect_changes(self, job: Job) -> None:
        self._sent.setdefault(job.id, None)

    def spared(self, job: Job, attempt: Attempt) -> None:
        self._ending.pop(job.id, None)
        self._scheduler.spare(job.id, attempt.role, attempt.index)

    def ended(self, job: Job, attempt: Attempt, now: float) -> None:
        if job.fault:
            return
        self._mark_if_ending(job, now)
        if _restarts_at_once(job):
            # Releasing capacity task by task would let a small job take the gang's place.
            self._ending[job.id].append(attempt)
        else:
            self._release(attempt, now)

    def forget(self, job: Job, now: float) -> None:
        if self._runs.pop(job.id, None) is None:
            return
        for attempt in self._ending.pop(job.id, ()):
            self._release(attempt, now)
        ran = job.run_seconds if job.state.finished and job.run else None
        self._scheduler.remove_job(job.id, now, ran=ran)

    def _mark_if_ending(self, job: Job, now: float) -> None:
        if job.ending is not None and job.id not in self._ending:
            self._ending[job.id] = []
            self._scheduler.mark_run_ending(job.id, now)

    def _release(self, attempt: Attempt, now: float) -> None:
        done = attempt.outcome is Outcome.SUCCEEDED
        self._scheduler.release(attempt.job, attempt.role, attempt.index, now, done=done)


def _restarts_at_once(job: Job) -> bool:
    first = job.retries_used == 0 < job.spec.retries and job.spec.backoff is None
    return job.ending is Outcome.FAILED and first
