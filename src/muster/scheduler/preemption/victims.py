"""Which jobs a request may preempt, on what ground, and at what cost."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from muster.model.state.job import Guard
from muster.scheduler.decisions import Decisions
from muster.scheduler.preemption.planner import (
    Cost,
    PreemptionPlan,
    Taken,
    Victim,
    emptiest_domains,
)
from muster.scheduler.preemption.progress import evictable_at
from muster.scheduler.preemption.prospects import Prospects
from muster.scheduler.requests.classes import MIN_PRIORITY
from muster.scheduler.requests.filters import Terms
from muster.scheduler.requests.gangs import RoleRequest
from muster.scheduler.resources import ONE_JOB, ZERO, ResourceVector, covers
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState, charge_of, deallocate
from muster.scheduler.state.queue_tree import Association, Queue, Tenant

# Grounds for preemption. Those in the last row apply only to work that is cheap to preempt.
TERMINATING, BEST_EFFORT = "terminating", "best_effort"
GUARANTEE, PRIORITY = "guarantee", "priority"
PARTLY_BORROWED = "partly_borrowed"  # reclaims a guarantee, though the victim's queue loses some
BORROWED, ELASTIC, FAIR, SHORTER, MOVE = "borrowed", "elastic", "fair", "shorter", "move"

_AMONG_EQUALS = (FAIR, MOVE)  # `shortest` has a rule of its own, by which each run is longer

_FEW_NODES, _FEW_DOMAINS, _FEW_USERS, _FEW_JOBS = 16, 4, 2, 16
_MAX_MOVES = 4
_RESTART = 30.0  # seconds that any preemption loses, so that fewer victims are better
_MIN_RUN = 1.0  # so that a chain of preemptions cannot end a run at the instant of its start
_TOLERANCE = 1e-12
_TIERS = {TERMINATING: 0, BEST_EFFORT: 1, PARTLY_BORROWED: 5}
_ELASTIC_TIER, _LOOSE_TIER, _WHOLE_TIER = 2, 3, 4  # loose: within an external job's minimum
_GUARDED_TIER = 6


class _Branches(NamedTuple):
    """The preemptor's and a victim's tenants, just below where their paths in the tree diverge."""

    mine: Tenant
    theirs: Tenant
    guaranteed: list[Queue]  # the queues with a guarantee on the victim's branch
    entitled: bool  # the preemptor is within a guarantee on its branch
    shares_fairly: bool  # fair share applies between the two


class PreemptionPolicy:
    """The `VictimPolicy` of one preempting request."""

    def __init__(
        self, state: SchedulerState, request: PendingRequest, now: float, decisions: Decisions
    ) -> None:
        self.retry_at = math.inf  # when the first protected job loses its protection
        self.prospects: Prospects = {}  # set before planning
        self.is_thorough = True  # or it looks at only a few nodes
        self._state = state
        self._request = request
        self._job = request.job
        self._now = now
        self._decisions = decisions  # of this cycle, so far
        self._share = state.cluster.share
        self._borrowers = request.claim.borrowers if request.claim else set()
        self._entitled = [
            queue
            for queue in self._job.assoc.queue.ancestry()
            if queue.guarantee and queue.is_entitled_to(request.gang.charge)
        ]
        rules = (rule for role_req in request.gang.role_reqs for rule in role_req.rules)
        self._affine_jobs = {rule.job for rule in rules if rule.at_most is None}  # never victims
        self._branches: dict[Association, _Branches] = {}
        self._victims: dict[JobInfo, list[Victim]] = {}
        self._shares: dict[Tenant, float] = {}  # weighted, and with this request

    @property
    def is_entitled(self) -> bool:
        return bool(self._entitled) and not self._job.spec.best_effort

    def is_partly_guaranteed(self, job: JobInfo) -> bool:
        """Whether the job borrows some of the preemptor's guarantee, but also uses its own."""
        charge = _size(job)
        return (
            self._branches_with(job.assoc).entitled
            and not self._may_take(job, GUARANTEE, charge, {})
            and self._may_take(job, PARTLY_BORROWED, charge, {})
        )

    def weighed_tenants(self) -> set[Tenant]:
        """The tenants whose usage could change the outcome."""
        return {branches.theirs for branches in self._branches.values()}

    def domains(self, labels: tuple[str, ...]) -> Iterable[Terms]:
        first = self._request.gang.role_reqs[0]
        index = self.prospects[first.role]
        if self.is_thorough:
            return index.latest_first(first.count)
        largest = dict.fromkeys(index.domains_of(self._nodes_of_largest(1), first.count))
        latest = islice(index.latest_first(first.count), _FEW_DOMAINS)
        return dict.fromkeys(chain(islice(largest, _FEW_DOMAINS), latest))

    def nodes(self, role_req: RoleRequest, domain: Terms) -> Iterable[NodeState]:
        """Those that changed last come first, since their tasks are the youngest."""
        slots, claim = self.prospects[role_req.role].slots, self._request.claim
        found: Iterable[NodeState] = reversed(slots)
        if domain:
            within = self._state.cluster.node_set(role_req.filter.narrowed(domain))
            if len(within.numbers) < min(len(slots), _FEW_NODES):
                found = [node for node in within.nodes() if node in slots]
            else:
                found = (node for node in found if node.number in within.numbers)
        terminating = (t.node for job in self._state.terminating for t in job.tasks.values())
        if not self.is_thorough:
            largest = (node for node in self._nodes_of_largest(role_req.count) if node in slots)
            found = chain(largest, islice(found, _FEW_NODES + 4 * role_req.count))
        return chain(terminating, claim.planned if claim and claim.borrowers else (), found)

    def _nodes_of_largest(self, count: int) -> Iterator[NodeState]:
        """Where the newest victims are of the largest users, anywhere and in its own queue."""
        running, queue = self._state.running, self._job.assoc.queue
        largest = running.largest_first(self._share)
        in_queue = next((assoc for assoc in largest if assoc.queue is queue), self._job.assoc)
        for assoc in dict.fromkeys((*largest[:_FEW_USERS], in_queue)):
            jobs = (j for j in reversed(running.cheap_to_preempt.get(assoc, {})) if not j.ending)
            victims = (v for job in islice(jobs, _FEW_JOBS + count) for v in self.victims(job))
            tasks = (task for v in victims if v.ground != TERMINATING for task in v.tasks)
            yield from islice((task.node for task in tasks), _FEW_NODES + 4 * count)

    def victims(self, job: JobInfo) -> Sequence[Victim]:
        if (found := self._victims.get(job)) is None:
            found = self._victims[job] = [] if job is self._job else self._find_victims(job)
        return found

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        return self._may_take(victim.job, victim.ground, charge, taken)

    def _may_take(self, job: JobInfo, ground: str, charge: ResourceVector, taken: Taken) -> bool:
        if ground in (TERMINATING, BEST_EFFORT):
            return True
        branches = self._branches_with(job.assoc)
        for queue in branches.guaranteed:
            gone = taken.get(queue, ZERO)
            if not queue.can_spare(charge, gone) and not (
                ground == PARTLY_BORROWED and queue.borrows(charge, gone)
            ):
                return False
        if ground == FAIR:
            return self._evens_out(branches, taken.get(branches.theirs, ZERO) + charge)
        if ground == ELASTIC and self._request.role is not None:
            # Between two elastic jobs of one user, the larger shrinks.
            mine = _size(self._job) + self._request.gang.charge * len(self._job.requests)
            return self._share(mine) <= self._share(_size(job) - charge) + _TOLERANCE
        return True

    def _weighted_share(self, assoc: Association) -> float:
        theirs = self._branches_with(assoc).theirs
        return self._share(theirs.settled) / theirs.weight

    def _find_victims(self, job: JobInfo) -> list[Victim]:
        is_safe = job.priority >= self._job.priority and not (job.is_yielding or self._entitled)
        if self._job.spec.best_effort or not job.tasks or (is_safe and not job.terminating):
            return []
        now, tasks, found = self._now, list(job.tasks.values()), []
        if job.terminating:
            if stopping := [t for t in tasks if t.exit_by is not None and t.exit_by > now]:
                charge = charge_of(stopping) + ONE_JOB * job.ending
                found.append(Victim(job, stopping, charge, Cost(), TERMINATING))
            tasks = [task for task in tasks if task.exit_by is None]
        if not tasks or not job.preemptible or job.spec.affinity_name in self._affine_jobs:
            return found
        if job.guard is Guard.NO_VICTIM:
            return found
        # A job gets one decision per cycle, so one that has just grown loses only its new tasks.
        singles = self._decisions.started.get(job.id, tasks)
        victims = list(self._single_victims(job, singles)) if job.elastic else []
        if whole := self._whole_victim(job, tasks):
            victims.append(whole)
        return found + victims if victims and not self._is_protected(job) else found

    def _single_victims(self, job: JobInfo, tasks: list[Allocation]) -> Iterator[Victim]:
        known: dict[tuple[int, ResourceVector], tuple[Cost, str] | None] = {}
        for task in filter(job.can_lose, tasks):
            tier = _ELASTIC_TIER if job.is_elastic_task(task) else _LOOSE_TIER
            if (key := (tier, charge := task.resreq.charge)) not in known:
                known[key] = None
                if (ground := self._ground(job, tier)) and self._may_take(job, ground, charge, {}):
                    known[key] = self._cost(job, ground, tier, charge, 0.0), ground
            if terms := known[key]:
                yield Victim(job, [task], charge, *terms)

    def _whole_victim(self, job: JobInfo, tasks: list[Allocation]) -> Victim | None:
        if (job.external and job.external.loose) or not (ground := self._ground(job, _WHOLE_TIER)):
            return None
        charge, now = charge_of(tasks), self._now
        if ground == GUARANTEE and self.is_partly_guaranteed(job):
            ground = PARTLY_BORROWED if job.assoc.queue.policy.evict_partly_guaranteed else None
        if not (ground and self._may_take(job, ground, charge, {})):
            return None
        if (at := evictable_at(job, now, among_equals=ground in _AMONG_EQUALS)) > now:
            self.retry_at = min(self.retry_at, at)
            return None
        cost = self._cost(job, ground, _WHOLE_TIER, charge, job.unsaved(now))
        return Victim(job, tasks, charge + ONE_JOB, cost, ground, whole_job=True)

    def _ground(self, job: JobInfo, tier: int) -> str | None:
        mine, branches = self._job, self._branches_with(job.assoc)
        growing, queue = self._request.role is not None, mine.assoc.queue
        same_queue, whole = job.assoc.queue is queue, tier == _WHOLE_TIER
        cheap = not whole or job.is_cheap_to_preempt
        if job.priority == MIN_PRIORITY:
            return BEST_EFFORT
        if branches.entitled:
            return GUARANTEE
        if job.id in self._borrowers and cheap:
            return BORROWED
        if whole and job.urgent and mine.since <= (job.started or 0.0):
            return None  # it was promoted past this very request
        if job.priority != mine.priority and (not same_queue or queue.order.uses_job_priority):
            return PRIORITY if job.priority < mine.priority and not (whole and growing) else None
        if not cheap:
            return None
        if tier == _ELASTIC_TIER and (
            not branches.shares_fairly or (not growing and self._has_no_share(branches))
        ):
            return ELASTIC
        if branches.shares_fairly:
            return FAIR
        if whole and same_queue and not growing:
            if (at := queue.order.preempts_at(mine, job, self._share)) <= self._now:
                return SHORTER
            self.retry_at = min(self.retry_at, at)
        return None

    def _is_protected(self, job: JobInfo) -> bool:
        min_runtime = 0.0 if job.spec.best_effort else job.assoc.queue.policy.min_runtime or 0.0
        until, decisions = (job.started or 0.0) + min_runtime, self._decisions
        if job.id in decisions.started:  # a start that is not firm can simply be undone
            began_now = job.started == self._now and job not in decisions.begun
            is_fresh = job in decisions.firm or began_now
        else:
            is_fresh = job.placed == self._now and not self._job.is_new
        if is_fresh:
            until = max(until, self._now + _MIN_RUN)
        if until > self._now:
            self.retry_at = min(self.retry_at, until)
            return True
        return False

    def _cost(
        self, job: JobInfo, ground: str, tier: int, charge: ResourceVector, unsaved: float
    ) -> Cost:
        # Take from the largest share first, or the victim would only preempt someone else.
        share = self._weighted_share(job.assoc) if ground == FAIR else 0.0
        loss = self._share(charge) * (unsaved + _RESTART)
        tier = _GUARDED_TIER if job.guard else _TIERS.get(ground, tier)
        return Cost(tier, -share, loss, job.priority)

    def _evens_out(self, branches: _Branches, taken: ResourceVector) -> bool:
        """The preemptor must not end up with the larger share, or the victim could preempt back."""
        mine, theirs = branches.mine, branches.theirs
        if (after := self._shares.get(mine)) is None:
            after = self._share(mine.settled + self._request.gang.charge) / mine.weight
            self._shares[mine] = after
        if mine.half_life:
            past = mine.past_share(self._now) / mine.weight
            after += max(past - theirs.past_share(self._now) / theirs.weight, 0.0)
        return after <= self._share(theirs.settled - taken) / theirs.weight + _TOLERANCE

    def _has_no_share(self, branches: _Branches) -> bool:
        return not self._share(branches.mine.settled)

    def _branches_with(self, assoc: Association) -> _Branches:
        if assoc not in self._branches:
            own, other = self._job.assoc.path, assoc.path
            mine = [tenant for tenant in own if tenant not in other] or [assoc]
            theirs = [tenant for tenant in other if tenant not in own] or [assoc]
            parent = mine[-1].parent
            fair = bool(parent and (parent.order.fair_share or parent.children))
            self._branches[assoc] = _Branches(
                mine[-1],
                theirs[-1],
                [queue for queue in theirs if isinstance(queue, Queue) and queue.guarantee],
                any(queue in mine for queue in self._entitled),
                mine[-1] is not theirs[-1] and fair,
            )
        return self._branches[assoc]


