"""The tasks of a running job that wait for capacity."""

from __future__ import annotations

from muster.model.state.job import Job, Outcome, TaskKey


def may_have_waiting_tasks(job: Job) -> bool:
    """It needs none of the job's attempts."""
    elastic = job.spec.min_tasks < job.spec.max_tasks
    return job.is_active and not (job.progress or job.external) and (elastic or bool(job.owed))


def waiting_tasks(job: Job) -> list[TaskKey]:
    """Those that it lacks, and those that it would grow by."""
    if not may_have_waiting_tasks(job):
        return []
    waiting = dict.fromkeys(job.owed)
    grows = all(attempt.outcome is not Outcome.SUCCEEDED for attempt in [*job.attempts.values()])
    for name, role in job.spec.roles.items():
        for index in range(role.replicas.min, role.replicas.max):
            attempt = job.attempts.get((name, index))
            if not attempt if role.replicas.run_all else grows and (not attempt or attempt.outcome):
                waiting[name, index] = None
    return [*waiting]
