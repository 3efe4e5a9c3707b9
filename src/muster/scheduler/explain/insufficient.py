"""What the nodes lack for a gang that does not fit, in numbers."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from muster.model.backend import LOCAL_BACKEND
from muster.model.node import Node
from muster.model.resources import CPU, GPU, describe, round_down, show_amount
from muster.model.units import MILLI, counted
from muster.scheduler.explain import wording
from muster.scheduler.explain.blockers import Finding, Remedy
from muster.scheduler.placement.affinity import AffinityCheck
from muster.scheduler.placement.free_capacity import FreeCapacity
from muster.scheduler.placement.node_sets import NodeSet
from muster.scheduler.requests.gangs import AffinityRule, Gang, RoleRequest, TaskRequest
from muster.scheduler.resources import FIELD, fields
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import NodeState


class InsufficientCapacity:
    """Valid until the cluster changes."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._snapshots: dict[NodeSet, tuple[FreeCapacity, list[NodeState]]] = {}

    def find(self, request: PendingRequest) -> Finding:
        """The finding's remedy has not been tested yet."""
        findings = (self._of_role(request, role_req) for role_req in request.gang.role_reqs)
        return next(filter(None, findings), None) or self._of_gang(request)

    def _of_role(self, request: PendingRequest, role_req: RoleRequest) -> Finding | None:
        node_set = self._state.cluster.node_set(role_req.filter)
        if node_set not in self._snapshots:
            self._snapshots[node_set] = node_set.free_capacity().snapshot()
        capacity, offline = self._snapshots[node_set]
        slots, which = capacity.slots(role_req.resreq), wording.matching(role_req.filter)
        matches = len(node_set.numbers)
        if not matches:
            return Finding("no_node", f"there is no node{which}", Remedy("add such a node"))
        if len(offline) == matches:
            subject = "the one node" if matches == 1 else f"all {matches:,} nodes"
            reason = f"{subject}{which}, {_names(offline)}, {_states(offline)}"
            return Finding("unavailable", reason, _reopening(offline))
        if slots >= role_req.count:
            return None
        reason, remedy = self._describe(request, role_req, capacity, slots)
        if useful := [node for node in offline if FreeCapacity([node]).slots(role_req.resreq)]:
            reason += f"; {_names(useful)} would have capacity, but {_states(useful)}"
            if slots + FreeCapacity(useful).slots(role_req.resreq) >= role_req.count:
                remedy = _reopening(useful)
        return Finding("room", reason, remedy)

    def _describe(
        self, request: PendingRequest, role_req: RoleRequest, capacity: FreeCapacity, slots: int
    ) -> tuple[str, Remedy | None]:
        gang, layout = request.gang, self._state.layout
        resreq, which = role_req.resreq, wording.matching(role_req.filter)
        at = min((at for at, _ in fields(resreq.amounts)), key=partial(capacity.slots, resreq))
        name, wanted = layout.name(at).removeprefix("spare "), resreq.amounts >> at & FIELD
        tasks = wording.tasks_of(gang, role_req)
        fewer = None
        if slots and gang.size == role_req.count:
            smaller = gang.with_role_reqs(replace(role_req, count=slots))
            fewer = Remedy(f"ask for {counted(slots, 'replica')}", smaller)
        if capacity.slots(resreq, at) >= role_req.count:  # enough, but not on the same nodes
            each = wording.request(layout, resreq.charge)
            each += f" and port {min(resreq.ports)}" if resreq.ports else ""
            if role_req.count == 1:
                return f"needs {each} on one node{which}, and none has all that free", None
            return f"needs {tasks} with {each} each; there is capacity for {slots:,}", fewer
        total, largest = capacity.total(at), capacity.largest(at)
        free = _free(name, total, "unused" if gang.best_effort and name != GPU else "free")
        if role_req.count > 1:
            where = f" on nodes{which}" if which else ""
            enough = f", which is enough for {slots:,}" if total else ""
            return f"needs {tasks} with {describe(name, wanted)} each{where}; {free}{enough}", fewer
        unit = "GPU" if name == GPU and wanted < MILLI else "node"
        reason = f"needs {describe(name, wanted)} on one {unit}{which}; {free}"
        if total > largest:
            reason += f", but at most {show_amount(name, largest)} on any one"
        overhead = request.job.spec.roles[role_req.role].overhead.get(name, 0)
        if gang.size > 1 or largest <= overhead:
            return reason, None
        asked = round_down(name, largest - overhead)
        less = role_req.with_resreqs(lambda resreq: resreq.with_amount(at, asked + overhead))
        return reason, Remedy(f"ask for at most {describe(name, asked)}", gang.with_role_reqs(less))

    def _of_gang(self, request: PendingRequest) -> Finding:
        """For a gang whose roles would each fit alone."""
        state, gang = self._state, request.gang
        tasks = counted(gang.size, "task")
        if gang.has_affinity and (finding := self._of_rules(request)):
            return finding
        for role_req in gang.role_reqs:
            fixed = sorted(role_req.resreq.ports)
            if fixed and not state.placer.would_fit(gang.only_role(role_req), request.job):
                ports = wording.listed([str(port) for port in fixed])
                reason = f"needs port {ports}, which is taken on the nodes that have capacity"
                portless = (r.with_resreqs(TaskRequest.without_ports) for r in gang.role_reqs)
                unbound = gang.with_role_reqs(*portless)
                return Finding("ports", reason, Remedy("let Muster choose the port", unbound))
        if labels := state.placer.required_labels(gang):
            domain, role_req = gang.within or "cluster", max(gang.role_reqs, key=lambda r: r.count)
            best = 0
            for each in state.placer.domains(gang, labels):
                nodes = state.cluster.node_set(role_req.filter.narrowed(each)).nodes()
                capacity = FreeCapacity(node for node in nodes if node.schedulable)
                best = max(best, capacity.slots(role_req.resreq))
            reason = f"needs its {tasks} in one {domain}, and no {domain} has capacity for all"
            if best < role_req.count:
                tasks = wording.tasks_of(gang, role_req)
                reason = f"needs {tasks} in one {domain}; the best has capacity for {best}"
            loose = Remedy("use `prefer_within` instead", replace(gang, within=None))
            return Finding("topology", reason, loose if gang.within else None)
        total = wording.request(state.layout, gang.charge)
        reason = f"needs {total} for {tasks}; each role has capacity, but not all at once"
        return Finding("room", reason)

    def _of_rules(self, request: PendingRequest) -> Finding | None:
        state, gang = self._state, request.gang
        if not state.placer.would_fit(replace(gang, has_affinity=False), request.job):
            return None
        check = AffinityCheck(request.job, state.affinity_index)
        violated = Counter(
            rule
            for role_req in gang.role_reqs
            for node in state.cluster.node_set(role_req.filter).nodes()
            if node.fits(role_req.resreq) and (rule := check.violated(role_req, node)) and rule.job
        )
        own = [rule for role_req in gang.role_reqs for rule in role_req.rules if rule.required]
        rule = next(iter([rule for rule, _ in violated.most_common(1)] + own), None)
        if rule is None or rule not in own:
            reason = "a running job's `anti_affinity` keeps it from the nodes that have capacity"
            renamed = Remedy("give it another name", replace(gang, has_affinity=False))
            return Finding("affinity", reason, None if own else renamed)
        reason = f"no node with capacity suits it: a task {wording.rule(rule)}"
        return Finding("affinity", reason, Remedy("drop that rule", _without(gang, rule)))


