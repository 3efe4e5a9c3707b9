"""Finds the cheapest victims whose end would let a gang start.

The same search serves preemption, where the cost is lost work, and reservations, where it is the
time until the victims end. It tries plans on the real node states, and always restores them.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple, Protocol

from muster.scheduler.placement.indexes import Allowed
from muster.scheduler.placement.placer import Choice
from muster.scheduler.quota import Deficit
from muster.scheduler.requests.filters import Terms
from muster.scheduler.requests.gangs import Gang, RoleRequest, TaskRequest
from muster.scheduler.resources import FIELD, ZERO, ResourceVector, covers, guard_of, subtract
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState, charge_of, deallocate, restore
from muster.scheduler.state.queue_tree import Tenant

_MAX_CANDIDATES = 16  # nodes compared for each task
_MAX_DOMAINS = 2  # racks or clusters compared for each gang

_COST = attrgetter("cost")

Taken = dict[Tenant, ResourceVector]


class Cost(NamedTuple):
    tier: int = 0
    worst: float = 0.0
    loss: float = 0.0  # the only field that is summed over victims
    priority: float = float("-inf")


@dataclass(slots=True, eq=False)
class Victim:
    job: JobInfo
    tasks: list[Allocation]
    charge: ResourceVector
    cost: Cost
    ground: str
    whole_job: bool = False

    @property
    def order(self) -> tuple[Cost, int, int, str]:
        """The cheapest first, then the newest job, then its last task."""
        return self.cost, -self.job.number, -self.tasks[0].index, self.tasks[0].role

    def charge_without(self, gone: set[Allocation]) -> ResourceVector:
        return self.charge - charge_of(task for task in self.tasks if task in gone)


@dataclass(slots=True)
class PreemptionPlan:
    tasks: list[Allocation]
    victims: list[Victim]
    cost: Cost
    moves: dict[JobInfo, list[Allocation]] = field(default_factory=dict)  # victims' new nodes


_Tasks = dict[Victim, list[Allocation]]  # each victim's tasks on one node
_Finish = Callable[[PreemptionPlan], bool] | None


class VictimPolicy(Protocol):
    """Says which tasks may be victims, and at what cost."""

    def domains(self, labels: tuple[str, ...]) -> Iterable[Terms]:
        """The racks or clusters to try, best first."""

    def nodes(self, role_req: RoleRequest, domain: Terms) -> Iterable[NodeState]:
        """Where to look, best first. May repeat nodes, and include some outside the filter."""

    def victims(self, job: JobInfo) -> Sequence[Victim]: ...

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        """Whether the victim's tenants may lose `charge`, on top of what is already taken."""


def emptiest_domains(state: SchedulerState, gang: Gang, labels: tuple[str, ...]) -> Iterator[Terms]:
    """All that the gang may use, from the one with the most that is idle."""
    first = gang.role_reqs[0]
    index = state.cluster.node_set(first.filter).free_slots(first.resreq.in_units(), labels)
    yield from (with_idle := [*islice(index.emptiest_first(1), 4 * _MAX_DOMAINS)])
    yield from (domain for domain in state.placer.domains(gang, labels) if domain not in with_idle)


def total_cost(victims: Iterable[Victim]) -> Cost:
    costs = [victim.cost for victim in victims]
    if len(costs) <= 1:
        return costs[0] if costs else Cost()
    tiers, worsts, losses, priorities = zip(*costs, strict=True)
    return Cost(max(tiers), max(worsts), sum(losses), max(priorities))


