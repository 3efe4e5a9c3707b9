"""Whether limits and kept room let a request start, wherever it would be placed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from muster.scheduler.requests.resource_vector import ResourceVector, less, only
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.queue_tree import QuotaLimit


class Deficit(NamedTuple):
    """How much must go for a limit to be kept."""

    amounts: ResourceVector
    jobs: Sequence[JobInfo]  # those that count towards it


def exceeded_limit(ticket: PendingRequest, passing: Collection[Claim] = ()) -> QuotaLimit | None:
    for limit in ticket.job.limits:
        if limit.shortfall(ticket.gang.charge, limit.taken(passing)):
            return limit
    return None


def kept_from(state: SchedulerState, ticket: PendingRequest, now: float) -> ResourceVector:
    """How much of what the request needs is idle, but kept or booked for other queues."""
    idle = state.idle()
    return less(ticket.gang.amounts, _unkept(state, ticket, idle, now)) - less(
        ticket.gang.amounts, idle
    )


def deficits(state: SchedulerState, ticket: PendingRequest, now: float) -> list[Deficit]:
    """What would have to go before limits and kept room let the request start."""
    found = [
        Deficit(short, _jobs_under(limit))
        for limit in ticket.job.limits
        if (short := limit.shortfall(ticket.gang.charge, limit.taken()))
    ]
    if state.keeping.keepers:
        queue, amounts = ticket.job.member.queue, ticket.gang.amounts
        if withheld := state.keeping.withheld_from(queue, amounts, now, _until(ticket, now)):
            short = only(less(amounts + withheld, state.idle()), withheld)
            running = [job for member in state.tree.members for job in member.running]
            found += [Deficit(short, running)] if short else []
    return found


def bar(state: SchedulerState, ticket: PendingRequest, limit: QuotaLimit, now: float) -> None:
    """Pass over the request, and all that are as surely over the limit, until its use falls."""
    shapes = state.shapes
    over = shapes.charges.over(limit.headroom(limit.used))
    if limit.holds:
        passers = 0
        for hold in limit.holds:
            passers |= shapes.may_pass(hold, now)
        over |= shapes.charges.over(limit.headroom(limit.taken())) & ~passers
    if limit.kind == "non_preemptible":
        over &= shapes.non_preemptible
    account = ticket.job.member if limit.kind in ("user", "group") else limit.queue
    state.backlog.bar(account, over | ticket.shape.bit)
    limit.sleepers[account] = None


def bar_from_kept(state: SchedulerState, ticket: PendingRequest, now: float) -> None:
    member, shapes = ticket.job.member, state.shapes
    room = state.keeping.room_for(member.queue, state.idle(), now, now)
    state.backlog.bar(member, shapes.larger_than(room) | ticket.shape.bit)
    state.keeping.sleepers[member] = None


def _unkept(
    state: SchedulerState, ticket: PendingRequest, idle: ResourceVector, now: float
) -> ResourceVector:
    return state.keeping.room_for(ticket.job.member.queue, idle, now, _until(ticket, now))


def _until(ticket: PendingRequest, now: float) -> float:
    """A job that is cheap to evict need not end before a booking starts."""
    form = ticket.shape.form
    return now if form.borrows else now + form.length


def _jobs_under(limit: QuotaLimit) -> list[JobInfo]:
    queues = (limit.queue, *limit.queue.descendants())
    members = (member for queue in queues for member in queue.members.values())
    return [job for member in members for job in member.running if limit in job.limits]
