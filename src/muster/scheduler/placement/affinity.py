"""Checks affinity, anti-affinity and `max_per` while one gang is being placed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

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
        self._name = job.spec.affinity_name if job else None
        self._placed: list[Allocation] = []
        self._counts: dict[_Subject, Counter[str | None]] = {}
        self._running: dict[_Subject, Mapping[str | None, int]] = {}
        # Other jobs' rules, with the domains in which they have tasks.
        self._imposed = affinity_index.rules_against(job) if affinity_index and job else {}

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
        for rule, domains in self._imposed.items():
            domain = node.spec.label(rule.per)
            applies = rule.role in (None, role_req.role) and domain in domains
            if applies and self._count(rule, domain) >= (rule.at_most or 0):
                return rule
        return self._against_claims(role_req, node) if node.claims else None

    def _against_claims(self, role_req: RoleRequest, node: NodeState) -> AffinityRule | None:
        """A task must not keep a job from the node that is set aside for it."""
        for claim in node.claims if self._job else ():
            other = claim.request.job
            if claim.ignored or other is self._job or self._job is None:
                continue
            is_own = other.submitter.user == self._job.submitter.user
            for role in {task.role for task in claim.planned[node]}:
                theirs = other.gang.roles[role].rules if is_own else ()
                sides = (
                    (role_req.rules, other.spec.affinity_name, role),
                    (theirs, self._name, role_req.role),
                )
                for rules, name, target in sides:
                    for rule in rules:
                        if rule.excludes and rule.job == name and rule.role in (None, target):
                            return rule
        return None

    def _satisfies(self, rule: AffinityRule, role_req: RoleRequest, node: NodeState) -> bool:
        if rule.job is not None and self._affinity_index is None:
            return True
        count = self._count(rule, domain := node.spec.label(rule.per))
        if rule.at_most is not None:
            # Nodes without the label form one domain, so that they cannot evade a cap.
            return count <= rule.at_most
        key = rule.job, rule.role, rule.per
        matches_itself = rule.job in (None, self._name) and rule.role in (None, role_req.role)
        is_first = matches_itself and not (self._counts[key] or self._running[key])
        return domain is not None and (count > 0 or is_first)

    def _count(self, rule: AffinityRule, domain: str | None) -> int:
        key = rule.job, rule.role, rule.per
        if key not in self._counts:
            tasks = list(self._placed) if rule.job in (None, self._name) else []
            if rule.job is not None and self._affinity_index is not None:
                self._running[key] = self._affinity_index.counts(rule.job, rule.role, rule.per)
            else:
                self._running[key] = {}
                tasks += self._job.tasks.values() if self._job else ()
            self._counts[key] = Counter(
                task.node.spec.label(rule.per) for task in tasks if rule.role in (None, task.role)
            )
        return self._running[key].get(domain, 0) + self._counts[key].get(domain, 0)
