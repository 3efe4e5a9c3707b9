"""What the nodes lack for a gang that does not fit, in numbers."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from muster.model.cluster import split_node_name
from muster.model.node import Node
from muster.model.resources import CPU, GPU, describe, round_down, show_amount
from muster.model.units import MILLI, counted
from muster.scheduler.explain import wording
from muster.scheduler.explain.remedies import Finding, Remedy
from muster.scheduler.placement.affinity import AffinityCheck
from muster.scheduler.placement.free_capacity import FreeCapacity
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.gangs import AffinityRule, Gang, RoleRequest, TaskRequest
from muster.scheduler.requests.resource_vector import FIELD, fields
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import NodeState


class Shortage:
    """Valid until the cluster changes."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._surveys: dict[Filter, tuple[FreeCapacity, list[NodeState]]] = {}

    def find(self, ticket: PendingRequest) -> Finding:
        """Its remedy has yet to be tried."""
        findings = (self._of_part(ticket, part) for part in ticket.gang.parts)
        return next(filter(None, findings), None) or self._of_gang(ticket)

    def _survey(self, wanted: Filter) -> tuple[FreeCapacity, list[NodeState]]:
        """The room on the open hosts, and the hosts that are not open."""
        if wanted not in self._surveys:
            self._surveys[wanted] = self._state.cluster.pool(wanted).survey().take()
        return self._surveys[wanted]

    def _of_part(self, ticket: PendingRequest, part: RoleRequest) -> Finding | None:
        census, closed = self._survey(part.filter)
        slots, which = census.slots(part.need), wording.matching(part.filter)
        matches = len(self._state.cluster.pool(part.filter).members)
        if not matches:
            return Finding("no_node", f"there is no node{which}", Remedy("add such a node"))
        if len(closed) == matches:
            nodes = "the one node" if matches == 1 else f"all {matches:,} nodes"
            reason = f"{nodes}{which}, {_names(closed)}, {_states(closed)}"
            return Finding("unavailable", reason, _reopening(closed))
        if slots >= part.count:
            return None
        reason, remedy = self._lack(ticket, part, census, slots)
        if useful := [host for host in closed if FreeCapacity([host]).slots(part.need)]:
            reason += f"; {_names(useful)} would have capacity, but {_states(useful)}"
            if slots + FreeCapacity(useful).slots(part.need) >= part.count:
                remedy = _reopening(useful)
        return Finding("room", reason, remedy)

    def _lack(
        self, ticket: PendingRequest, part: RoleRequest, census: FreeCapacity, slots: int
    ) -> tuple[str, Remedy | None]:
        gang, layout = ticket.gang, self._state.layout
        need, which = part.need, wording.matching(part.filter)
        at = min((at for at, _ in fields(need.amounts)), key=lambda at: census.slots(need, at))
        name, wanted = layout.name(at).removeprefix("spare "), need.amounts >> at & FIELD
        tasks = wording.tasks_of(gang, part)
        fewer = None
        if slots and gang.size == part.count:
            smaller = gang.with_parts(replace(part, count=slots))
            fewer = Remedy(f"ask for {counted(slots, 'replica')}", smaller)
        if census.slots(need, at) >= part.count:  # each suffices, but not on the same nodes
            each = wording.request(layout, need.charge)
            each += f" and port {min(need.ports)}" if need.ports else ""
            if part.count == 1:
                return f"needs {each} on one node{which}, and none has all that free", None
            return f"needs {tasks} with {each} each; there is capacity for {slots:,}", fewer
        total, most = census.total(at), census.most(at)
        free = _free(name, total, "unused" if gang.best_effort and name != GPU else "free")
        if part.count > 1:
            reason = (
                f"needs {tasks} with {describe(name, wanted)} each"
                f"{' on nodes' + which if which else ''}; {free}"
            )
            if total:
                reason += f", which is enough for {slots:,}"
            return reason, fewer
        unit = "GPU" if name == GPU and wanted < MILLI else "node"
        reason = f"needs {describe(name, wanted)} on one {unit}{which}; {free}"
        if total > most:
            reason += f", but at most {show_amount(name, most)} on any one"
        overhead = ticket.job.spec.roles[part.role].overhead.get(name, 0)
        if gang.size > 1 or most <= overhead:
            return reason, None
        asked = round_down(name, most - overhead)
        smaller = gang.with_parts(part.with_needs(lambda n: n.with_amount(at, asked + overhead)))
        return reason, Remedy(f"ask for at most {describe(name, asked)}", smaller)

    def _of_gang(self, ticket: PendingRequest) -> Finding:
        """Each role would fit by itself."""
        state, gang = self._state, ticket.gang
        tasks = counted(gang.size, "task")
        if gang.sociable and (finding := self._of_rules(ticket)):
            return finding
        for part in gang.parts:
            if part.need.ports and not state.placer.would_fit(gang.alone(part), ticket.job):
                ports = wording.listed([str(port) for port in sorted(part.need.ports)])
                reason = f"needs port {ports}, which is taken on the nodes that have capacity"
                unbound = gang.with_parts(
                    *(p.with_needs(TaskRequest.without_ports) for p in gang.parts)
                )
                return Finding("ports", reason, Remedy("let Muster choose the port", unbound))
        if labels := state.placer.required_labels(gang):
            place, part = gang.within or "cluster", max(gang.parts, key=lambda part: part.count)
            pools = (
                state.cluster.pool(part.filter.narrowed(p))
                for p in state.placer.places(gang, labels)
            )
            best = max(
                (FreeCapacity(h for h in p.hosts() if h.open).slots(part.need) for p in pools),
                default=0,
            )
            reason = f"needs its {tasks} in one {place}, and no {place} has capacity for all"
            if best < part.count:
                tasks = wording.tasks_of(gang, part)
                reason = f"needs {tasks} in one {place}; the best has capacity for {best}"
            loose = Remedy("use `prefer_within` instead", replace(gang, within=None))
            return Finding("topology", reason, loose if gang.within else None)
        total = wording.request(state.layout, gang.charge)
        reason = f"needs {total} for {tasks}; each role has capacity, but not all at once"
        return Finding("room", reason)

    def _of_rules(self, ticket: PendingRequest) -> Finding | None:
        state, gang = self._state, ticket.gang
        if not state.placer.would_fit(replace(gang, sociable=False), ticket.job):
            return None
        neighbours = AffinityCheck(ticket.job, state.directory)
        broken = Counter(
            rule
            for part in gang.parts
            for host in state.cluster.pool(part.filter).hosts()
            if host.fits(part.need) and (rule := neighbours.broken(part, host)) and rule.job
        )
        own = [rule for part in gang.parts for rule in part.rules if rule.required]
        rule = next(iter([rule for rule, _ in broken.most_common(1)] + own), None)
        if rule is None or rule not in own:
            reason = "a running job's `anti_affinity` keeps it from the nodes that have capacity"
            renamed = Remedy("give it another name", replace(gang, sociable=False))
            return Finding("affinity", reason, None if own else renamed)
        reason = f"no node with capacity suits it: a task {wording.rule(rule)}"
        return Finding("affinity", reason, Remedy("drop that rule", _without(gang, rule)))


