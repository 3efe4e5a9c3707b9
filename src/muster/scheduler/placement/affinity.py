"""Checks affinity, anti-affinity and `max_per` while one gang is being placed."""

from __future__ import annotations

from collections import Counter

from muster.scheduler.requests.gangs import AffinityRule, RoleRequest
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.running import AffinityIndex

_Subject = tuple[str | None, str | None, str]  # a job's name, a role, and the topology label


class AffinityCheck:
    """Counts the tasks that each rule refers to, per topology domain. Without an index, as in the
    feasibility check, rules about other jobs count as satisfied."""

    def __init__(self, job: JobInfo | None, affinity_index: AffinityIndex | None) -> None:
        self._job = job
        self._affinity_index = affinity_index
        self._name = job.spec.name if job else None
        self._placed: list[Allocation] = []
        self._counts: dict[_Subject, Counter[str | None]] = {}
        self._caps: dict[tuple[AffinityRule, str | None], None] = {}  # other jobs' rules, by domain
        for other in affinity_index.anti_affine_jobs(job) if affinity_index and job else ():
            for task in other.tasks.values() if other is not job else ():
                for rule in other.gang.roles[task.role].rules:
                    if rule.job == self._name and rule.excludes:
                        self._caps[rule, task.node.spec.label(rule.per)] = None
        self._imposed = list(dict.fromkeys(rule for rule, _ in self._caps))

    def add(self, task: Allocation) -> None:
        self._placed.append(task)
        for (name, role, per), counts in self._counts.items():
            if name in (None, self._name) and role in (None, task.role):
                counts[task.node.spec.label(per)] += 1

    def violated(
        self, role_req: RoleRequest, node: NodeState, soft: bool = False
    ) -> AffinityRule | None:
        """A rule that one more task on this node would violate. `soft` adds preferences."""
        for rule in role_req.rules:
            if (rule.required or soft) and not self._satisfies(rule, role_req, node):
                return rule
        for rule in self._imposed:
            domain = node.spec.label(rule.per)
            applies = rule.role in (None, role_req.role) and (rule, domain) in self._caps
            if applies and self._matching(rule)[domain] >= (rule.at_most or 0):
                return rule
        return None

    def _satisfies(self, rule: AffinityRule, role_req: RoleRequest, node: NodeState) -> bool:
        if rule.job is not None and self._affinity_index is None:
            return True
        domain, counts = node.spec.label(rule.per), self._matching(rule)
        if rule.at_most is not None:
            # Nodes without the label form one domain, so that they cannot evade a cap.
            return counts[domain] <= rule.at_most
        matches_itself = rule.job in (None, self._name) and rule.role in (None, role_req.role)
        return domain is not None and (counts[domain] > 0 or (matches_itself and not counts))

    def _matching(self, rule: AffinityRule) -> Counter[str | None]:
        key = (rule.job, rule.role, rule.per)
        if key not in self._counts:
            jobs = [self._job] if self._job else []
            if rule.job is not None and self._affinity_index is not None:
                jobs = self._affinity_index.named(rule.job)
            tasks = [task for job in jobs for task in job.tasks.values()]
            tasks += self._placed if rule.job in (None, self._name) else ()
            self._counts[key] = Counter(
                task.node.spec.label(rule.per) for task in tasks if rule.role in (None, task.role)
            )
        return self._counts[key]
