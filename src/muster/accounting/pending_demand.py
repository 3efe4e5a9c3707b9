"""What the jobs that wait for capacity request, updated job by job."""

from __future__ import annotations

from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Job, JobState
from muster.model.views.usage import RESOURCES


def waits_for_capacity(job: Job) -> bool:
    return job.state is JobState.QUEUED and not (job.progress or job.waits_for or job.not_before)


def wait_start(job: Job, now: float) -> float:
    """The submission time, or `now` if the job has run before or had dependencies."""
    return now if job.run or any(job.spec.dependencies()) else job.submitted_at


class PendingDemand:
    def __init__(self) -> None:
        self._waits: dict[str, dict[str, tuple[float, ResolvedJob]]] = {}  # by queue and job
        self.needs: dict[str, dict[str, int]] = {}  # by queue, without those below it

    def oldest(self) -> dict[str, float]:
        """By queue, when its longest wait began."""
        return {queue: min(at for at, _ in waits.values()) for queue, waits in self._waits.items()}

    def update(self, job: Job, now: float) -> None:
        since, counted = self._waits.get(job.queue, {}).pop(job.id, (None, None))
        if counted:
            self._count(job.queue, counted, -1)
            if not self._waits[job.queue]:
                del self._waits[job.queue], self.needs[job.queue]
        if waits_for_capacity(job):
            spec, since = job.spec, wait_start(job, now) if since is None else since
            self._waits.setdefault(job.queue, {})[job.id] = since, spec
            self._count(job.queue, spec, 1)

    def _count(self, queue: str, spec: ResolvedJob, sign: int) -> None:
        needs = self.needs.get(queue) or self.needs.setdefault(queue, dict.fromkeys(RESOURCES, 0))
        for role in spec.roles.values():
            request, tasks = role.request, sign * role.replicas.min
            for name in RESOURCES:
                needs[name] += tasks * request.get(name, 0)