class Planner:
    def __init__(
        self, state: SchedulerState, request: PendingRequest, policy: VictimPolicy
    ) -> None:
        self.work = 0  # nodes and victims examined
        self._state = state
        self._request = request
        self._policy = policy
        self._chosen: dict[Victim, None] = {}
        self._gone: set[Allocation] = set()
        self._taken: Taken = {}
        self._heaps: dict[str, _NodeHeap] = {}

    def plan(self, deficits: Sequence[Deficit], finish: _Finish = None) -> PreemptionPlan | None:
        """`finish` sees the cluster as the plan would leave it, and may reject the plan."""
        placer, gang = self._state.placer, self._request.gang
        labels = placer.required_labels(gang) if gang.size > 1 else ()
        plans = []
        for domain in self._policy.domains(labels) if labels else [()]:
            if plan := self._plan_in(domain, deficits, finish):
                plans.append(plan)
                if len(plans) == _MAX_DOMAINS:
                    break
        return min(plans, key=attrgetter("cost"), default=None)

    def plan_quota(self, deficits: Sequence[Deficit]) -> PreemptionPlan | None:
        """A plan that frees only quota, and claims no nodes."""
        victims = list(self._chosen) if all(map(self._cover, deficits)) else None
        self._reset()
        return None if victims is None else PreemptionPlan([], victims, total_cost(victims))

    def _plan_in(
        self, domain: Terms, deficits: Sequence[Deficit], finish: _Finish
    ) -> PreemptionPlan | None:
        request, plan, tasks = self._request, None, None
        if all(map(self._cover, deficits)):
            tasks = self._state.placer.fill(request.gang, request.job, domain, self._free_up)
        if tasks:
            self._reprieve(deficits)
            plan = PreemptionPlan(tasks, list(self._chosen), total_cost(self._chosen))
            plan = plan if finish is None or finish(plan) else None
            deallocate(tasks)
        self._reset()
        return plan

    def _cover(self, deficit: Deficit) -> bool:
        victims = [victim for job in deficit.jobs for victim in self._policy.victims(job)]
        self.work += len(deficit.jobs)
        short = self._uncovered(deficit)
        for victim in sorted(victims, key=attrgetter("order")):
            if not short:
                break
            charge = victim.charge_without(self._gone)
            helps = guard_of(charge) & guard_of(short) and victim not in self._chosen
            if helps and self._policy.permits(victim, charge, self._taken):
                self._choose(victim)
                short = subtract(short, charge)
        return not short

    def _uncovered(self, deficit: Deficit, without: Victim | None = None) -> ResourceVector:
        jobs = set(deficit.jobs)
        freed = sum((v.charge for v in self._chosen if v.job in jobs and v is not without), ZERO)
        return subtract(deficit.amounts, freed)

    def _free_up(self, role_req: RoleRequest, domain: Terms, allowed: Allowed) -> Choice | None:
        if role_req.role not in self._heaps:
            wanted = role_req.filter.narrowed(domain)
            numbers = self._state.cluster.node_set(wanted).numbers
            nodes = (
                n
                for n in self._policy.nodes(role_req, domain)
                if n.number in numbers and n.schedulable
            )
            self._heaps[role_req.role] = _NodeHeap(nodes)
        candidates = self._heaps[role_req.role]
        while len(candidates.heap) < _MAX_CANDIDATES and (node := candidates.next_node()):
            if (estimate := self._estimate(node, role_req)) is not None:
                candidates.push(estimate, node)
        # Choosing victims changes the cost of other nodes, so the best one is costed again.
        while node := candidates.pop() or candidates.next_node():
            victims = self._victims_on(node, role_req) if allowed is None or allowed(node) else None
            if victims is None:
                continue
            cost = total_cost(victims)
            beaten = bool(candidates.heap) and candidates.heap[0][0] < cost
            candidates.push(cost, node)
            if not beaten:
                for victim in victims:
                    self._choose(victim)
                resreq = role_req.resreq_on(node.spec)
                return node, resreq, node.pick_devices(resreq)
        return None

    def _estimate(self, node: NodeState, role_req: RoleRequest) -> Cost | None:
        """About what `_victims_on` would cost. It only adds up amounts, and so is far quicker."""
        resreq, jobs, victims_of = role_req.resreq, self._state.jobs, self._policy.victims
        if node.oversubscribes:
            return total_cost(found) if (found := self._victims_on(node, role_req)) else None
        self.work += 1
        frees: dict[Victim, ResourceVector] = {}
        for task in node.tasks:
            for victim in victims_of(jobs[task.job]):
                if victim.whole_job or task in victim.tasks:
                    frees[victim] = frees.get(victim, ZERO) + task.resreq.amounts
                    break
        have, guard, chosen = node.free + node.claimed + resreq.probe, resreq.guard, []
        for victim in sorted(frees, key=_COST) if len(frees) > 1 else frees:
            have += frees[victim]
            chosen.append(victim)
            if have & guard == guard:
                break
        else:
            return None
        for victim in chosen[-2::-1]:
            if have - frees[victim] & guard == guard:
                have -= frees[victim]
                chosen.remove(victim)
        return total_cost(chosen)

    def _victims_on(self, node: NodeState, role_req: RoleRequest) -> list[Victim] | None:
        """The cheapest victims that free capacity for one task on this node."""
        resreq, jobs = role_req.resreq_on(node.spec), self._state.jobs
        present = {task.job: None for task in node.tasks if task.job in jobs}
        here = {
            victim: tasks
            for job in present
            for victim in self._policy.victims(jobs[job])
            if (tasks := [task for task in victim.tasks if task in node.tasks])
        }
        self.work += 1 + len(here)
        if not here:
            return None
        victims = sorted(here, key=attrgetter("order"))
        best = self._clear_with(victims, here, node, resreq)
        if best is not None and len(best) > 1:
            for victim in victims:  # one larger victim may lose less than several small ones
                if victim.cost < total_cost(best):
                    best = self._clear_with([victim], here, node, resreq) or best
        return best

    def _clear_with(
        self, victims: list[Victim], here: _Tasks, node: NodeState, resreq: TaskRequest
    ) -> list[Victim] | None:
        freed = sum((task.resreq.amounts for victim in victims for task in here[victim]), ZERO)
        if not node.oversubscribes and not covers(node.free + node.claimed + freed, resreq.amounts):
            return None
        taken, gone = dict(self._taken), set(self._gone)
        out: _Tasks = {}
        for victim in victims:
            if node.fits(resreq):
                break
            tasks = [task for task in here[victim] if task not in gone]
            charge = victim.charge_without(gone)
            if _relieves(tasks, node, resreq) and self._policy.permits(victim, charge, taken):
                deallocate(tasks)
                out[victim] = tasks
                gone.update(victim.tasks)
                _count(taken, victim, charge)
        cleared, needed = node.fits(resreq), {}
        for victim, tasks in reversed(out.items()):
            restore(tasks)
            if cleared and not node.fits(resreq):
                deallocate(tasks)
                needed[victim] = tasks
        restore(task for tasks in needed.values() for task in tasks)
        return list(reversed(needed)) if cleared else None

    def _choose(self, victim: Victim) -> None:
        _count(self._taken, victim, victim.charge_without(self._gone))
        tasks = [task for task in victim.tasks if task not in self._gone]
        if victim.whole_job:
            for single in [v for v in self._chosen if v.job is victim.job]:
                if single.tasks[0] in victim.tasks:
                    del self._chosen[single]
        deallocate(tasks)
        self._gone.update(tasks)
        self._chosen[victim] = None

    def _reprieve(self, deficits: Sequence[Deficit]) -> None:
        """Spare each victim that later choices have made unnecessary, the costliest first."""
        for victim in sorted(self._chosen, key=attrgetter("order"), reverse=True):
            if any(self._uncovered(deficit, victim) for deficit in deficits):
                continue
            back: list[Allocation] = []
            for task in victim.tasks:
                in_the_way = any(other.job == self._request.job.id for other in task.node.tasks)
                if in_the_way and not task.node.fits_as_placed(task):
                    deallocate(back)
                    break
                task.node.restore(task)
                back.append(task)
            else:
                del self._chosen[victim]
                self._gone.difference_update(back)

    def _reset(self) -> None:
        restore(task for victim in self._chosen for task in victim.tasks)
        self._chosen, self._gone, self._taken, self._heaps = {}, set(), {}, {}


