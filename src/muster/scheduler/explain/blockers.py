"""Findings other than insufficient capacity: queue rules, quota, and other jobs' claims."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from muster.model.resources import describe, round_up, show_amount
from muster.model.units import format_duration
from muster.scheduler import quota
from muster.scheduler.explain import wording
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import FIELD, JOBS, fields, restrict
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import NodeState, deallocate
from muster.scheduler.state.queue_tree import QuotaLimit


class Remedy(NamedTuple):
    text: str
    gang: Gang | None = None  # what the job would ask for instead
    reopened: Sequence[NodeState] = ()
    shared: bool = False  # the capacity that it frees goes to whichever job is first


class Finding(NamedTuple):
    cause: str
    reason: str
    remedy: Remedy | None = None


def closed_queue(request: PendingRequest) -> Finding | None:
    queue = request.job.assoc.queue
    if queue.state != "closed":
        return None
    closed = [q.name for q in queue.ancestry() if getattr(q.spec, "state", None) == "closed"]
    text = f"set `state` of queue {wording.listed(closed)} to open"
    if queue.jobs - sum(len(assoc.running) for assoc in queue.assocs.values()) > 1:
        text += ", if its other jobs leave capacity"
    return Finding("closed", f"queue {queue.name} is closed", Remedy(text))


def over_quota(
    state: SchedulerState, request: PendingRequest, ignored: list[Claim]
) -> Finding | None:
    charge, layout = request.gang.charge, state.layout
    excesses = [
        (limit, at, over)
        for limit in request.job.limits
        for at, over in fields(limit.shortfall(charge, limit.taken(ignored)))
    ]
    if not excesses:
        return None
    limit, at, _ = excesses[0]
    name, used = layout.name(at), limit.used >> at & FIELD
    holder, cap = wording.holder(limit), wording.amount(name, dict(limit.bounds)[at])
    reason = f"{holder} uses {show_amount(name, used)} of {cap}"
    if claimed := (limit.taken(ignored) >> at & FIELD) - used:
        jobs = [claim.request.job.id for claim in limit.claims if claim not in ignored]
        reason += f", with {show_amount(name, claimed)} more held for {wording.listed(jobs)}"
    if name != JOBS:
        reason += f", and the job needs {show_amount(name, charge >> at & FIELD)}"
    raises = [
        f"{wording.setting(limit, layout.name(at))} to "
        + wording.amount(layout.name(at), round_up(layout.name(at), dict(limit.bounds)[at] + n))
        for limit, at, n in excesses
    ]
    text = f"raise {wording.listed(raises, len(raises))}"
    if request.rank and not all(_is_first_under(state, limit, request) for limit, *_ in excesses):
        text += ", plus what the jobs ahead need"
    return Finding("quota", reason, Remedy(text))


def _is_first_under(state: SchedulerState, limit: QuotaLimit, request: PendingRequest) -> bool:
    queued = state.pending.in_order(limit.queue)
    return next((first for first in queued if limit in first.job.limits), request) is request


def strict_order(request: PendingRequest, ahead: tuple[str, ...]) -> Finding | None:
    queue = request.job.assoc.queue
    if not (queue.strict and ahead):
        return None
    reason = f"queue {queue.name} has no backfill, and {ahead[0]} goes first"
    return Finding("order", reason, Remedy("cancel the jobs ahead"))


def claimed_capacity(
    state: SchedulerState, request: PendingRequest, claims: list[Claim], now: float
) -> Finding | None:
    """The gang would fit if other jobs had no claims."""
    tasks = state.placer.place(request.gang, request.job) if claims else None
    if not tasks:
        return None
    deallocate(tasks)
    nodes = {task.node for task in tasks}
    crossed = [claim for claim in claims if not nodes.isdisjoint(claim.planned)] or claims
    jobs = wording.listed([claim.request.job.id for claim in crossed])
    if not all(claim.is_reservation for claim in crossed):
        return Finding("held", f"the capacity that it needs is held for {jobs}")
    reason = f"the capacity that it needs is reserved for {jobs}, which it could delay"
    left = math.floor(min(claim.start for claim in crossed) - now)
    remedies = [f"a `timeout` under {format_duration(left)}"] if left > 1 else []
    if request.job.preemptible and not request.job.assoc.queue.policy.min_runtime:
        remedies.append("`checkpoints`")
    remedy = Remedy(f"give it {', or '.join(remedies)}") if remedies else None
    return Finding("reserved", reason, remedy)


def reserved_quota(state: SchedulerState, request: PendingRequest, now: float) -> Finding | None:
    if not (short := quota.reserved_shortfall(state, request, now)):
        return None
    at, own = next(fields(short))[0], set(request.job.assoc.queue.ancestry())
    until = now + request.req_class.length
    owners = [
        queue.name
        for queue in state.reserved_quota.owners
        if queue not in own and restrict(state.reserved_quota.unused_by(queue, now, until), short)
    ]
    name, idle = state.layout.name(at), state.idle() >> at & FIELD
    wanted = request.gang.amounts >> at & FIELD
    left = wanted - (short >> at & FIELD)
    reason = (
        f"needs {describe(name, wanted)}; of the {show_amount(name, idle)} free, "
        f"{show_amount(name, idle - left)} must stay free for queue {wording.listed(owners)}"
    )
    remedy = Remedy(f"lower `kept` or `bookings` of queue {wording.listed(owners)}", shared=True)
    return Finding("kept", reason, remedy)