def _without(gang: Gang, rule: AffinityRule) -> Gang:
    parts = (replace(p, rules=tuple(r for r in p.rules if r != rule)) for p in gang.parts)
    return gang.with_parts(*parts)


def _free(name: str, total: int, word: str) -> str:
    if not total:
        return f"none is {word}"
    plural = (
        total != MILLI if name in (CPU, GPU) else show_amount(name, total).isdigit() and total > 1
    )
    return f"{show_amount(name, total)} {'are' if plural else 'is'} {word}"


def _names(hosts: list[NodeState]) -> str:
    return wording.listed([host.node.name for host in hosts])


def _states(hosts: list[NodeState]) -> str:
    states = sorted({_state(host.node) for host in hosts})
    return f"{'is' if len(hosts) == 1 else 'are'} {' or '.join(states)}"


def _state(node: Node) -> str:
    if not node.ready:
        return "down"
    return "cordoned" if node.cordoned else "being drained, before this job would end"


def _reopening(hosts: list[NodeState]) -> Remedy:
    if all(host.node.ready and not host.node.cordoned for host in hosts):
        text = f"give it a `timeout` that ends before {_names(hosts)} must be empty"
        return Remedy(text, opens=hosts)
    verbs = ["bring back"] * any(not host.node.ready for host in hosts)
    verbs += ["resume"] * any(host.node.cordoned or host.node.ready for host in hosts)
    text = f"{' and '.join(verbs)} {_names(hosts)}"
    if "resume" in verbs:  # a drain and Kubernetes' own cordon look alike from here
        in_cluster = any(split_node_name(host.node.name)[0] for host in hosts)
        text += f" with `muster nodes resume`{' or `kubectl uncordon`' * in_cluster}"
    return Remedy(text, opens=hosts, shared=True)
