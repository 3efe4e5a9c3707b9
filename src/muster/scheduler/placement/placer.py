"""Gang placement: finds nodes for all of a gang's tasks, or for none."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from muster.scheduler.placement.affinity import AffinityCheck
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.indexes import Allowed
from muster.scheduler.requests.filters import CLUSTER_KEY, Terms
from muster.scheduler.requests.gangs import Gang, PlacementOption, RoleRequest, TaskRequest
from muster.scheduler.resources import ResourceVector, covers, guard_of
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState, deallocate
from muster.scheduler.state.running import AffinityIndex

_NodeTest = Callable[[NodeState], bool]
Choice = tuple[NodeState, TaskRequest, tuple[int, ...]]
FreeUp = Callable[[RoleRequest, Terms, Allowed], Choice | None]
"""Called when a task fits on no node of the domain, to free one by choosing victims."""

_MAX_ANCHORS = 32  # nodes tried for the first task, when others have affinity to it
_FEW_DOMAINS = 8  # up to this many are compared one by one
_FEW_TASKS = 8  # a larger gang takes the nodes that its rules have closed out of the indexes
_SPREADING = ("spread", "load", "spare")


class Placer:
    """The tasks that it returns are allocated on their nodes. On failure nothing has changed."""

    def __init__(self, cluster: Cluster, affinity_index: AffinityIndex | None) -> None:
        self._cluster = cluster
        self._affinity_index = affinity_index

    def place(self, gang: Gang, job: JobInfo | None) -> list[Allocation] | None:
        if gang.size == 1 and not gang.elastic:
            if self.has_rules(gang, job):
                return self.fill(gang, job, ())
            return self._place_one(gang.role_reqs[0], job)
        required = self.required_labels(gang)
        if not (required or gang.prefer_within):
            return self.fill(gang, job, ())
        for labels in (*((*required, label) for label in gang.prefer_within), required):
            for domain in self._domains_with_capacity(gang, labels) if labels else [()]:
                if tasks := self.fill(gang, job, domain):
                    return tasks
        return None

    def take(self, gang: Gang, job: JobInfo, planned: list[Allocation]) -> list[Allocation] | None:
        """Allocate tasks where they were planned, if they fit and no rule is against that now."""
        check = AffinityCheck(job, self._affinity_index) if self.has_rules(gang, job) else None
        tasks: list[Allocation] = []
        for task in planned:
            role_req = gang.roles[task.role]
            if not task.node.fits_as_placed(task) or (
                check and check.violated(role_req, task.node)
            ):
                deallocate(tasks)
                return None
            tasks.append(task)
            task.node.allocate(task)
            if check:
                check.add(task)
        return tasks

    def has_rules(self, gang: Gang, job: JobInfo | None) -> bool:
        """Whether its place depends on other tasks, by its own rules or by another job's."""
        if gang.has_affinity or gang.together:
            return True
        index = self._affinity_index
        return bool(index and index.anti_affine and job and index.is_excluded(job))

    def would_fit(self, gang: Gang, job: JobInfo | None) -> bool:
        tasks = self.place(gang, job)
        deallocate(tasks or [])
        return tasks is not None

    def required_labels(self, gang: Gang) -> tuple[str, ...]:
        """The labels for which all the gang's nodes must have the same value."""
        labels = (CLUSTER_KEY,) if self._cluster.features.many_clusters else ()
        return (*labels, gang.within) if gang.within else labels

    def domains(self, gang: Gang, labels: tuple[str, ...]) -> list[Terms]:
        return self._cluster.node_set(gang.role_reqs[0].filter).domains(labels)

    def fill(
        self, gang: Gang, job: JobInfo | None, domain: Terms, free_up: FreeUp | None = None
    ) -> list[Allocation] | None:
        """Place the gang in one domain. This is greedy, so it retries with other strategies."""
        if self.has_rules(gang, job):
            return self._fill_with_rules(gang, job, domain, free_up)
        tasks = self._fill_without_rules(gang, job, domain, free_up, None)
        if tasks is None and len(gang.role_reqs) > 1 and free_up is None:
            for strategy in ("best_fit", "spread"):
                tasks = tasks or self._fill_without_rules(gang, job, domain, None, strategy)
        return tasks

    def _place_one(self, role_req: RoleRequest, job: JobInfo | None) -> list[Allocation] | None:
        for wanted, resreq, strategy in role_req.options:
            check = partial(_has_ports, resreq, None) if resreq.ports else None
            if candidate := self._cluster.node_set(wanted).choose(strategy, resreq, check):
                node, devices = candidate
                task = Allocation(job.id if job else "", role_req.role, 0, node, resreq, devices)
                node.allocate(task)
                return [task]
        return None

    def _domains_with_capacity(self, gang: Gang, labels: tuple[str, ...]) -> Iterable[Terms]:
        """Those with a preferred node first, then the fullest, to keep large domains free."""
        first, domains = gang.role_reqs[0], self.domains(gang, labels)
        if len(domains) > _FEW_DOMAINS:
            index = self._cluster.node_set(first.filter).free_slots(first.resreq, labels)
            spreads = first.options[0].strategy in _SPREADING
            found = (index.emptiest_first if spreads else index.fullest_first)(first.count)
            if len(first.options) == 1:
                return found
            domains = list(found)
        (best, *others), ranked = gang.role_reqs[0].options, []
        guard = guard_of(gang.amounts)
        probe = guard - gang.amounts
        for domain in domains:
            if (idle := self._cluster.nodes_in(domain).idle()) + probe & guard == guard:
                preferred = not others or self._choose((best,), domain, None) is not None
                free = self._cluster.share(idle) * (-1 if best.strategy in _SPREADING else 1)
                ranked.append((not preferred, free, domain))
        return [domain for *_, domain in sorted(ranked)]

    def _fill_without_rules(
        self,
        gang: Gang,
        job: JobInfo | None,
        domain: Terms,
        free_up: FreeUp | None,
        strategy: str | None,
    ) -> list[Allocation] | None:
        tasks: list[Allocation] = []
        name = job.id if job else ""
        for role_req in gang.role_reqs:
            options = role_req.narrowed(domain).options if domain else role_req.options
            wanted, preferred, own_strategy = options[0]
            node_set, used_strategy = self._cluster.node_set(wanted), strategy or own_strategy
            check = partial(_has_ports, preferred, None) if preferred.ports else None
            packs = used_strategy not in _SPREADING
            role, count, index = role_req.role, role_req.count, 0
            while index < count:
                if candidate := node_set.choose(used_strategy, preferred, check):
                    resreq, (node, devices) = preferred, candidate
                elif choice := self._choose(options[1:], (), None, strategy) or (
                    free_up and free_up(role_req, domain, None)
                ):
                    node, resreq, devices = choice
                else:
                    deallocate(tasks)
                    return None
                while True:
                    tasks.append(task := Allocation(name, role, index, node, resreq, devices))
                    node.allocate(task)
                    index += 1
                    if index == count or not (packs and node.fits(resreq)):
                        break
                    devices = node.pick_devices(resreq)
        return tasks

    def _choose(
        self,
        options: tuple[PlacementOption, ...],
        domain: Terms,
        allowed: Allowed,
        strategy: str | None = None,
    ) -> Choice | None:
        for wanted, resreq, own_strategy in options:
            node_set = self._cluster.node_set(wanted.narrowed(domain) if domain else wanted)
            check = partial(_has_ports, resreq, allowed) if resreq.ports else allowed
            if candidate := node_set.choose(strategy or own_strategy, resreq, check):
                return candidate[0], resreq, candidate[1]
        return None

    def _fill_with_rules(
        self, gang: Gang, job: JobInfo | None, domain: Terms, free_up: FreeUp | None
    ) -> list[Allocation] | None:
        """If tasks have affinity to the first one, a failure is retried with it on other nodes."""
        rules = [rule for role_req in gang.role_reqs for rule in role_req.rules]
        anchored = gang.size > 1 and any(r.required and r.at_most is None for r in rules)
        tries = _MAX_ANCHORS if anchored else 2 if gang.size > 1 else 1
        avoided: set[NodeState] = set()
        for attempt in range(1 if free_up else tries):
            tasks: list[Allocation] = []
            spread = attempt > 0 or (anchored and free_up is not None)
            affinity = AffinityCheck(job, self._affinity_index)
            left = gang.amounts
            closed: list[NodeState] = []
            for role_req, index in _sequence(gang, mixed=not attempt):
                if closed and role_req.role != tasks[-1].role:
                    _reopen(closed)
                search = _Search(role_req, domain, affinity, tasks, avoided if not tasks else set())
                choice = self._next_node(search, gang, left, spread and not tasks)
                choice = choice or (free_up(role_req, domain, search.allows) if free_up else None)
                if choice is None:
                    break
                task = Allocation(job.id if job else "", role_req.role, index, *choice)
                tasks.append(task)
                task.node.allocate(task)
                affinity.add(task)
                left -= role_req.resreq.amounts
                if role_req.count > _FEW_TASKS and not gang.together:
                    closed += self._close_if_capped(task.node, role_req, affinity)
            _reopen(closed)
            if len(tasks) == gang.size:
                return tasks
            deallocate(tasks)
            if not tasks:
                break
            if attempt:
                avoided.add(tasks[0].node)
        return None

    def _close_if_capped(
        self, node: NodeState, role_req: RoleRequest, affinity: AffinityCheck
    ) -> list[NodeState]:
        """A cap that is reached stays so, and every later search would pass those nodes again."""
        rule = affinity.violated(role_req, node)
        if rule is None or rule.at_most is None:
            return []
        value = node.spec.label(rule.per)
        nodes = [node] if value is None else self._cluster.labelled(rule.per, value)
        nodes = [each for each in nodes if each.schedulable]
        for each in nodes:
            each.update(each.spec, each.capacity, schedulable=False)
        return nodes

    def _next_node(
        self, search: _Search, gang: Gang, left: ResourceVector, spread: bool
    ) -> Choice | None:
        options, domain = search.role_req.options, search.domain
        checks = [search.allows]
        if any(not rule.required for rule in search.role_req.rules):
            checks.insert(0, search.prefers)
        for allowed in checks:
            if search.role_req.role not in gang.together:
                choice = self._choose(options, domain, allowed, "spread" if spread else None)
            else:
                choice = (
                    _join(search, gang.together, allowed)
                    or self._choose(options, domain, partial(_fits_all, left, allowed))
                    or self._choose(options, domain, allowed, "spread")
                )
            if choice:
                return choice
        return None


