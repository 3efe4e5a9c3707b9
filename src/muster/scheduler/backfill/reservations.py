"""Keeps small jobs from passing a large one for ever.

A reservation is made only at the moment when a later job would take room that a blocked one needs.
A backlog in which nobody overtakes therefore costs no planning at all.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from muster.scheduler import quota
from muster.scheduler.placement.placer import give_back
from muster.scheduler.preemption.planner import Cost, Planner, Taken, Victim
from muster.scheduler.requests.classes import URGENT
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.resource_vector import ONE_JOB, ResourceVector, only
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState

_RIVALS = 8  # blocked requests considered before each start
_MAX = 64
_NODES_FOR_EACH = 64  # a pool gets one reservation at a time, and one more for this many nodes
_MAX_IN_POOL = 8
_FIRST_TERM = 3600.0  # then it is planned afresh, each time for twice as long
_RETRY = 60.0
_MAX_DEBT = 8000  # hosts and jobs looked at; half of it is for jobs that have waited long
_REPAYMENT = 16  # for each start, so that planning adds a bounded cost to it on average
_GUESS = 3600.0  # the least that is left of a job whose length is unknown
_SERVICE_FACTOR = 10  # a job that cannot be preempted is probably a service
_SLACK = 0.1  # backfill may delay a job by this part of what its unknown blockers have run


def known_end(job: JobInfo, now: float) -> float | None:
    if job.ending:
        return now
    end = (job.started or 0.0) + job.length
    return end if now <= end < math.inf else None


def foresee(jobs: Iterable[JobInfo], now: float) -> tuple[float, bool]:
    """Until when others may use room that waits for these jobs, and whether they end by then."""
    start, foreseen = now, True
    for job in jobs:
        end = known_end(job, now)
        if end is None:
            end, foreseen = now + _SLACK * (now - (job.started or 0.0)), False
        start = max(start, end)
    return start, foreseen


def ends_in_time(ticket: PendingRequest, hold: Claim, now: float) -> bool:
    return now + ticket.shape.form.length <= hold.start


def may_pass(ticket: PendingRequest, hold: Claim, now: float) -> bool:
    form = ticket.shape.form
    outranks = form.level > hold.ticket.shape.form.level
    return hold.reservation and (form.borrows or outranks or ends_in_time(ticket, hold, now))


def passable(state: SchedulerState, ticket: PendingRequest, now: float) -> list[Claim]:
    return [hold for hold in state.reservations if may_pass(ticket, hold, now)]


class ReservationPolicy:
    """A `Judge` for which every job goes in the end, and the cost is how long that takes."""

    def __init__(self, state: SchedulerState, ticket: PendingRequest, now: float) -> None:
        self._state = state
        self._ticket = ticket
        self._now = now
        self._victims: dict[JobInfo, list[Victim]] = {}

    def hosts(self, wanted: Filter) -> Iterable[NodeState]:
        return self._state.cluster.pool(wanted).emptiest_first(4 * self._ticket.gang.size + 256)

    def victims(self, job: JobInfo) -> Sequence[Victim]:
        if job not in self._victims:
            tasks = list(job.tasks.values())
            charge = ONE_JOB + sum(task.need.charge for task in tasks)
            cost = Cost(worst=self._likely_end(job), loss=1)
            self._victims[job] = [Victim(job, tasks, charge, cost, "ends")] if tasks else []
        return self._victims[job]

    def permits(self, victim: Victim, charge: ResourceVector, taken: Taken) -> bool:
        return True

    def _likely_end(self, job: JobInfo) -> float:
        """The longer that a job of unknown length has run, the longer it is likely to go on."""
        if (end := known_end(job, self._now)) is not None:
            return end
        left = _GUESS + self._now - (job.started or 0.0)
        return self._now + left * (1 if job.preemptible else _SERVICE_FACTOR)


def reserve_ahead_of(
    state: SchedulerState, ticket: PendingRequest, tasks: list[Allocation], blocked: int, now: float
) -> bool:
    """Reserve for a request that these tasks would overtake. If so, they are given back."""
    if state.planning_debt:
        state.planning_debt = max(state.planning_debt - _REPAYMENT, 0)
    if state.planning_debt >= _MAX_DEBT or len(state.reservations) >= _MAX:
        return False
    blocked &= state.shapes.not_dormant(now)
    if not (blocked or ticket.job.limits):
        return False
    state.backlog.refresh(now)
    for rival in _rivals(state, ticket, tasks, blocked, now):
        give_back(tasks)
        if reserve(state, rival, now):
            return True
        for task in tasks:
            task.host.restore(task)
    return False


def reserve(
    state: SchedulerState, ticket: PendingRequest, now: float, term: float = _FIRST_TERM
) -> bool:
    planner = Planner(state, ticket, ReservationPolicy(state, ticket, now))
    deficits = quota.deficits(state, ticket, now)
    # While it is over a limit it holds only quota, since other queues can use the nodes.
    over = quota.exceeded_limit(ticket) is not None
    plan = planner.plan_quota(deficits) if over else planner.plan(deficits)
    state.planning_debt += planner.work
    if plan is None or not plan.victims:
        state.shapes.postpone_reserving(ticket.shape, now + _RETRY)
        return False
    start, foreseen = foresee((victim.job for victim in plan.victims), now)
    if not foreseen and now < (patient_until := _patient_until(ticket)):
        state.shapes.postpone_reserving(ticket.shape, min(patient_until, now + _RETRY))
        return False
    hold = Claim(ticket, True, plan.tasks, start, now + term, foreseen=foreseen, term=term)
    state.hold(hold, (task for victim in plan.victims for task in victim.tasks))
    return True


def would_lose(
    state: SchedulerState, ticket: PendingRequest, hosts: set[NodeState], now: float
) -> bool:
    """Whether a blocked request would reserve these hosts, if this one came to take them."""
    nearby = 0
    for host in hosts:
        nearby |= state.shapes.allowed_on(host)
    for rival in list(islice(state.backlog.in_order(state.tree.root, nearby), _RIVALS)):
        patient = now < _patient_until(rival)
        if (
            rival.job is ticket.job
            or rival.role is not None
            or (patient and not state.running.timed)
            or quota.exceeded_limit(rival)
            or _pool_is_spoken_for(state, rival)
        ):
            continue
        plan = Planner(state, rival, ReservationPolicy(state, rival, now)).plan(())
        crosses = plan is not None and any(task.host in hosts for task in plan.tasks)
        if plan and crosses and (not patient or foresee((v.job for v in plan.victims), now)[1]):
            return True
    return False


def renew(state: SchedulerState, hold: Claim, now: float) -> None:
    """Plan afresh, in case it waits for a job that never ends while other nodes come free."""
    state.unhold(hold)
    state.line_up(hold.ticket)
    if hold.reservation:
        reserve(state, hold.ticket, now, hold.term * (2 if now >= hold.expires > -math.inf else 1))


def update_start(state: SchedulerState, hold: Claim, now: float) -> None:
    jobs = {task.job: None for task in hold.awaited if task.job not in hold.borrowers}
    start, hold.foreseen = foresee((state.jobs[job] for job in jobs), now)
    if start > hold.start:
        for host in hold.planned:
            state.shapes.grew(host)
        for limit in hold.ticket.job.limits:
            state.wake(limit.sleepers)
    hold.start = start


def note_passing(ticket: PendingRequest, tasks: list[Allocation], hold: Claim, now: float) -> None:
    """The tasks have taken room that is reserved."""
    if ends_in_time(ticket, hold, now):
        hold.wait_for(tasks)
    elif ticket.shape.form.borrows and ticket.shape.form.level <= hold.ticket.shape.form.level:
        hold.wait_for(tasks)
        hold.borrowers.add(ticket.job.id)
    else:
        hold.expires = -math.inf
    for host in {task.host for task in tasks}:
        host.recount()


def _patient_until(ticket: PendingRequest) -> float:
    job = ticket.job
    return job.since + (0.0 if job.urgent else job.member.queue.policy.reserve_after or 0.0)


def _rivals(
    state: SchedulerState, ticket: PendingRequest, tasks: list[Allocation], blocked: int, now: float
) -> Iterator[PendingRequest]:
    shapes, backlog = state.shapes, state.backlog
    nearby = 0
    for host in {task.host for task in tasks} if blocked else ():
        nearby |= shapes.allowed_on(host) & blocked
    for _ in range(_RIVALS):
        rival = backlog.first(nearby | ticket.shape.bit) if nearby else None
        if rival is None or rival.shape is ticket.shape:
            break
        if limit := quota.exceeded_limit(rival):
            quota.bar(state, rival, limit, now)
        elif _pool_is_spoken_for(state, rival):
            nearby &= ~shapes.with_filter(rival.gang.parts[0].filter)
        else:
            nearby &= ~rival.shape.bit
            if _may_reserve(state, rival, now):
                yield rival
    for limit in ticket.job.limits:
        if limit.sleepers and not any(hold.reservation for hold in limit.holds):
            for rival in list(islice(backlog.in_order(limit.queue), _RIVALS)):
                if rival is ticket:
                    break
                short = limit in rival.job.limits and limit.shortfall(
                    rival.gang.charge, limit.taken()
                )
                if short and only(ticket.gang.charge, short) and _may_reserve(state, rival, now):
                    yield rival


def _may_reserve(state: SchedulerState, rival: PendingRequest, now: float) -> bool:
    if not state.shapes.not_dormant(now) >> rival.shape.index & 1:
        return False
    until = _patient_until(rival)
    if rival.role is not None or rival.gang.best_effort:
        until = now + _RETRY
    elif now >= until:
        return state.planning_debt < _MAX_DEBT
    elif state.running.timed and state.planning_debt < _MAX_DEBT // 2:
        return True
    state.shapes.postpone_reserving(rival.shape, min(until, now + _RETRY))
    return False


def _pool_is_spoken_for(state: SchedulerState, rival: PendingRequest) -> bool:
    wanted, level = rival.gang.parts[0].filter, rival.shape.form.level
    peers = sum(
        hold.ticket.gang.parts[0].filter == wanted and hold.ticket.shape.form.level >= level
        for hold in state.reservations
        if hold.tasks
    )
    allowed = 1 + len(state.cluster.pool(wanted).members) // _NODES_FOR_EACH
    return peers >= (_MAX_IN_POOL if level == URGENT else min(allowed, _MAX_IN_POOL))
