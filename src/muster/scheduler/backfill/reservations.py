"""Reservations, which keep small jobs from starving a large one, and the rules of backfill.

A reservation is made only when a later job is about to take capacity that a blocked one needs. So a
backlog in which no job overtakes another costs no planning.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from muster.scheduler import quota
from muster.scheduler.preemption.planner import Cost, Planner, Taken, Victim, emptiest_domains
from muster.scheduler.requests.classes import NO_CLASSES, URGENT, ClassSet
from muster.scheduler.requests.filters import Terms
from muster.scheduler.requests.gangs import RoleRequest
from muster.scheduler.resources import ONE_JOB, ResourceVector, restrict
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState, charge_of, deallocate, restore

_MAX_RIVALS = 8  # blocked requests considered before each start
_MAX_RESERVATIONS = 64
_NODES_PER_RESERVATION = 64  # a node set gets one reservation, plus one per this many nodes
_MAX_PER_NODE_SET = 8
_FIRST_TERM = 3600.0  # seconds until a reservation is planned again; it doubles each time
_RETRY = 60.0
_MAX_DEBT = 8000  # nodes and jobs examined; half is only for jobs that have waited long
_REPAYMENT = 16  # per start, which bounds the average cost of planning
_MIN_UNKNOWN_LENGTH = 3600.0  # the least that a job without an estimate is assumed to run on
_SERVICE_FACTOR = 10  # a job that cannot be preempted is probably a service
_PATIENCE, _SERVICE_PATIENCE = 3600.0, 1800.0  # for how long a job's unknown end is in sight
_SLACK = 0.1  # backfill may delay a job by this fraction of its unestimated blockers' age


def known_end(job: JobInfo, now: float) -> float | None:
    if job.ending:
        return now
    end = (job.started or 0.0) + job.length
    return end if now <= end < math.inf else None


def in_sight_until(
    state: SchedulerState, job: JobInfo, request: PendingRequest, now: float
) -> float:
    """Until when the request may count on the job's end.

    The longer a job of unknown length has run, the less is its end worth idle capacity. But the
    request grows more patient as it waits, so it outlasts any jobs that do end.
    """
    if known_end(job, now) is not None:
        return math.inf
    if job.spec.is_service:
        return -math.inf
    usual = max(_PATIENCE, 2 * state.recent_runs.long) if job.preemptible else _SERVICE_PATIENCE
    started = job.started or 0.0
    return max(started + usual, 2 * started - request.job.since)


def estimate_start(jobs: Iterable[JobInfo], now: float) -> tuple[float, bool]:
    """When the capacity of these jobs is expected to be free, and whether that is known."""
    start, start_is_known = now, True
    for job in jobs:
        end = known_end(job, now)
        if end is None:
            end, start_is_known = now + _SLACK * (now - (job.started or 0.0)), False
        start = max(start, end)
    return start, start_is_known


def ends_in_time(request: PendingRequest, claim: Claim, now: float) -> bool:
    return now + request.req_class.length <= claim.start


def may_backfill(request: PendingRequest, claim: Claim, now: float) -> bool:
    own = request.req_class
    outranks = own.level > claim.request.req_class.level
    return claim.is_reservation and (own.borrows or outranks or ends_in_time(request, claim, now))


def backfillable(state: SchedulerState, request: PendingRequest, now: float) -> list[Claim]:
    return [claim for claim in state.reservations if may_backfill(request, claim, now)]


class ReservationPolicy:
    """A `VictimPolicy` under which every job ends by itself, and the cost is when."""

    def __init__(
        self, state: SchedulerState, request: PendingRequest, now: float, *, any_end: bool = False
    ) -> None:
        """With `any_end`, it also counts on the jobs that have no end in sight."""
        self._state = state
        self._request = request
        self._now = now
        self._any_end = any_end
        self._victims: dict[JobInfo, list[Victim]] = {}

    def domains(self, labels: tuple[str, ...]) -> Iterable[Terms]:
        return emptiest_domains(self._state, self._request.gang, labels)

    def nodes(self, role_req: RoleRequest, domain: Terms) -> Iterable[NodeState]:
        node_set = self._state.cluster.node_set(role_req.filter.narrowed(domain))
        return node_set.emptiest_first(4 * self._request.gang.size + 256)

    def victims(self, job: JobInfo) -> Sequence[Victim]:
        if job not in self._victims:
            in_sight = self._now < in_sight_until(self._state, job, self._request, self._now)
            tasks = list(job.tasks.values()) if in_sight or self._any_end else []
            charge = ONE_JOB + charge_of(tasks)
            cost = Cost(worst=self._likely_end(job), loss=1)
            self._victims[job] = [Victim(job, tasks, charge, cost, "ends")] if tasks else []
        return self._victims[job]

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        return True

    def _likely_end(self, job: JobInfo) -> float:
        """The longer that a job of unknown length has run, the longer it is likely to go on."""
        if (end := known_end(job, self._now)) is not None:
            return end
        left = _MIN_UNKNOWN_LENGTH + self._now - (job.started or 0.0)
        return self._now + left * (1 if job.preemptible else _SERVICE_FACTOR)


def reserve_ahead_of(
    state: SchedulerState,
    request: PendingRequest,
    tasks: list[Allocation],
    blocked: ClassSet,
    now: float,
) -> bool:
    """Reserve for a request that these tasks would overtake. On success they are deallocated."""
    if state.planning_debt:
        state.planning_debt = max(state.planning_debt - _REPAYMENT, 0)
    if state.planning_debt >= _MAX_DEBT or len(state.reservations) >= _MAX_RESERVATIONS:
        return False
    blocked &= state.classes.not_backed_off(now)
    if not (blocked or request.job.limits):
        return False
    state.pending.refresh(now)
    nearby = blocked and blocked & state.classes.allowed_on_any({task.node for task in tasks})
    for rival in _rivals(state, request, nearby, now):
        deallocate(tasks)
        if reserve(state, rival, now):
            return True
        restore(tasks)
    return False


def reserve(
    state: SchedulerState, request: PendingRequest, now: float, term: float = _FIRST_TERM
) -> bool:
    planner = Planner(state, request, ReservationPolicy(state, request, now))
    deficits = quota.deficits(state, request, now)
    # While it is over a limit it reserves only quota, since other queues can use the nodes.
    over = quota.exceeded_limit(request) is not None
    plan = planner.plan_quota(deficits) if over else planner.plan(deficits)
    state.planning_debt += planner.work
    if plan is None or not plan.victims:
        state.classes.back_off(request.req_class, now + _RETRY)
        return False
    start, start_is_known = estimate_start((victim.job for victim in plan.victims), now)
    if not start_is_known and now < (reserve_after := _reserve_after(request)):
        state.classes.back_off(request.req_class, min(reserve_after, now + _RETRY))
        return False
    claim = Claim(request, True, plan.tasks, start, now + term, term=term)
    for victim in plan.victims:  # one that outruns its estimate has an unknown end from then on
        end = known_end(victim.job, now)
        lapses = in_sight_until(state, victim.job, request, math.inf)
        claim.lapses = min(claim.lapses, lapses if end is None else max(lapses, end + _RETRY))
    state.add_claim(claim, (task for victim in plan.victims for task in victim.tasks))
    return True


def would_lose(
    state: SchedulerState, request: PendingRequest, nodes: set[NodeState], now: float
) -> bool:
    """Whether a blocked request would reserve these nodes if this request tried to take them."""
    nearby = state.classes.allowed_on_any(nodes)
    for rival in list(islice(state.pending.in_order(state.tree.root, nearby), _MAX_RIVALS)):
        too_early = now < _reserve_after(rival)
        if (
            rival.job is request.job
            or rival.role is not None
            or (too_early and not state.running.with_known_end)
            or quota.exceeded_limit(rival)
            or _has_enough_reservations(state, rival)
        ):
            continue
        plan = Planner(state, rival, ReservationPolicy(state, rival, now)).plan(())
        crosses = plan is not None and any(task.node in nodes for task in plan.tasks)
        known = plan and estimate_start((victim.job for victim in plan.victims), now)[1]
        if crosses and (known or not too_early):
            return True
    return False


def renew(state: SchedulerState, claim: Claim, now: float) -> None:
    """Plan again, in case it awaits a job that never ends while other nodes become free."""
    state.remove_claim(claim)
    state.enqueue(claim.request)
    if claim.is_reservation:
        ran_out = now >= claim.expires > -math.inf
        reserve(state, claim.request, now, claim.term * (2 if ran_out else 1))


def update_start(state: SchedulerState, claim: Claim, now: float) -> None:
    jobs = {task.job: None for task in claim.awaited if task.job not in claim.borrowers}
    start, _ = estimate_start((state.jobs[job] for job in jobs), now)
    if start > claim.start:
        for node in claim.planned:
            state.classes.note_freed(node)
        for limit in claim.request.job.limits:
            state.recheck_quota(limit.over_quota)
    claim.start = start


def note_backfill(
    request: PendingRequest, tasks: list[Allocation], claim: Claim, now: float
) -> None:
    """Record that the tasks were placed in reserved capacity."""
    own = request.req_class
    if ends_in_time(request, claim, now):
        claim.wait_for(tasks)
    elif own.borrows and own.level <= claim.request.req_class.level:
        claim.wait_for(tasks)
        claim.borrowers.add(request.job.id)
    else:
        claim.expires = -math.inf
    for node in {task.node for task in tasks}:
        node.recount()


def _reserve_after(request: PendingRequest) -> float:
    job = request.job
    return job.since + (0.0 if job.urgent else job.assoc.queue.policy.reserve_after or 0.0)


def _rivals(
    state: SchedulerState, request: PendingRequest, nearby: ClassSet, now: float
) -> Iterator[PendingRequest]:
    """The blocked requests ahead that want the same nodes (`nearby`), or the same quota."""
    classes, pending = state.classes, state.pending
    for _ in range(_MAX_RIVALS):
        wanted = nearby | request.req_class.bit
        rival = pending.first(wanted, NO_CLASSES, NO_CLASSES) if nearby else None
        if rival is None or rival.req_class is request.req_class:
            break
        if limit := quota.exceeded_limit(rival):
            quota.block_on_limit(state, rival, limit, now)
        elif _has_enough_reservations(state, rival):
            nearby &= ~classes.with_filter(rival.gang.role_reqs[0].filter)
        else:
            nearby &= ~rival.req_class.bit
            if _may_reserve(state, rival, now):
                yield rival
    for limit in request.job.limits:
        if limit.over_quota and not any(claim.is_reservation for claim in limit.claims):
            for rival in list(islice(pending.in_order(limit.queue), _MAX_RIVALS)):
                if rival is request:
                    break
                short = limit.shortfall(rival.gang.charge, limit.taken())
                competes = limit in rival.job.limits and restrict(request.gang.charge, short)
                if competes and _may_reserve(state, rival, now):
                    yield rival


def _may_reserve(state: SchedulerState, rival: PendingRequest, now: float) -> bool:
    if not state.classes.not_backed_off(now) >> rival.req_class.index & 1:
        return False
    until = _reserve_after(rival)
    if rival.role is not None or rival.gang.best_effort:
        until = now + _RETRY
    elif now >= until:
        return state.planning_debt < _MAX_DEBT
    elif state.running.with_known_end and state.planning_debt < _MAX_DEBT // 2:
        return True
    state.classes.back_off(rival.req_class, min(until, now + _RETRY))
    return False


def _has_enough_reservations(state: SchedulerState, rival: PendingRequest) -> bool:
    wanted, level = rival.gang.role_reqs[0].filter, rival.req_class.level
    others = (claim.request for claim in state.reservations if claim.tasks)
    peers = sum(r.gang.role_reqs[0].filter == wanted and r.req_class.level >= level for r in others)
    allowed = 1 + len(state.cluster.node_set(wanted).numbers) // _NODES_PER_RESERVATION
    return peers >= (_MAX_PER_NODE_SET if level == URGENT else min(allowed, _MAX_PER_NODE_SET))
