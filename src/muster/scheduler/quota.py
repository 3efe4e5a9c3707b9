"""Whether quota limits and other queues' reserved quota let a request start, on any nodes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from muster.scheduler.requests.classes import NO_CLASSES
from muster.scheduler.resources import ZERO, ResourceVector, headroom, restrict, subtract
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.queue_tree import QuotaLimit


class Deficit(NamedTuple):
    """How much must be released before a request is within a quota."""

    amounts: ResourceVector
    jobs: Sequence[JobInfo]  # the running jobs that count against it


def exceeded_limit(request: PendingRequest, ignored: Collection[Claim] = ()) -> QuotaLimit | None:
    for limit in request.job.limits:
        if limit.shortfall(request.gang.charge, limit.taken(ignored)):
            return limit
    return None


def reserved_shortfall(
    state: SchedulerState, request: PendingRequest, now: float
) -> ResourceVector:
    """How much of what the request needs is idle, but is other queues' reserved quota."""
    if not state.reserved_quota.owners:
        return ZERO
    queue, amounts, idle = request.job.assoc.queue, request.gang.amounts, state.idle()
    available = state.reserved_quota.available_to(queue, idle, now, _until(request, now))
    return subtract(amounts, available) - subtract(amounts, idle)


def deficits(state: SchedulerState, request: PendingRequest, now: float) -> list[Deficit]:
    """What must be released before quota limits and reserved quota let the request start."""
    found = [
        Deficit(short, _jobs_under(limit))
        for limit in request.job.limits
        if (short := limit.shortfall(request.gang.charge, limit.taken()))
    ]
    if state.reserved_quota.owners:
        queue, amounts, until = request.job.assoc.queue, request.gang.amounts, _until(request, now)
        if withheld := state.reserved_quota.withheld_from(queue, amounts, now, until):
            short = restrict(subtract(amounts + withheld, state.idle()), withheld)
            running = [job for assoc in state.tree.assocs for job in assoc.running]
            found += [Deficit(short, running)] if short else []
    return found


def block_on_limit(
    state: SchedulerState, request: PendingRequest, limit: QuotaLimit, now: float
) -> None:
    """Skip this request's class, and all others that exceed the limit, until its usage falls."""
    classes = state.classes
    over = classes.charges.over(headroom(limit.bounds, limit.used))
    if limit.claims:
        backfillers = NO_CLASSES
        for claim in limit.claims:
            backfillers |= classes.may_backfill(claim, now)
        over |= classes.charges.over(headroom(limit.bounds, limit.taken())) & ~backfillers
    if limit.kind == "non_preemptible":
        over &= classes.non_preemptible
    tenant = request.job.assoc if limit.kind in ("user", "group") else limit.queue
    state.pending.mark_over_quota(tenant, over | request.req_class.bit)
    limit.over_quota[tenant] = None


def block_on_reserved_quota(state: SchedulerState, request: PendingRequest, now: float) -> None:
    assoc, classes = request.job.assoc, state.classes
    free = state.reserved_quota.available_to(assoc.queue, state.idle(), now, now)
    state.pending.mark_over_quota(assoc, classes.larger_than(free) | request.req_class.bit)
    state.reserved_quota.over_quota[assoc] = None


def _until(request: PendingRequest, now: float) -> float:
    """A job that is cheap to preempt need not end before an advance reservation starts."""
    return now if request.req_class.borrows else now + request.req_class.length


def _jobs_under(limit: QuotaLimit) -> list[JobInfo]:
    queues = (limit.queue, *limit.queue.descendants())
    assocs = (assoc for queue in queues for assoc in queue.assocs.values())
    return [job for assoc in assocs for job in assoc.running if limit in job.limits]