class _NodeHeap:
    """The nodes that victims could free for a role, the cheapest first."""

    def __init__(self, nodes: Iterator[NodeState]) -> None:
        self.heap: list[tuple[Cost, int, NodeState]] = []
        self._nodes = nodes
        self._seen: set[NodeState] = set()
        self._order = count()

    def next_node(self) -> NodeState | None:
        node = next((node for node in self._nodes if node not in self._seen), None)
        if node is not None:
            self._seen.add(node)
        return node

    def push(self, cost: Cost, node: NodeState) -> None:
        heapq.heappush(self.heap, (cost, next(self._order), node))

    def pop(self) -> NodeState | None:
        return heapq.heappop(self.heap)[2] if self.heap else None


def _relieves(tasks: list[Allocation], node: NodeState, resreq: TaskRequest) -> bool:
    """Whether the tasks have any resource that the node is short of."""
    if node.oversubscribes or resreq.ports or node.claims:
        return bool(tasks)
    short = resreq.guard & (~(node.free + resreq.probe) | FIELD)  # GPUs may be short by device
    return any(task.resreq.guard & short for task in tasks)


def _count(taken: Taken, victim: Victim, charge: ResourceVector) -> None:
    if victim.tasks[0].exit_by is None:  # otherwise `pending_delta` has already deducted it
        for tenant in victim.job.assoc.path:
            taken[tenant] = taken.get(tenant, ZERO) + charge
