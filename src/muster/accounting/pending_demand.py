"""What the jobs that wait for capacity request, updated job by job."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Job, JobState
from muster.model.state.waiting import waiting_tasks
from muster.model.views.usage import RESOURCES


def waits_for_capacity(job: Job) -> bool:
    return job.state is JobState.QUEUED and not (job.progress or job.waits_for or job.not_before)


def wait_start(job: Job, now: float) -> float:
    """The submission time, or `now` if the job has run before or had dependencies."""
    return now if job.run or any(job.spec.dependencies()) else job.submitted_at


class PendingDemand:
    """A running job counts with the tasks that it lacks, or would grow by."""

    def __init__(self) -> None:
        self._waits: dict[str, tuple[str, float]] = {}  # by job: queue, since
        self._wants: dict[str, tuple[str, ResolvedJob, Mapping[str, int]]] = {}  # tasks by role
        self._jobs: Counter[str] = Counter()  # by queue
        self.needs: dict[str, dict[str, int]] = {}  # by queue, without those below it

    def oldest(self) -> dict[str, float]:
        """By queue, when its longest wait began."""
        oldest: dict[str, float] = {}
        for queue, since in self._waits.values():
            if since < oldest.get(queue, math.inf):
                oldest[queue] = since
        return oldest

    def update(self, job: Job, now: float) -> None:
        waited, spec = self._waits.pop(job.id, None), job.spec
        if counted := self._wants.pop(job.id, None):
            self._count(*counted, -1)
        if waits_for_capacity(job):
            self._waits[job.id] = job.queue, waited[1] if waited else wait_start(job, now)
            tasks = {name: role.replicas.min for name, role in spec.roles.items()}
        else:
            tasks = Counter(role for role, _ in waiting_tasks(job))
        if tasks:
            self._wants[job.id] = job.queue, spec, tasks
            self._count(job.queue, spec, tasks, 1)

    def _count(self, queue: str, spec: ResolvedJob, tasks: Mapping[str, int], sign: int) -> None:
        needs = self.needs.get(queue) or self.needs.setdefault(queue, dict.fromkeys(RESOURCES, 0))
        for role, count in tasks.items():
            request = spec.roles[role].request if role in spec.roles else {}
            for name in RESOURCES:
                needs[name] += sign * count * request.get(name, 0)
        self._jobs[queue] += sign
        if not self._jobs[queue]:
            del self._jobs[queue], self.needs[queue]