class Defragmentation(PreemptionPolicy):
    """Moves a few small checkpointing jobs when enough capacity is free, but fragmented."""

    def finish(self, plan: PreemptionPlan) -> bool:
        """Find new nodes for every victim, or reject the plan."""
        movers = [victim.job for victim in plan.victims if victim.whole_job]
        for job in sorted(movers[:_MAX_MOVES], key=lambda job: -self._share(job.gang.charge)):
            if tasks := self._state.placer.place(job.gang, job):
                plan.moves[job] = tasks
        for tasks in plan.moves.values():
            deallocate(tasks)
        return len(plan.moves) == len(movers)

    def domains(self, labels: tuple[str, ...]) -> Iterable[Terms]:
        return islice(emptiest_domains(self._state, self._request.gang, labels), _FEW_DOMAINS)

    def nodes(self, role_req: RoleRequest, domain: Terms) -> Iterable[NodeState]:
        """Only nodes that are already partly free are worth clearing."""
        node_set = self._state.cluster.node_set(role_req.filter.narrowed(domain))
        return node_set.emptiest_first(2 * self._request.gang.size + 8)

    def _ground(self, job: JobInfo, tier: int) -> str | None:
        gang, whole = job.gang, tier == _WHOLE_TIER
        movable = whole and job.spec.checkpoints and not (gang.has_affinity or job.urgent)
        # A move must take nothing from its job, which could otherwise win that back as its share.
        if not movable or len(job.tasks) > gang.size or job.priority > self._job.priority:
            return None
        largest = max(self._share(r.resreq.charge) for r in self._request.gang.role_reqs)
        fits = covers(self._state.cluster.all_nodes.idle(), gang.amounts)
        return MOVE if fits and self._share(gang.charge) < largest else None


def _size(job: JobInfo) -> ResourceVector:
    return charge_of([task for task in job.tasks.values() if task.exit_by is None])


def describe_ground(ground: str, preemptor: JobInfo, victim: JobInfo) -> str:
    name, queue = f"{preemptor.spec.name} ({preemptor.id})", preemptor.assoc.queue.name
    # The victim's owner may not be allowed to see the name of another user's job.
    if preemptor.spec.name == preemptor.id or preemptor.assoc.name != victim.assoc.name:
        name = preemptor.id
    return {
        BEST_EFFORT: f"best-effort work gives way to {name}",
        GUARANTEE: f"queue {queue} takes back guaranteed capacity for {name}",
        PARTLY_BORROWED: f"it had borrowed capacity that queue {queue} takes back for {name}",
        PRIORITY: f"preempted by {name}, which has a higher priority",
        BORROWED: f"it had borrowed capacity that is reserved for {name}",
        ELASTIC: f"elastic tasks give way to {name}",
        FAIR: f"it yields to {name} in queue {queue}, to even out fair shares",
        SHORTER: f"it yields to {name}, which has run for less",
        MOVE: f"moved to clear a node for {name}",
    }[ground]
