"""The jobs that hold room, listed as eviction and reservations look for them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.queue_tree import UserNode


class Running:
    def __init__(self, members: Iterable[UserNode], directory: AffinityIndex) -> None:
        self.evictable: dict[float, int] = {}  # how many jobs, by priority
        self.lowest = math.inf  # of those priorities
        self.cheap: set[JobInfo] = set()  # the evictable jobs that checkpoint or are elastic
        self.timed = 0  # how many jobs have an end that can be foreseen
        self._members = members
        self._directory = directory
        self._added = 0
        self._by_priority: dict[float, dict[JobInfo, None]] | None = None  # kept once it is read

    def add(self, job: JobInfo) -> None:
        job.member.running[job] = self._added = self._added + 1
        if self._directory.lists_all or job.gang.sociable:
            self._directory.add(job)
        if job.length < math.inf:
            self.timed += 1
        if not job.preemptible:
            return
        self.evictable[job.priority] = self.evictable.get(job.priority, 0) + 1
        if job.priority < self.lowest:
            self.lowest = job.priority
        if job.elastic or job.spec.checkpoints is not None:
            self.cheap.add(job)
        if self._by_priority is not None:
            self._by_priority.setdefault(job.priority, {})[job] = None

    def remove(self, job: JobInfo) -> None:
        del job.member.running[job]
        if self._directory.lists_all or job.gang.sociable:
            self._directory.remove(job)
        if job.length < math.inf:
            self.timed -= 1
        if not job.preemptible:
            return
        self.cheap.discard(job)
        if self._by_priority is not None:
            del self._by_priority[job.priority][job]
        self.evictable[job.priority] -= 1
        if not self.evictable[job.priority]:
            del self.evictable[job.priority]
            self.lowest = min(self.evictable, default=math.inf)
            if self._by_priority is not None:
                del self._by_priority[job.priority]

    def below(self, priority: float) -> Iterator[JobInfo]:
        """The evictable jobs of lower priorities: the lowest first, and of those the newest."""
        for lower in sorted(own for own in self.evictable if own < priority):
            yield from reversed(self._listed()[lower])

    def _listed(self) -> dict[float, dict[JobInfo, None]]:
        if self._by_priority is None:
            self._by_priority = {priority: {} for priority in self.evictable}
            jobs = (job for member in self._members for job in member.running if job.preemptible)
            for job in sorted(jobs, key=lambda job: job.member.running[job]):
                self._by_priority[job.priority][job] = None
        return self._by_priority


class AffinityIndex:
    """The running jobs by name, and by the names that they keep away from."""

    def __init__(self, jobs: Mapping[str, JobInfo]) -> None:
        self.repelling: dict[tuple[str, str], dict[JobInfo, None]] = {}
        self.lists_all = False  # until a rule names a job, only those with rules matter
        self._jobs = jobs
        self._named: dict[str, dict[JobInfo, None]] = {}

    def clear(self) -> None:
        self._named, self.repelling, self.lists_all = {}, {}, False

    def named(self, name: str) -> list[JobInfo]:
        if not self.lists_all:
            self.lists_all = True
            for job in self._jobs.values():
                if job in job.member.running:
                    self._named.setdefault(job.spec.name, {})[job] = None
        return list(self._named.get(name, ()))

    def add(self, job: JobInfo) -> None:
        if self.lists_all:
            self._named.setdefault(job.spec.name, {})[job] = None
        if job.gang.sociable:
            for key in _repelled_by(job):
                self.repelling.setdefault(key, {})[job] = None

    def remove(self, job: JobInfo) -> None:
        if self.lists_all:
            del self._named[job.spec.name][job]
            if not self._named[job.spec.name]:
                del self._named[job.spec.name]
        if job.gang.sociable:
            for key in _repelled_by(job):
                del self.repelling[key][job]
                if not self.repelling[key]:
                    del self.repelling[key]

    def repellers(self, job: JobInfo) -> Iterable[JobInfo]:
        return self.repelling.get((job.submitter.user, job.spec.name), ())


def _repelled_by(job: JobInfo) -> set[tuple[str, str]]:
    """Only its own user's jobs: otherwise one user could bar a name from the whole cluster."""
    rules = (rule for part in job.gang.roles.values() for rule in part.rules)
    return {(job.submitter.user, r.job) for r in rules if r.job is not None and r.excludes}
