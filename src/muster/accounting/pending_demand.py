"""What the jobs that wait for capacity request, updated job by job."""

from __future__ import annotations

import math
from collections import Counter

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
        self._waits: dict[str, tuple[str, float, ResolvedJob]] = {}  # by job: queue, since, spec
        self._jobs: Counter[str] = Counter()  # by queue
        self.needs: dict[str, dict[str, int]] = {}  # by queue, without those below it

    def oldest(self) -> dict[str, float]:
        """By queue, when its longest wait began."""
        oldest = dict.fromkeys(self._jobs, math.inf)
        for queue, since, _ in self._waits.values():
            if since < oldest[queue]:
                oldest[queue] = since
        return oldest

    def update(self, job: Job, now: float) -> None:
        if counted := self._waits.pop(job.id, None):
            self._count(counted[0], counted[2], -1)
        if waits_for_capacity(job):
            queue, spec = job.queue, job.spec
            self._waits[job.id] = queue, counted[1] if counted else wait_start(job, now), spec
            self._count(queue, spec, 1)

    def _count(self, queue: str, spec: ResolvedJob, sign: int) -> None:
        needs = self.needs.get(queue) or self.needs.setdefault(queue, dict.fromkeys(RESOURCES, 0))
        for role in spec.roles.values():
            request, tasks = role.request, sign * role.replicas.min
            for name in RESOURCES:
                needs[name] += tasks * request.get(name, 0)
        self._jobs[queue] += sign
        if not self._jobs[queue]:
            del self._jobs[queue], self.needs[queue]
