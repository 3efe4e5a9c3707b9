"""Affinity, anti-affinity and caps per place, while one gang is being placed."""

from __future__ import annotations

from collections import Counter

from muster.scheduler.requests.gangs import AffinityRule, RoleRequest
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.running import AffinityIndex

_Company = tuple[str | None, str | None, str]  # a job's name, a role, and the label of places


class AffinityCheck:
    """Counts the tasks that the rules are about, in each place. Without a directory, as when
    judging whether a job could ever run, rules about other jobs count as kept."""

    def __init__(self, job: JobInfo | None, directory: AffinityIndex | None) -> None:
        self._job = job
        self._directory = directory
        self._name = job.spec.name if job else None
        self._placed: list[Allocation] = []
        self._counts: dict[_Company, Counter[str | None]] = {}
        self._caps: dict[
            tuple[AffinityRule, str | None], None
        ] = {}  # others' rules, and where they hold
        for other in directory.repellers(job) if directory and job else ():
            for task in other.tasks.values() if other is not job else ():
                for rule in other.gang.roles[task.role].rules:
                    if rule.job == self._name and rule.excludes:
                        self._caps[rule, task.host.node.label(rule.per)] = None
        self._imposed = list(dict.fromkeys(rule for rule, _ in self._caps))

    def add(self, task: Allocation) -> None:
        self._placed.append(task)
        for (name, role, per), counts in self._counts.items():
            if name in (None, self._name) and role in (None, task.role):
                counts[task.host.node.label(per)] += 1

    def allows(self, part: RoleRequest, host: NodeState, *, wishes: bool = False) -> bool:
        return self.broken(part, host, wishes=wishes) is None

    def broken(
        self, part: RoleRequest, host: NodeState, *, wishes: bool = False
    ) -> AffinityRule | None:
        """A rule that one more task on this host would break."""
        for rule in part.rules:
            if (rule.required or wishes) and not self._keeps(rule, part, host):
                return rule
        for rule in self._imposed:
            place = host.node.label(rule.per)
            applies = rule.role in (None, part.role) and (rule, place) in self._caps
            if applies and self._company(rule)[place] >= (rule.at_most or 0):
                return rule
        return None

    def _keeps(self, rule: AffinityRule, part: RoleRequest, host: NodeState) -> bool:
        if rule.job is not None and self._directory is None:
            return True
        place, counts = host.node.label(rule.per), self._company(rule)
        if rule.at_most is not None:
            # Nodes without the label count as one place, so that a cap cannot be slipped.
            return counts[place] <= rule.at_most
        is_own_company = rule.job in (None, self._name) and rule.role in (None, part.role)
        return place is not None and (counts[place] > 0 or (is_own_company and not counts))

    def _company(self, rule: AffinityRule) -> Counter[str | None]:
        key = (rule.job, rule.role, rule.per)
        if key not in self._counts:
            jobs = [self._job] if self._job else []
            if rule.job is not None and self._directory is not None:
                jobs = self._directory.named(rule.job)
            tasks = [task for job in jobs for task in job.tasks.values()]
            tasks += self._placed if rule.job in (None, self._name) else ()
            self._counts[key] = Counter(
                task.host.node.label(rule.per) for task in tasks if rule.role in (None, task.role)
            )
        return self._counts[key]
