"""Indexes of the running jobs, for preemption, reservations and affinity."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.queue_tree import Association


class RunningJobs:
    def __init__(self, assocs: Iterable[Association], affinity_index: AffinityIndex) -> None:
        self.preemptible: dict[float, int] = {}  # how many jobs, by priority
        self.lowest = math.inf  # the lowest of those priorities
        self.cheap_to_preempt: set[JobInfo] = set()  # they checkpoint or are elastic
        self.with_known_end = 0  # how many jobs have a run-time estimate
        self._assocs = assocs
        self._affinity_index = affinity_index
        self._added = 0
        self._by_priority: dict[float, dict[JobInfo, None]] | None = None  # built when first read

    def add(self, job: JobInfo) -> None:
        job.assoc.running[job] = self._added = self._added + 1
        if self._affinity_index.lists_all or job.gang.has_affinity:
            self._affinity_index.add(job)
        if job.length < math.inf:
            self.with_known_end += 1
        if not job.preemptible:
            return
        self.preemptible[job.priority] = self.preemptible.get(job.priority, 0) + 1
        if job.priority < self.lowest:
            self.lowest = job.priority
        if job.elastic or job.spec.checkpoints is not None:
            self.cheap_to_preempt.add(job)
        if self._by_priority is not None:
            self._by_priority.setdefault(job.priority, {})[job] = None

    def remove(self, job: JobInfo) -> None:
        del job.assoc.running[job]
        if self._affinity_index.lists_all or job.gang.has_affinity:
            self._affinity_index.remove(job)
        if job.length < math.inf:
            self.with_known_end -= 1
        if not job.preemptible:
            return
        self.cheap_to_preempt.discard(job)
        if self._by_priority is not None:
            del self._by_priority[job.priority][job]
        self.preemptible[job.priority] -= 1
        if not self.preemptible[job.priority]:
            del self.preemptible[job.priority]
            self.lowest = min(self.preemptible, default=math.inf)
            if self._by_priority is not None:
                del self._by_priority[job.priority]

    def below(self, priority: float) -> Iterator[JobInfo]:
        """Preemptible jobs of a lower priority: the lowest first, and of those the newest."""
        for lower in sorted(own for own in self.preemptible if own < priority):
            yield from reversed(self._listed()[lower])

    def _listed(self) -> dict[float, dict[JobInfo, None]]:
        if self._by_priority is None:
            self._by_priority = {priority: {} for priority in self.preemptible}
            jobs = (job for assoc in self._assocs for job in assoc.running if job.preemptible)
            for job in sorted(jobs, key=lambda job: job.assoc.running[job]):
                self._by_priority[job.priority][job] = None
        return self._by_priority


class AffinityIndex:
    """The running jobs by name, and by the names in their required anti-affinity."""

    def __init__(self, jobs: Mapping[str, JobInfo]) -> None:
        self.anti_affine: dict[tuple[str, str], dict[JobInfo, None]] = {}
        self.lists_all = False  # until a rule names a job, only jobs with rules are listed
        self._jobs = jobs
        self._named: dict[str, dict[JobInfo, None]] = {}

    def clear(self) -> None:
        self._named, self.anti_affine, self.lists_all = {}, {}, False

    def named(self, name: str) -> list[JobInfo]:
        if not self.lists_all:
            self.lists_all = True
            for job in self._jobs.values():
                if job in job.assoc.running:
                    self._named.setdefault(job.spec.name, {})[job] = None
        return list(self._named.get(name, ()))

    def add(self, job: JobInfo) -> None:
        if self.lists_all:
            self._named.setdefault(job.spec.name, {})[job] = None
        if job.gang.has_affinity:
            for key in _excluded_names(job):
                self.anti_affine.setdefault(key, {})[job] = None

    def remove(self, job: JobInfo) -> None:
        if self.lists_all:
            del self._named[job.spec.name][job]
            if not self._named[job.spec.name]:
                del self._named[job.spec.name]
        if job.gang.has_affinity:
            for key in _excluded_names(job):
                del self.anti_affine[key][job]
                if not self.anti_affine[key]:
                    del self.anti_affine[key]

    def anti_affine_jobs(self, job: JobInfo) -> Iterable[JobInfo]:
        return self.anti_affine.get((job.submitter.user, job.spec.name), ())


def _excluded_names(job: JobInfo) -> set[tuple[str, str]]:
    """Limited to the same user, or one user could exclude a job name from the whole cluster."""
    rules = (rule for role_req in job.gang.roles.values() for rule in role_req.rules)
    return {(job.submitter.user, r.job) for r in rules if r.job is not None and r.excludes}
