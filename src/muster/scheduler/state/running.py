"""Indexes of the running jobs, for preemption, reservations and affinity."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from typing import Any

from muster.scheduler.requests.gangs import AffinityRule
from muster.scheduler.resources import ResourceVector
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation
from muster.scheduler.state.queue_tree import Association

_SORTED_PER_CHANGE = 8

_Name = tuple[str, str]  # a user's, and a job's
_ByDomain = dict[str | None, int]


class RunningJobs:
    def __init__(self, affinity_index: AffinityIndex) -> None:
        self.preemptible: dict[float, int] = {}  # how many jobs, by priority
        self.lowest = math.inf  # the lowest of those priorities
        # Those that checkpoint or are elastic, the oldest first.
        self.cheap_to_preempt: dict[Association, dict[JobInfo, None]] = {}
        self.checkpointing = self.elastic = 0  # how many of those
        self._largest: list[Association] = []
        self._changes = 0  # since that was sorted
        self.with_known_end = 0  # how many jobs have a run-time estimate
        self._affinity_index = affinity_index

    def add(self, job: JobInfo) -> None:
        job.assoc.running[job] = None
        if self._affinity_index.lists_all or job.gang.has_affinity or job.excluded:
            self._affinity_index.add(job)
        if job.length < math.inf:
            self.with_known_end += 1
        if not job.preemptible:
            return
        self.preemptible[job.priority] = self.preemptible.get(job.priority, 0) + 1
        if job.priority < self.lowest:
            self.lowest = job.priority
        job.is_yielding = job.elastic or job.spec.checkpoints is not None
        if job.is_yielding:
            self.cheap_to_preempt.setdefault(job.assoc, {})[job] = None
            self._count(job, 1)

    def remove(self, job: JobInfo) -> None:
        del job.assoc.running[job]
        if self._affinity_index.lists_all or job.excluded:
            self._affinity_index.remove(job)
        if job.length < math.inf:
            self.with_known_end -= 1
        if not job.preemptible:
            return
        if job.is_yielding:
            del self.cheap_to_preempt[job.assoc][job]
            if not self.cheap_to_preempt[job.assoc]:
                del self.cheap_to_preempt[job.assoc]
            self._count(job, -1)
        self.preemptible[job.priority] -= 1
        if not self.preemptible[job.priority]:
            del self.preemptible[job.priority]
            self.lowest = min(self.preemptible, default=math.inf)

    def largest_first(self, share: Callable[[ResourceVector], float]) -> list[Association]:
        """The owners of `cheap_to_preempt`, by their shares from the top of the tree down.

        With many owners it is somewhat out of date, so that sorting adds little to each start.
        """
        if self._changes * _SORTED_PER_CHANGE >= len(self.cheap_to_preempt):
            self._changes, self._largest = 0, [*self.cheap_to_preempt]
            self._largest.sort(
                key=lambda a: [-share(t.settled) / t.weight for t in a.charged[::-1]]
            )
        return self._largest

    def _count(self, job: JobInfo, sign: int) -> None:
        self._changes += 1
        self.elastic += sign * job.elastic
        self.checkpointing += sign * (job.spec.checkpoints is not None)


class RecentRuns:
    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=100)
        self._long: float | None = None

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)
        self._long = None

    @property
    def long(self) -> float:
        """Nine in ten of the last jobs that ended by themselves took no longer than this."""
        if self._long is None:
            self._long = sorted(self._seconds or [0.0])[len(self._seconds) * 9 // 10]
        return self._long


class AffinityIndex:
    """Where the tasks are that rules name, and those whose required anti-affinity names others.

    Each count is made when it is first read, and from then on kept up to date.
    """

    def __init__(self, jobs: Mapping[str, JobInfo]) -> None:
        # The jobs that run or have a claim, by the user and the name that they exclude.
        self.anti_affine: dict[_Name, Counter[JobInfo]] = {}
        self.lists_all = False  # until a rule names a job, only jobs with rules are listed
        self._jobs = jobs
        self._named: dict[str, dict[JobInfo, None]] = {}
        self._counts: dict[str, dict[tuple[str | None, str], _ByDomain]] = {}
        self._rules: dict[_Name, dict[AffinityRule, _ByDomain]] = {}

    def clear(self) -> None:
        self._named, self.anti_affine, self.lists_all = {}, {}, False
        self.recount()

    def recount(self) -> None:
        """A node's labels or a job's rules have changed."""
        self._counts, self._rules = {}, {}

    def named(self, name: str) -> list[JobInfo]:
        if not self.lists_all:
            self.lists_all = True
            for job in self._jobs.values():
                if job in job.assoc.running:
                    self._named.setdefault(job.spec.affinity_name, {})[job] = None
        return list(self._named.get(name, ()))

    def counts(self, name: str, role: str | None, per: str) -> _ByDomain:
        if (found := self._counts.get(name, {}).get((role, per))) is None:
            tasks = (task for job in self.named(name) for task in job.tasks.values())
            found = dict(Counter(t.node.spec.label(per) for t in tasks if role in (None, t.role)))
            if found:
                self._counts.setdefault(name, {})[role, per] = found
        return found

    def is_excluded(self, job: JobInfo) -> bool:
        return (job.submitter.user, job.spec.affinity_name) in self.anti_affine

    def rules_against(self, job: JobInfo) -> dict[AffinityRule, _ByDomain]:
        name = job.submitter.user, job.spec.affinity_name
        if name in self.anti_affine and name not in self._rules:
            self._rules[name] = {}
            for other in self.anti_affine[name]:
                for task in other.tasks.values():
                    self._note_rules(other, task, 1, only=name)
        return self._rules.get(name, {})

    def add(self, job: JobInfo) -> None:
        if self.lists_all:
            self._named.setdefault(job.spec.affinity_name, {})[job] = None
        self.note_exclusions(job, 1)

    def remove(self, job: JobInfo) -> None:
        if self.lists_all:
            del self._named[job.spec.affinity_name][job]
            if not self._named[job.spec.affinity_name]:
                del self._named[job.spec.affinity_name]
                self._counts.pop(job.spec.affinity_name, None)
        self.note_exclusions(job, -1)

    def note_exclusions(self, job: JobInfo, sign: int) -> None:
        """The job starts or ends, or gets or loses a claim."""
        if sign > 0 and job.gang.has_affinity and not self._is_listed(job):
            job.excluded = _excluded_names(job)
        for name in job.excluded:
            _add(self.anti_affine.setdefault(name, Counter()), job, sign)
            if not self.anti_affine[name]:
                del self.anti_affine[name]
                self._rules.pop(name, None)

    def _is_listed(self, job: JobInfo) -> bool:
        return any(job in self.anti_affine.get(name, ()) for name in job.excluded)

    def note_task(self, job: JobInfo, task: Allocation, sign: int) -> None:
        for (role, per), counts in self._counts.get(job.spec.affinity_name, {}).items():
            if role in (None, task.role):
                _add(counts, task.node.spec.label(per), sign)
        if job.excluded:
            self._note_rules(job, task, sign)

    def _note_rules(
        self, job: JobInfo, task: Allocation, sign: int, only: _Name | None = None
    ) -> None:
        for rule in job.gang.roles[task.role].rules:
            name = job.submitter.user, rule.job or ""
            if rule.excludes and name in self._rules and only in (None, name):
                _add(self._rules[name].setdefault(rule, {}), task.node.spec.label(rule.per), sign)


def _add(counts: dict[Any, int], key: object, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]


def _excluded_names(job: JobInfo) -> Collection[_Name]:
    """Limited to the same user, or one user could exclude a job name from the whole cluster."""
    rules = (rule for role_req in job.gang.roles.values() for rule in role_req.rules)
    return {(job.submitter.user, r.job) for r in rules if r.job is not None and r.excludes}
