"""Whom a waiting job may evict, and what each eviction would cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from muster.scheduler.decisions import Decisions
from muster.scheduler.placement.placer import give_back
from muster.scheduler.preemption.planner import Cost, PreemptionPlan, Taken, Victim
from muster.scheduler.requests.classes import LAST
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.resource_vector import ONE_JOB, ResourceVector, covers
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.queue_tree import Queue, ShareNode, UserNode

# Grounds. Those in the last row hold only against work that is cheap to evict.
LEAVING, BEST_EFFORT, GUARANTEE, PRIORITY = "leaving", "best_effort", "guarantee", "priority"
PARTLY_BORROWED = "partly_borrowed"  # for a guarantee, at the cost of the victim's own
BORROWED, EXTRA, FAIR, SHORTER, MOVE = "borrowed", "extra", "fair", "shorter", "move"

MAX_MOVES = 4
_RESTART = 30.0  # seconds that any eviction loses, so that fewer victims are better
_MIN_RUN = 1.0  # so that a chain of evictions cannot end a run at the instant of its start
_TOLERANCE = 1e-12
_TIERS = {LEAVING: 0, BEST_EFFORT: 1, PARTLY_BORROWED: 5}
_EXTRA_TIER, _SEAT_TIER, _WHOLE_TIER = 2, 3, 4  # a seat is a task of a loose guest's minimum


class _Sides(NamedTuple):
    """The claimant's account and another's, where their paths part."""

    mine: ShareNode
    theirs: ShareNode
    floors: list[Queue]  # on their side, with a guarantee
    entitled: bool  # the claimant is within a guarantee on its side
    contested: bool  # the two are meant to get fair shares


class PreemptionPolicy:
    """A `Judge` for one request."""

    def __init__(
        self, state: SchedulerState, ticket: PendingRequest, now: float, decisions: Decisions
    ) -> None:
        self.retry_at = math.inf  # when a job that is protected now will no longer be
        self.work = 0
        self._state = state
        self._ticket = ticket
        self._job = ticket.job
        self._now = now
        self._decisions = decisions  # of this turn, so far
        self._share = state.cluster.share
        self._borrowers = ticket.hold.borrowers if ticket.hold else set()
        self._entitled = [
            queue
            for queue in self._job.member.queue.ancestry()
            if queue.guarantee and queue.is_entitled_to(ticket.gang.charge)
        ]
        rules = (rule for part in ticket.gang.parts for rule in part.rules)
        self._company = {rule.job for rule in rules if rule.at_most is None}  # it needs them
        self._sides: dict[UserNode, _Sides] = {}
        self._victims: dict[JobInfo, list[Victim]] = {}

    @property
    def is_entitled(self) -> bool:
        return bool(self._entitled) and not self._job.spec.best_effort

    def is_partly_guaranteed(self, job: JobInfo) -> bool:
        """Whether the job borrows room that the claimant is guaranteed, but not only that."""
        charge = _size(job)
        return (
            self._sides_with(job.member).entitled
            and not self._may_take(job, GUARANTEE, charge, {})
            and self._may_take(job, PARTLY_BORROWED, charge, {})
        )

    def opponents(self) -> set[ShareNode]:
        """The accounts whose use it has weighed."""
        return {sides.theirs for sides in self._sides.values()}

    def hosts(self, wanted: Filter) -> Iterator[NodeState]:
        members = self._state.cluster.pool(wanted).members
        if 4 * len(members) <= len(self._state.tree.members):  # fewer nodes than users to ask
            yield from self._state.cluster.pool(wanted).hosts()
            return
        for job in self._suspects():
            self.work += 1
            for victim in self.victims(job):
                yield from (task.host for task in victim.tasks)

    def victims(self, job: JobInfo) -> Sequence[Victim]:
        if job not in self._victims:
            self._victims[job] = [] if job is self._job else list(self._find_victims(job))
        return self._victims[job]

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        return self._may_take(victim.job, victim.ground, charge, taken)

    def _may_take(self, job: JobInfo, ground: str, charge: ResourceVector, taken: Taken) -> bool:
        if ground in (LEAVING, BEST_EFFORT):
            return True
        sides = self._sides_with(job.member)
        for queue in sides.floors:
            gone = taken.get(queue, 0)
            if not queue.can_spare(charge, gone) and not (
                ground == PARTLY_BORROWED and queue.borrows(charge, gone)
            ):
                return False
        if ground == FAIR:
            return self._evens_out(sides, taken.get(sides.theirs, 0) + charge)
        if ground == EXTRA and self._ticket.role is not None:
            # Between two elastic jobs of one user, the larger yields.
            mine = _size(self._job) + self._ticket.gang.charge * len(self._job.tickets)
            return self._share(mine) <= self._share(_size(job) - charge) + _TOLERANCE
        return True

    def _suspects(self) -> Iterator[JobInfo]:
        """Jobs that may have victims: by low priority, then by large share, newest first."""
        state = self._state
        yield from state.leaving
        yield from (state.jobs[job] for job in sorted(self._borrowers) if job in state.jobs)
        yield from state.running.below(self._job.priority)
        if state.running.cheap or self._entitled:
            members = [member for member in state.tree.members if member.running]
            self.work += len(members)
            members = [member for member in members if self._may_yield(member)]
            for member in sorted(members, key=self._wealth, reverse=True):
                yield from reversed(member.running)

    def _may_yield(self, member: UserNode) -> bool:
        sides = self._sides_with(member)
        return (
            sides.entitled
            or not sides.contested
            or self._evens_out(sides, 0)
            or self._is_newcomer(sides)
        )

    def _wealth(self, member: UserNode) -> float:
        theirs = self._sides_with(member).theirs
        return self._share(theirs.settled) / theirs.weight

    def _find_victims(self, job: JobInfo) -> Iterator[Victim]:
        if self._job.spec.best_effort or not job.tasks:
            return
        now, tasks = self._now, list(job.tasks.values())
        if job.leaving:
            if going := [t for t in tasks if t.leaves_by is not None and t.leaves_by > now]:
                yield Victim(job, going, _charge(going) + ONE_JOB * job.ending, Cost(), LEAVING)
            tasks = [task for task in tasks if task.leaves_by is None]
        if not tasks or not job.preemptible or job.spec.name in self._company:
            return
        # A job gets one decision a turn, so one that has just grown loses only its new tasks.
        singles = self._decisions.started.get(job.id, tasks)
        victims = list(self._single_victims(job, singles)) if job.elastic else []
        victims += self._whole_victim(job, tasks)
        if victims and not self._is_protected(job):
            yield from victims

    def _single_victims(self, job: JobInfo, tasks: list[Allocation]) -> Iterator[Victim]:
        grounds = {tier: self._ground(job, tier) for tier in (_EXTRA_TIER, _SEAT_TIER)}
        for task in tasks:
            tier = _EXTRA_TIER if job.is_extra(task) else _SEAT_TIER
            ground = grounds[tier] if job.leaves_singly(task) else None
            if ground and self._may_take(job, ground, task.need.charge, {}):
                cost = self._cost(job, ground, tier, task.need.charge, 0.0)
                yield Victim(job, [task], task.need.charge, cost, ground)

    def _whole_victim(self, job: JobInfo, tasks: list[Allocation]) -> Iterator[Victim]:
        worn_out = job.evictions >= (job.member.queue.policy.max_evictions or 0)
        if (job.external and job.external.loose) or (worn_out and not job.loses_little):
            return
        ground, charge = self._ground(job, _WHOLE_TIER), _charge(tasks)
        if ground == GUARANTEE and self.is_partly_guaranteed(job):
            ground = PARTLY_BORROWED if job.member.queue.policy.evict_partly_guaranteed else None
        if ground and self._may_take(job, ground, charge, {}):
            cost = self._cost(job, ground, _WHOLE_TIER, charge, job.unsaved(self._now))
            yield Victim(job, tasks, charge + ONE_JOB, cost, ground, whole=True)

    def _ground(self, job: JobInfo, tier: int) -> str | None:
        mine, sides = self._job, self._sides_with(job.member)
        growing, queue = self._ticket.role is not None, mine.member.queue
        same_queue, whole = job.member.queue is queue, tier == _WHOLE_TIER
        cheap = not whole or job.loses_little
        if job.priority == LAST:
            return BEST_EFFORT
        if sides.entitled:
            return GUARANTEE
        if job.id in self._borrowers and cheap:
            return BORROWED
        if whole and job.urgent and mine.since <= (job.started or 0.0):
            return None  # it was put before this very job
        if job.priority != mine.priority and (not same_queue or queue.order.uses_job_priority):
            return PRIORITY if job.priority < mine.priority and not (whole and growing) else None
        if not cheap:
            return None
        if tier == _EXTRA_TIER and (
            not sides.contested or (not growing and self._is_newcomer(sides))
        ):
            return EXTRA
        if sides.contested:
            return FAIR
        if whole and same_queue and not growing:
            if (at := queue.order.preempts_at(mine, job, self._share)) <= self._now:
                return SHORTER
            self.retry_at = min(self.retry_at, at)
        return None

    def _is_protected(self, job: JobInfo) -> bool:
        least = 0.0 if job.spec.best_effort else job.member.queue.policy.min_runtime or 0.0
        until, decisions = (job.started or 0.0) + least, self._decisions
        if job.id in decisions.started:  # a start that is not firm can just be taken back
            began_now = job.started == self._now and job not in decisions.begun
            is_fresh = job in decisions.firm or began_now
        else:
            is_fresh = job.placed == self._now and not self._job.unseen
        if is_fresh:
            until = max(until, self._now + _MIN_RUN)
        if until > self._now:
            self.retry_at = min(self.retry_at, until)
            return True
        return False

    def _cost(
        self, job: JobInfo, ground: str, tier: int, charge: ResourceVector, unsaved: float
    ) -> Cost:
        # For fairness, take from the richest: else the victim would only evict someone in turn.
        wealth = self._wealth(job.member) if ground == FAIR else 0.0
        loss = self._share(charge) * (unsaved + _RESTART)
        return Cost(_TIERS.get(ground, tier), -wealth, loss, job.priority)

    def _evens_out(self, sides: _Sides, taken: ResourceVector) -> bool:
        """The claimant must not end up ahead, so that the victim has no claim in return."""
        mine = self._share(sides.mine.settled + self._ticket.gang.charge)
        theirs = self._share(sides.theirs.settled - taken)
        weight, their_weight = sides.mine.weight, sides.theirs.weight
        past = sides.mine.past_share(self._now) / weight
        lead = max(past - sides.theirs.past_share(self._now) / their_weight, 0.0)
        return mine / weight + lead <= theirs / their_weight + _TOLERANCE

    def _is_newcomer(self, sides: _Sides) -> bool:
        return not self._share(sides.mine.settled)

    def _sides_with(self, member: UserNode) -> _Sides:
        if member not in self._sides:
            own, other = self._job.member.path, member.path
            mine = [account for account in own if account not in other] or [member]
            theirs = [account for account in other if account not in own] or [member]
            parent = mine[-1].parent
            self._sides[member] = _Sides(
                mine[-1],
                theirs[-1],
                [queue for queue in theirs if isinstance(queue, Queue) and queue.guarantee],
                any(queue in mine for queue in self._entitled),
                mine[-1] is not theirs[-1]
                and bool(parent and (parent.order.fair_share or parent.children)),
            )
        return self._sides[member]


class Defragmentation(PreemptionPolicy):
    """Moves a few small checkpointing jobs, when there is room enough but in the wrong places."""

    def finish(self, plan: PreemptionPlan) -> bool:
        """Find each victim its new place."""
        movers = [victim.job for victim in plan.victims if victim.whole]
        for job in sorted(movers[:MAX_MOVES], key=lambda job: -self._share(job.gang.charge)):
            if tasks := self._state.placer.place(job.gang, job):
                plan.moves[job] = tasks
        for tasks in plan.moves.values():
            give_back(tasks)
        return len(plan.moves) == len(movers)

    def _suspects(self) -> Iterator[JobInfo]:
        """Only a node with some room is worth clearing."""
        pool = self._state.cluster.pool(self._ticket.gang.parts[0].filter)
        for host in pool.emptiest_first(8 * self._ticket.gang.size + 24):
            yield from (self._state.jobs[job] for job in sorted({task.job for task in host.tasks}))

    def _ground(self, job: JobInfo, tier: int) -> str | None:
        gang = job.gang
        movable = tier == _WHOLE_TIER and job.spec.checkpoints and not (gang.sociable or job.urgent)
        largest = max(self._share(part.need.charge) for part in self._ticket.gang.parts)
        smaller = self._share(gang.charge) < largest
        if movable and smaller and job.priority <= self._job.priority:
            return MOVE if covers(self._state.cluster.everything.idle(), gang.amounts) else None
        return None


def _charge(tasks: list[Allocation]) -> ResourceVector:
    return sum(task.need.charge for task in tasks)


def _size(job: JobInfo) -> ResourceVector:
    return _charge([task for task in job.tasks.values() if task.leaves_by is None])


def describe_ground(ground: str, claimant: JobInfo, victim: JobInfo) -> str:
    name, queue = f"{claimant.spec.name} ({claimant.id})", claimant.member.queue.name
    # The victim's owner may have no right to see what another user calls a job.
    if claimant.spec.name == claimant.id or claimant.member.name != victim.member.name:
        name = claimant.id
    return {
        BEST_EFFORT: f"best-effort work gives way to {name}",
        GUARANTEE: f"queue {queue} takes back guaranteed capacity for {name}",
        PARTLY_BORROWED: f"it had borrowed capacity that queue {queue} takes back for {name}",
        PRIORITY: f"preempted by {name}, which has a higher priority",
        BORROWED: f"it had borrowed capacity that is reserved for {name}",
        EXTRA: f"elastic tasks give way to {name}",
        FAIR: f"it yields to {name} in queue {queue}, to even out fair shares",
        SHORTER: f"it yields to {name}, which has run for less",
        MOVE: f"moved to clear a node for {name}",
    }[ground]