class _Search(NamedTuple):
    """The search for one task's node, in a gang that has affinity rules."""

    role_req: RoleRequest
    domain: Terms
    affinity: AffinityCheck
    tasks: list[Allocation]
    avoided: set[NodeState]

    def allows(self, node: NodeState) -> bool:
        return node not in self.avoided and not self.affinity.violated(self.role_req, node)

    def prefers(self, node: NodeState) -> bool:
        return node not in self.avoided and not self.affinity.violated(self.role_req, node, True)


def _reopen(nodes: list[NodeState]) -> None:
    while nodes:
        node = nodes.pop()
        node.update(node.spec, node.capacity, schedulable=True)


def _sequence(gang: Gang, *, mixed: bool) -> list[tuple[RoleRequest, int]]:
    """With `mixed`, the roles in `together` are interleaved in proportion to their sizes."""
    together = gang.together if mixed else ()
    tasks = [(role_req, index) for role_req in gang.role_reqs for index in range(role_req.count)]
    return sorted(tasks, key=lambda t: t[1] / t[0].count if t[0].role in together else 0)


def _join(search: _Search, roles: tuple[str, ...], allowed: _NodeTest) -> Choice | None:
    """A node that already has a task of one of these roles."""
    for node in dict.fromkeys(task.node for task in reversed(search.tasks) if task.role in roles):
        for wanted, resreq, _ in search.role_req.options:
            if node.fits(resreq) and wanted.matches(node.spec) and allowed(node):
                return node, resreq, node.pick_devices(resreq)
    return None


def _fits_all(amounts: ResourceVector, allowed: _NodeTest, node: NodeState) -> bool:
    return covers(node.free, amounts) and allowed(node)


def _has_ports(resreq: TaskRequest, allowed: Allowed, node: NodeState) -> bool:
    return node.fits(resreq) and (allowed is None or allowed(node))