def _without(gang: Gang, rule: AffinityRule) -> Gang:
    role_reqs = (replace(r, rules=tuple(x for x in r.rules if x != rule)) for r in gang.role_reqs)
    return gang.with_role_reqs(*role_reqs)


def _free(name: str, total: int, word: str) -> str:
    if not total:
        return f"none is {word}"
    shown = show_amount(name, total)
    plural = total != MILLI if name in (CPU, GPU) else shown.isdigit() and total > 1
    return f"{shown} {'are' if plural else 'is'} {word}"


def _names(nodes: list[NodeState]) -> str:
    return wording.listed([node.spec.name for node in nodes])


def _states(nodes: list[NodeState]) -> str:
    states = sorted({_state(node.spec) for node in nodes})
    return f"{'is' if len(nodes) == 1 else 'are'} {' or '.join(states)}"


def _state(node_spec: Node) -> str:
    if not node_spec.ready:
        return "down"
    return "cordoned" if node_spec.cordoned else "being drained, before this job would end"


def _reopening(nodes: list[NodeState]) -> Remedy:
    if all(node.spec.ready and not node.spec.cordoned for node in nodes):
        text = f"give it a `timeout` that ends before {_names(nodes)} must be empty"
        return Remedy(text, reopened=nodes)
    verbs = ["bring back"] * any(not node.spec.ready for node in nodes)
    verbs += ["resume"] * any(node.spec.cordoned or node.spec.ready for node in nodes)
    text = f"{' and '.join(verbs)} {_names(nodes)}"
    if "resume" in verbs:  # a drain and Kubernetes' own cordon look alike from here
        in_cluster = any(node.spec.backend != LOCAL_BACKEND for node in nodes)
        text += f" with `muster nodes resume`{' or `kubectl uncordon`' * in_cluster}"
    return Remedy(text, reopened=nodes, shared=True)
