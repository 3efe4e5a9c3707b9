"""Evictions: which blocked requests get to try one, and carrying out a plan.

Planning is costly, so it goes in sweeps. In one sweep each user's each shape tries once, in order.
The next sweep has only the shapes that a change may concern. A long one takes several turns.
"""

from __future__ import annotations

import math

from muster.scheduler import quota
from muster.scheduler.decisions import Decisions
from muster.scheduler.preemption.planner import Planner, PreemptionPlan, Victim
from muster.scheduler.preemption.victims import (
    LEAVING,
    Defragmentation,
    PreemptionPolicy,
    describe_ground,
)
from muster.scheduler.requests.classes import ALL, LAST, RequestClass
from muster.scheduler.requests.resource_vector import covers
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, lifted
from muster.scheduler.state.jobs import OVERSTAY, JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation

_BUDGET = 4000  # hosts and jobs looked at in one turn
_OVERHEAD = 10  # of one attempt, in the same unit
_PAUSE = 1.0  # after a turn has spent its budget to no avail
_MAX_SWEEP = 60.0


class Preemptor:
    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._retries: dict[
            RequestClass, float
        ] = {}  # when time alone may make an eviction possible
        self._resume_at = math.inf  # set while a sweep is unfinished
        self._began = -math.inf
        self._budget = _BUDGET
        self._evicted = False

    def next_wakeup(self) -> float:
        if self._resume_at < math.inf:
            return self._resume_at
        return min((at for shape, at in self._retries.items() if shape.tickets), default=math.inf)

    def begin_turn(self, now: float) -> None:
        self._evicted = False
        self._budget = _BUDGET if self._resume_at == math.inf or now >= self._resume_at else 0
        if self._retries:
            for shape in [shape for shape, at in self._retries.items() if at <= now]:
                del self._retries[shape]
                self._state.disturbed |= shape.bit

    def end_turn(self, now: float) -> None:
        """A sweep that ran out of budget goes on at once if it was making headway."""
        if self._budget > 0:
            self._resume_at = math.inf
        elif not now < self._resume_at < math.inf:
            self._resume_at = now if self._evicted else now + _PAUSE

    def contenders(self) -> tuple[int, int]:
        """The shapes that may have someone to evict: in any queue, and within a guarantee."""
        state = self._state
        running = state.running
        if running.cheap or running.lowest == LAST:
            contending = ALL
        elif running.lowest < state.shapes.top_priority:
            contending = state.shapes.above_priority(running.lowest)
        elif state.tree.has_guarantees and (running.evictable or state.reservations):
            contending = 0
        else:
            return 0, 0
        return (contending, ALL if state.tree.has_guarantees else 0) if self._budget > 0 else (0, 0)

    def begin_sweep(self, now: float, *, finished: bool) -> int:
        """Begin one if it is due, and return its shapes. `finished` says the last one is over."""
        state = self._state
        if self.contenders() == (0, 0):
            return 0
        shapes = state.disturbed & state.waiting_shapes()
        free = finished or self._resume_at == math.inf or now > self._began + _MAX_SWEEP
        if not (shapes and free):
            return 0
        state.disturbed, self._began = 0, now
        self._retries = {s: at for s, at in self._retries.items() if not shapes >> s.index & 1}
        state.backlog.refresh(now)
        state.backlog.untry(shapes)
        return shapes

    def contend(self, ticket: PendingRequest, now: float, decisions: Decisions) -> None:
        """Evict for a request if that lets it start. It may stand in line or have a reservation."""
        state = self._state
        judge = PreemptionPolicy(state, ticket, now, decisions)
        level = ticket.shape.form.level
        beneath = [
            hold
            for hold in state.reservations
            if hold is ticket.hold or judge.is_entitled or hold.ticket.shape.form.level < level
        ]
        with lifted(beneath):
            plan = self._plan(ticket, judge, now, decisions)
        if plan is None or not _is_worth_holding_for(plan):
            if ticket.rank is not None:
                state.backlog.mark_tried(ticket)
            return
        self._evicted = True
        hosts = {task.host for task in plan.tasks}
        for hold in beneath:
            shares_limit = any(hold in limit.holds for limit in ticket.job.limits)
            if hold is ticket.hold or shares_limit or not hosts.isdisjoint(hold.planned):
                state.unhold(hold)
                state.line_up(hold.ticket)
        self._carry_out(ticket, plan, now, decisions)

    def relieve_crowding(self, now: float, decisions: Decisions) -> None:
        """Evict best-effort jobs, newest first, from nodes whose other tasks need the room."""
        state = self._state
        for host in state.crowded:
            jobs = {state.jobs[task.job] for task in host.tasks if task.leaves_by is None}
            guests = [j for j in jobs if j.spec.best_effort and j.id not in decisions.started]
            for job in sorted(guests, key=lambda job: (job.started, job.number), reverse=True):
                if host.overdrawn:
                    reason = f"best-effort work gives way, since other tasks need {host.node.name}"
                    self._evict(job, None, reason, now, decisions)
        state.crowded = {host: None for host in state.crowded if host.overdrawn}

    def _plan(
        self, ticket: PendingRequest, judge: PreemptionPolicy, now: float, decisions: Decisions
    ) -> PreemptionPlan | None:
        state = self._state
        self._budget -= _OVERHEAD
        limit = quota.exceeded_limit(ticket)
        if limit and any(hold.reservation and not hold.lifted for hold in limit.holds):
            return None
        deficits = quota.deficits(state, ticket, now)
        planner = Planner(state, ticket, judge)
        plan = planner.plan(deficits)
        self._account_for(ticket, planner, judge)
        may_move = plan is None and state.running.cheap and ticket.role is None and not deficits
        if may_move and _is_only_fragmented(state, ticket):
            mover = Defragmentation(state, ticket, now, decisions)
            planner = Planner(state, ticket, mover)
            plan = planner.plan((), mover.finish)
            self._account_for(ticket, planner, mover)
        return plan

    def _account_for(
        self, ticket: PendingRequest, planner: Planner, judge: PreemptionPolicy
    ) -> None:
        """Note what the attempt cost, and what could change its outcome."""
        shape = ticket.shape
        self._budget -= planner.work + judge.work
        if judge.retry_at < self._retries.get(shape, math.inf):
            self._retries[shape] = judge.retry_at
        for account in judge.opponents():
            account.rivals |= shape.bit

    def _carry_out(
        self, ticket: PendingRequest, plan: PreemptionPlan, now: float, decisions: Decisions
    ) -> None:
        state = self._state
        for victim in plan.victims:
            self._take_back(victim, decisions)
        awaited = [task for victim in plan.victims for task in victim.tasks]
        if not awaited:  # all that it needed was a reservation's room, or this turn's starts'
            for task in plan.tasks:
                task.host.take(task)
            decisions.start(ticket, plan.tasks, firm=True)
            state.start(ticket, plan.tasks, now)
            return
        for victim in plan.victims:
            if victim.ground != LEAVING and victim.tasks:
                reason = describe_ground(victim.ground, ticket.job, victim.job)
                self._evict(
                    victim.job, None if victim.whole else victim.tasks, reason, now, decisions
                )
        expires = max(task.leaves_by or now for task in awaited)
        state.hold(Claim(ticket, False, plan.tasks, expires - OVERSTAY, expires), awaited)
        for job, tasks in plan.moves.items():
            if job.evicted:
                stand_in = PendingRequest(job, job.gang, None, ticket.shape)
                state.hold(Claim(stand_in, False, tasks, expires, expires, moving=True), awaited)
        if ticket.role is not None:
            state.offer_growth(ticket.job)

    def _take_back(self, victim: Victim, decisions: Decisions) -> None:
        """What this very turn started need not be evicted: it is left out of the decisions."""
        job = victim.job
        if fresh := decisions.take_back(job, victim.tasks):
            kept = decisions.started.get(job.id, [])
            self._state.unstart(job, fresh, kept, begun=job in decisions.begun)
            victim.tasks = [task for task in victim.tasks if task in task.host.tasks]

    def _evict(
        self,
        job: JobInfo,
        extras: list[Allocation] | None,
        reason: str,
        now: float,
        decisions: Decisions,
    ) -> None:
        job.ending = job.evicted = job.ending or extras is None
        self._state.tell_to_leave(job, extras or list(job.tasks.values()), now)
        decisions.evict(job.id, extras, reason)


def _is_only_fragmented(state: SchedulerState, ticket: PendingRequest) -> bool:
    gang = ticket.gang
    alike = all(part.filter == gang.parts[0].filter for part in gang.parts)
    pool = state.cluster.pool(gang.parts[0].filter) if alike else state.cluster.everything
    return covers(pool.idle(), gang.amounts)


def _is_worth_holding_for(plan: PreemptionPlan) -> bool:
    """Room that jobs give up by themselves is shared out when it comes, in the usual order."""
    return not plan.victims or any(
        victim.ground != LEAVING or victim.job.evicted or not victim.job.ending
        for victim in plan.victims
    )
