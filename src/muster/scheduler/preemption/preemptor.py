"""Chooses which blocked requests try preemption, and carries out their plans.

Planning is costly, so it runs in sweeps. In a sweep, each class of each association tries once, in
order. The next sweep covers only the classes that a change may affect. A sweep may span cycles.
"""

from __future__ import annotations

import math

from muster.scheduler import quota
from muster.scheduler.decisions import Decisions
from muster.scheduler.preemption import prospects
from muster.scheduler.preemption.planner import Planner, PreemptionPlan, Victim
from muster.scheduler.preemption.progress import note_shrink
from muster.scheduler.preemption.prospects import EVERY_PRIORITY
from muster.scheduler.preemption.victims import (
    TERMINATING,
    Defragmentation,
    PreemptionPolicy,
    describe_ground,
)
from muster.scheduler.requests.classes import (
    ALL_CLASSES,
    MIN_PRIORITY,
    NO_CLASSES,
    ClassSet,
    RequestClass,
)
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import ZERO, ResourceVector, covers
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, ignoring
from muster.scheduler.state.jobs import EXIT_MARGIN, JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation

_BUDGET = 4000  # nodes and jobs examined in one cycle
_OVERHEAD = 10  # of one attempt, in the same unit
_PAUSE = 1.0  # seconds, after a cycle has spent its budget without preempting
_MAX_SWEEP = 60.0
# Among equals a search often finds nothing. Such searches are paid for from a credit, in the same
# unit, so that they add no more than a fixed cost to each start.
_MAX_CREDIT, _USEFUL_CREDIT = 4000.0, 200.0
_CREDIT_PER_START, _CREDIT_PER_SECOND = 16, 4.0
_MOVE_AGAIN = 60.0  # seconds after a failure, unless more has become idle
_NO_PREEMPTORS = NO_CLASSES, NO_CLASSES


