"""Finds the cheapest tasks whose going would let a gang start, or finds that there are none.

The same search serves an eviction, where the cost is lost work, and a reservation, where it is the
time until the tasks end. It tries things out on the real hosts, and always puts them back.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import NamedTuple, Protocol

from muster.scheduler.placement.indexes import Allowed
from muster.scheduler.placement.placer import Choice, give_back
from muster.scheduler.quota import Deficit
from muster.scheduler.requests.filters import Filter, Terms
from muster.scheduler.requests.gangs import RoleRequest, TaskRequest
from muster.scheduler.requests.resource_vector import FIELD, ResourceVector, covers, guard_of, less
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.queue_tree import ShareNode

_OFFERS = 48  # nodes that could be cleared, compared for each task
_PLACES = 8  # racks or clusters that could be cleared, compared for each gang

Taken = dict[ShareNode, ResourceVector]


class Cost(NamedTuple):
    tier: int = 0
    worst: float = 0.0
    loss: float = 0.0  # the only part that adds up
    priority: float = float("-inf")


@dataclass(slots=True, eq=False)
class Victim:
    job: JobInfo
    tasks: list[Allocation]
    charge: ResourceVector
    cost: Cost
    ground: str
    whole: bool = False  # the job goes with it

    @property
    def order(self) -> tuple[Cost, int, int, str]:
        """The newest job first, and its last task."""
        return self.cost, -self.job.number, -self.tasks[0].index, self.tasks[0].role


@dataclass(slots=True)
class PreemptionPlan:
    tasks: list[Allocation]
    victims: list[Victim]
    cost: Cost
    moves: dict[JobInfo, list[Allocation]] = field(default_factory=dict)  # where victims will go


class VictimPolicy(Protocol):
    """Says which tasks may be counted on to go, and at what cost."""

    def hosts(self, wanted: Filter) -> Iterable[NodeState]:
        """Where to look, the most promising first. It may repeat and stray from the filter."""

    def victims(self, job: JobInfo) -> Sequence[Victim]: ...

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        """Whether its accounts may lose `charge`, on top of what is taken already."""


def total_cost(victims: Iterable[Victim]) -> Cost:
    costs = [victim.cost for victim in victims]
    if len(costs) <= 1:
        return costs[0] if costs else Cost()
    tiers, worsts, losses, priorities = zip(*costs, strict=True)
    return Cost(max(tiers), max(worsts), sum(losses), max(priorities))


class Planner:
    def __init__(self, state: SchedulerState, ticket: PendingRequest, judge: VictimPolicy) -> None:
        self.work = 0  # hosts and victims looked at
        self._state = state
        self._ticket = ticket
        self._judge = judge
        self._chosen: dict[Victim, None] = {}
        self._gone: set[Allocation] = set()
        self._taken: Taken = {}
        self._offers: dict[str, _Offers] = {}

    def plan(
        self, deficits: Sequence[Deficit], finish: Callable[[PreemptionPlan], bool] | None = None
    ) -> PreemptionPlan | None:
        """`finish` sees the cluster as the plan would leave it, and may reject the plan."""
        placer, gang = self._state.placer, self._ticket.gang
        labels = placer.required_labels(gang) if gang.size > 1 else ()
        plans = []
        for place in placer.places(gang, labels) if labels else [()]:
            if plan := self._plan_in(place, deficits, finish):
                plans.append(plan)
                if len(plans) == _PLACES:
                    break
        return min(plans, key=attrgetter("cost"), default=None)

    def plan_quota(self, deficits: Sequence[Deficit]) -> PreemptionPlan | None:
        """A plan that is only about limits, and takes no nodes."""
        victims = list(self._chosen) if all(map(self._cover, deficits)) else None
        self._reset()
        return None if victims is None else PreemptionPlan([], victims, total_cost(victims))

    def _plan_in(
        self,
        place: Terms,
        deficits: Sequence[Deficit],
        finish: Callable[[PreemptionPlan], bool] | None,
    ) -> PreemptionPlan | None:
        ticket, plan, tasks = self._ticket, None, None
        if all(map(self._cover, deficits)):
            tasks = self._state.placer.fill(ticket.gang, ticket.job, place, self._make_room)
        if tasks:
            self._reprieve(deficits)
            plan = PreemptionPlan(tasks, list(self._chosen), total_cost(self._chosen))
            plan = plan if finish is None or finish(plan) else None
            give_back(tasks)
        self._reset()
        return plan

    def _cover(self, deficit: Deficit) -> bool:
        victims = [victim for job in deficit.jobs for victim in self._judge.victims(job)]
        self.work += len(deficit.jobs)
        short = self._uncovered(deficit)
        for victim in sorted(victims, key=attrgetter("order")):
            if not short:
                break
            charge = self._remaining(victim, self._gone)
            helps = guard_of(charge) & guard_of(short)
            if (
                helps
                and victim not in self._chosen
                and self._judge.permits(victim, charge, self._taken)
            ):
                self._choose(victim)
                short = less(short, charge)
        return not short

    def _uncovered(self, deficit: Deficit, without: Victim | None = None) -> ResourceVector:
        jobs = set(deficit.jobs)
        freed = sum(v.charge for v in self._chosen if v.job in jobs and v is not without)
        return less(deficit.amounts, freed)

    def _make_room(self, part: RoleRequest, place: Terms, allowed: Allowed) -> Choice | None:
        if part.role not in self._offers:
            wanted = part.filter.narrowed(place)
            members = self._state.cluster.pool(wanted).members
            hosts = (h for h in self._judge.hosts(wanted) if h.number in members and h.open)
            self._offers[part.role] = _Offers(hosts)
        offers = self._offers[part.role]
        while len(offers.heap) < _OFFERS and (host := offers.next_host()):
            if (victims := self._clearing(host, part)) is not None:
                offers.push(total_cost(victims), host)
        # Choosing victims changes what other hosts would cost, so the best offer is checked again.
        while host := offers.pop() or offers.next_host():
            victims = self._clearing(host, part) if allowed is None or allowed(host) else None
            if victims is None:
                continue
            cost = total_cost(victims)
            beaten = bool(offers.heap) and offers.heap[0][0] < cost
            offers.push(cost, host)
            if not beaten:
                for victim in victims:
                    self._choose(victim)
                need = part.need_on(host.node)
                return host, need, host.pick_devices(need)
        return None

    def _clearing(self, host: NodeState, part: RoleRequest) -> list[Victim] | None:
        """The cheapest victims that make room for one task on this host."""
        need, jobs = part.need_on(host.node), self._state.jobs
        present = {task.job: None for task in host.tasks if task.job in jobs}
        here = {
            victim: tasks
            for job in present
            for victim in self._judge.victims(jobs[job])
            if (tasks := [task for task in victim.tasks if task in host.tasks])
        }
        self.work += 1 + len(here)
        if not here:
            return None
        victims = sorted(here, key=attrgetter("order"))
        best = self._clear_with(victims, here, host, need)
        if best is not None and len(best) > 1:
            for victim in victims:  # one larger victim may lose less than several small ones
                if victim.cost < total_cost(best):
                    best = self._clear_with([victim], here, host, need) or best
        return best

    def _clear_with(
        self,
        victims: list[Victim],
        here: dict[Victim, list[Allocation]],
        host: NodeState,
        need: TaskRequest,
    ) -> list[Victim] | None:
        amounts = sum(task.need.amounts for victim in victims for task in here[victim])
        if not host.lends and not covers(host.free + host.hidden + amounts, need.amounts):
            return None
        taken, gone = dict(self._taken), set(self._gone)
        out: dict[Victim, list[Allocation]] = {}
        for victim in victims:
            if host.fits(need):
                break
            tasks = [task for task in here[victim] if task not in gone]
            charge = self._remaining(victim, gone)
            if _relieves(tasks, host, need) and self._judge.permits(victim, charge, taken):
                give_back(tasks)
                out[victim] = tasks
                gone.update(victim.tasks)
                _count(taken, victim, charge)
        cleared, needed = host.fits(need), {}
        for victim, tasks in reversed(out.items()):
            _restore(tasks)
            if cleared and not host.fits(need):
                give_back(tasks)
                needed[victim] = tasks
        _restore(task for tasks in needed.values() for task in tasks)
        return list(reversed(needed)) if cleared else None

    def _choose(self, victim: Victim) -> None:
        _count(self._taken, victim, self._remaining(victim, self._gone))
        tasks = [task for task in victim.tasks if task not in self._gone]
        if victim.whole:
            for extra in [
                v for v in self._chosen if v.job is victim.job and v.tasks[0] in victim.tasks
            ]:
                del self._chosen[extra]
        give_back(tasks)
        self._gone.update(tasks)
        self._chosen[victim] = None

    def _reprieve(self, deficits: Sequence[Deficit]) -> None:
        """Spare each victim that later choices have made needless, the costliest first."""
        for victim in sorted(self._chosen, key=attrgetter("order"), reverse=True):
            if any(self._uncovered(deficit, victim) for deficit in deficits):
                continue
            back: list[Allocation] = []
            for task in victim.tasks:
                in_the_way = any(other.job == self._ticket.job.id for other in task.host.tasks)
                if in_the_way and not task.host.fits_as_placed(task):
                    give_back(back)
                    break
                task.host.restore(task)
                back.append(task)
            else:
                del self._chosen[victim]
                self._gone.difference_update(back)

    def _reset(self) -> None:
        _restore(task for victim in self._chosen for task in victim.tasks)
        self._chosen, self._gone, self._taken, self._offers = {}, set(), {}, {}

    @staticmethod
    def _remaining(victim: Victim, gone: set[Allocation]) -> ResourceVector:
        return victim.charge - sum(task.need.charge for task in victim.tasks if task in gone)


class _Offers:
    """Hosts that could be cleared for a role, the cheapest first."""

    def __init__(self, hosts: Iterator[NodeState]) -> None:
        self.heap: list[tuple[Cost, int, NodeState]] = []
        self._hosts = hosts
        self._seen: set[NodeState] = set()
        self._order = count()

    def next_host(self) -> NodeState | None:
        host = next((host for host in self._hosts if host not in self._seen), None)
        if host is not None:
            self._seen.add(host)
        return host

    def push(self, cost: Cost, host: NodeState) -> None:
        heapq.heappush(self.heap, (cost, next(self._order), host))

    def pop(self) -> NodeState | None:
        return heapq.heappop(self.heap)[2] if self.heap else None


def _relieves(tasks: list[Allocation], host: NodeState, need: TaskRequest) -> bool:
    """Whether the tasks hold any of what the host is short of."""
    if host.lends or need.ports or host.holds:
        return bool(tasks)
    short = need.guard & (~(host.free + need.probe) | FIELD)  # GPUs may be short by device
    return any(task.need.guard & short for task in tasks)


def _count(taken: Taken, victim: Victim, charge: ResourceVector) -> None:
    if victim.tasks[0].leaves_by is None:  # else the accounts have counted it out already
        for account in victim.job.member.path:
            taken[account] = taken.get(account, 0) + charge


def _restore(tasks: Iterable[Allocation]) -> None:
    for task in tasks:
        task.host.restore(task)