class Preemptor:
    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._retries: dict[RequestClass, float] = {}  # when a victim's protection ends
        self._resume_at = math.inf  # set while a sweep is unfinished
        self._began = -math.inf
        self._budget = _BUDGET
        self._credit, self._is_in_debt = _MAX_CREDIT, False
        self._unmoved: dict[Gang, tuple[float, ResourceVector]] = {}  # when, and what was idle
        self._evicted = False
        self._now, self._decisions = 0.0, Decisions()  # of the current cycle

    def next_wakeup(self) -> float:
        if self._resume_at < math.inf:
            return self._resume_at
        if self._is_in_debt and self._state.running.cheap_to_preempt:
            return self._now + (_USEFUL_CREDIT + 1 - self._credit) / _CREDIT_PER_SECOND
        return min((at for c, at in self._retries.items() if c.requests), default=math.inf)

    def note_start(self) -> None:
        self._credit += _CREDIT_PER_START

    def begin_cycle(self, now: float, decisions: Decisions) -> None:
        earned = max(now - self._now, 0.0) * _CREDIT_PER_SECOND
        self._credit = min(self._credit + earned, _MAX_CREDIT)
        self._is_in_debt &= self._credit < _USEFUL_CREDIT
        self._now, self._decisions, self._evicted = now, decisions, False
        self._budget = _BUDGET if self._resume_at == math.inf or now >= self._resume_at else 0
        if self._retries:
            for req_class in [c for c, at in self._retries.items() if at <= now]:
                del self._retries[req_class]
                self._state.retry_classes |= req_class.bit

    def end_cycle(self, now: float) -> None:
        """A sweep that ran out of budget resumes at once if it has preempted something."""
        if self._budget > 0:
            self._resume_at = math.inf
        elif not now < self._resume_at < math.inf:
            self._resume_at = now if self._evicted else now + _PAUSE

    def preemptor_classes(self) -> tuple[ClassSet, ClassSet]:
        """The classes that may have a victim: in any queue, and if within a guarantee."""
        state, running = self._state, self._state.running
        if (running.cheap_to_preempt and not self._is_in_debt) or running.lowest == MIN_PRIORITY:
            preempting = ALL_CLASSES
        elif running.lowest < state.classes.top_priority:
            preempting = state.classes.above_priority(running.lowest)
        elif state.tree.has_guarantees and (running.preemptible or state.reservations):
            preempting = NO_CLASSES
        else:
            return _NO_PREEMPTORS
        reclaiming = ALL_CLASSES if state.tree.has_guarantees else NO_CLASSES
        return (preempting & ~state.hopeless, reclaiming) if self._budget > 0 else _NO_PREEMPTORS

    def begin_sweep(self, now: float, *, finished: bool) -> ClassSet:
        """Begin a sweep if one is due, and return its classes. `finished`: the last is over."""
        state = self._state
        state.hopeless &= ~state.retry_classes
        preempting, reclaiming = self.preemptor_classes()
        if not (able := preempting | reclaiming):
            return NO_CLASSES
        classes = state.retry_classes & state.waiting_classes() & able
        due = finished or self._resume_at == math.inf or now > self._began + _MAX_SWEEP
        if not (classes and due):
            return NO_CLASSES
        state.retry_classes, self._began = (
            state.retry_classes & state.waiting_classes() & ~able,
            now,
        )
        self._retries = {c: at for c, at in self._retries.items() if not classes >> c.index & 1}
        state.pending.refresh(now)
        state.pending.retry_preemption(classes)
        return classes

    def try_preempt(self, request: PendingRequest) -> None:
        """Preempt for a request, pending or with a reservation, if that lets it start."""
        state, job = self._state, request.job
        if request.role is not None and self._now < (at := job.shrunk_at + job.regrow_pause):
            self._retry(request.req_class, at)
            state.pending.mark_tried(request)
            return
        if not job.preempts:
            if request.rank is not None:
                state.pending.mark_tried(request)
            return
        plain = request.claim is None and not state.tree.has_guarantees
        if plain and not (self._prospects(request) or self._may_move(request)):
            state.hopeless |= request.req_class.bit
            return
        policy = PreemptionPolicy(state, request, self._now, self._decisions)
        level, budget = request.req_class.level, self._budget
        outranked = [
            claim
            for claim in state.reservations
            if claim is request.claim or policy.is_entitled or claim.request.req_class.level < level
        ]
        with ignoring(outranked):
            plan = self._plan(request, policy)
        if plan is None or not _is_worth_claiming(plan):
            if not policy.is_thorough:
                self._credit -= budget - self._budget
                self._is_in_debt |= self._credit <= 0
            if request.rank is not None:
                state.pending.mark_tried(request)
            if plain and self._fails_for_all(request):
                state.hopeless |= request.req_class.bit
            return
        self._evicted = True
        nodes = {task.node for task in plan.tasks}
        for claim in outranked:
            shares_limit = any(claim in limit.claims for limit in request.job.limits)
            if claim is request.claim or shares_limit or not nodes.isdisjoint(claim.planned):
                state.remove_claim(claim)
                state.enqueue(claim.request)
        self._apply_plan(request, plan)

    def relieve_overcommit(self) -> None:
        """Evict best-effort jobs, newest first, from nodes whose other tasks need the capacity."""
        state, started = self._state, self._decisions.started
        for node in state.overcommitted:
            jobs = {state.jobs[task.job] for task in node.tasks if task.exit_by is None}
            victims = [j for j in jobs if j.spec.best_effort and j.id not in started]
            for job in sorted(victims, key=lambda job: (job.started, job.number), reverse=True):
                if node.overcommitted:
                    reason = f"best-effort work gives way, since other tasks need {node.spec.name}"
                    self._evict(job, None, reason)
        state.overcommitted = {node: None for node in state.overcommitted if node.overcommitted}

    def _plan(self, request: PendingRequest, policy: PreemptionPolicy) -> PreemptionPlan | None:
        state = self._state
        self._budget -= _OVERHEAD
        limit = quota.exceeded_limit(request)
        if limit and any(claim.is_reservation and not claim.ignored for claim in limit.claims):
            return None
        deficits, plan = quota.deficits(state, request, self._now), None
        is_owed = policy.is_entitled or _waits_only_for_borrowers(request.claim)
        policy.is_thorough = is_owed or state.running.lowest < request.job.priority
        priority = EVERY_PRIORITY if is_owed else request.job.priority
        if found := prospects.find(state, request.gang, priority):
            policy.prospects, planner = found, Planner(state, request, policy)
            plan = planner.plan(deficits)
            self._record(request, planner, policy)
        if plan is None and not deficits and self._may_move(request):
            mover = Defragmentation(state, request, self._now, self._decisions)
            planner = Planner(state, request, mover)
            if (plan := planner.plan((), mover.finish)) is None:
                self._unmoved[request.gang] = self._now, state.cluster.all_nodes.idle()
            self._record(request, planner, mover)
        return plan

    def _prospects(self, request: PendingRequest) -> bool:
        return prospects.find(self._state, request.gang, request.job.priority) is not None

    def _may_move(self, request: PendingRequest) -> bool:
        state = self._state
        if request.role is not None or not state.running.checkpointing:
            return False
        at, idle = self._unmoved.get(request.gang, (-math.inf, ZERO))
        if self._now < at + _MOVE_AGAIN and covers(idle, state.cluster.all_nodes.idle()):
            self._retry(request.req_class, at + _MOVE_AGAIN if at < self._now else math.inf)
            return False
        self._unmoved.pop(request.gang, None)
        return _is_only_fragmented(state, request)

    def _fails_for_all(self, request: PendingRequest) -> bool:
        """Users try in the order of their shares, so a later one would have even fewer victims."""
        state, job = self._state, request.job
        alike = state.tree.is_flat and job.assoc.queue.order.fair_share and not job.urgent
        return alike and not (state.running.elastic or request.gang.has_affinity or job.limits)

    def _retry(self, req_class: RequestClass, at: float) -> None:
        if at < self._retries.get(req_class, math.inf):
            self._retries[req_class] = at

    def _record(self, request: PendingRequest, planner: Planner, policy: PreemptionPolicy) -> None:
        """Record what the attempt cost, and what could change its outcome."""
        req_class = request.req_class
        self._budget -= planner.work
        self._retry(req_class, policy.retry_at)
        for tenant in policy.weighed_tenants():
            tenant.preemptor_classes |= req_class.bit

    def _apply_plan(self, request: PendingRequest, plan: PreemptionPlan) -> None:
        state = self._state
        for victim in plan.victims:
            self._take_back(victim)
        awaited = [task for victim in plan.victims for task in victim.tasks]
        if not awaited:  # it only displaced reservations, or starts of this cycle
            for task in plan.tasks:
                task.node.allocate(task)
            self._decisions.start(request, plan.tasks, firm=True)
            state.start(request, plan.tasks, self._now)
            return
        for victim in plan.victims:
            if victim.ground != TERMINATING and victim.tasks:
                reason = describe_ground(victim.ground, request.job, victim.job)
                singles = None if victim.whole_job else victim.tasks
                self._evict(victim.job, singles, reason)
        expires = max(task.exit_by or self._now for task in awaited)
        state.add_claim(Claim(request, False, plan.tasks, expires - EXIT_MARGIN, expires), awaited)
        for job, tasks in plan.moves.items():
            if job.evicted:
                stand_in = PendingRequest(job, job.gang, None, request.req_class)
                move = Claim(stand_in, False, tasks, expires, expires, is_move=True)
                state.add_claim(move, awaited)
        if request.role is not None:
            state.request_growth(request.job)

    def _take_back(self, victim: Victim) -> None:
        """Tasks that this cycle started need no eviction: their starts are undone."""
        job = victim.job
        if fresh := self._decisions.take_back(job, victim.tasks):
            staying = self._decisions.started.get(job.id, [])
            self._state.undo_start(job, fresh, staying, begun=job in self._decisions.begun)
            victim.tasks = [task for task in victim.tasks if task in task.node.tasks]

    def _evict(self, job: JobInfo, tasks: list[Allocation] | None, reason: str) -> None:
        job.ending = job.evicted = job.ending or tasks is None
        if tasks is not None:
            note_shrink(job, self._now)
        self._state.mark_terminating(job, tasks or list(job.tasks.values()), self._now)
        self._decisions.evict(job.id, tasks, reason)


def _waits_only_for_borrowers(claim: Claim | None) -> bool:
    if claim is None or not claim.borrowers:
        return False
    return all(task.job in claim.borrowers or task.exit_by is not None for task in claim.awaited)


def _is_only_fragmented(state: SchedulerState, request: PendingRequest) -> bool:
    cluster, (wanted, *others) = state.cluster, {r.filter for r in request.gang.role_reqs}
    node_set = cluster.all_nodes if others else cluster.node_set(wanted)
    return covers(node_set.idle(), request.gang.amounts)


def _is_worth_claiming(plan: PreemptionPlan) -> bool:
    """Capacity of jobs that are ending by themselves is shared out later, in the usual order."""
    return not plan.victims or any(
        victim.ground != TERMINATING or victim.job.evicted or not victim.job.ending
        for victim in plan.victims
    )
