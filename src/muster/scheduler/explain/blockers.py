"""What keeps a job waiting, other than a want of room: rules, and promises to others."""

from __future__ import annotations

import math

from muster.model.resources import describe, round_up, show_amount
from muster.model.units import format_duration
from muster.scheduler import quota
from muster.scheduler.explain import wording
from muster.scheduler.explain.remedies import Finding, Remedy
from muster.scheduler.placement.placer import give_back
from muster.scheduler.requests.resource_vector import FIELD, JOBS, fields, only
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.queue_tree import QuotaLimit


def closed_queue(ticket: PendingRequest) -> Finding | None:
    queue = ticket.job.member.queue
    if queue.state != "closed":
        return None
    closed = [q.name for q in queue.ancestry() if getattr(q.spec, "state", None) == "closed"]
    text = f"set `state` of queue {wording.listed(closed)} to open"
    if queue.jobs - sum(len(member.running) for member in queue.members.values()) > 1:
        text += ", if its other jobs leave capacity"
    return Finding("closed", f"queue {queue.name} is closed", Remedy(text))


def over_limit(
    state: SchedulerState, ticket: PendingRequest, passing: list[Claim]
) -> Finding | None:
    charge, layout = ticket.gang.charge, state.layout
    excesses = [
        (limit, at, over)
        for limit in ticket.job.limits
        for at, over in fields(limit.shortfall(charge, limit.taken(passing)))
    ]
    if not excesses:
        return None
    limit, at, _ = excesses[0]
    name, used = layout.name(at), limit.used >> at & FIELD
    holder, most = wording.holder(limit), wording.amount(name, dict(limit.bounds)[at])
    reason = f"{holder} uses {show_amount(name, used)} of {most}"
    if held := (limit.taken(passing) >> at & FIELD) - used:
        jobs = [hold.ticket.job.id for hold in limit.holds if hold not in passing]
        reason += f", with {show_amount(name, held)} more held for {wording.listed(jobs)}"
    if name != JOBS:
        reason += f", and the job needs {show_amount(name, charge >> at & FIELD)}"
    raises = [
        f"{wording.setting(limit, layout.name(at))} to "
        + wording.amount(layout.name(at), round_up(layout.name(at), dict(limit.bounds)[at] + n))
        for limit, at, n in excesses
    ]
    text = f"raise {wording.listed(raises, len(raises))}"
    if ticket.rank and not all(_is_first_under(state, limit, ticket) for limit, *_ in excesses):
        text += ", plus what the jobs ahead need"
    return Finding("quota", reason, Remedy(text))


def _is_first_under(state: SchedulerState, limit: QuotaLimit, ticket: PendingRequest) -> bool:
    line = state.backlog.in_order(limit.queue)
    return next((first for first in line if limit in first.job.limits), ticket) is ticket


def strict_order(ticket: PendingRequest, ahead: tuple[str, ...]) -> Finding | None:
    queue = ticket.job.member.queue
    if not (queue.strict and ahead):
        return None
    reason = f"queue {queue.name} has no backfill, and {ahead[0]} goes first"
    return Finding("order", reason, Remedy("cancel the jobs ahead"))


def held_room(
    state: SchedulerState, ticket: PendingRequest, holds: list[Claim], now: float
) -> Finding | None:
    """It would fit, but for room that is held for others."""
    tasks = state.placer.place(ticket.gang, ticket.job) if holds else None
    if not tasks:
        return None
    give_back(tasks)
    hosts = {task.host for task in tasks}
    crossed = [hold for hold in holds if not hosts.isdisjoint(hold.planned)] or holds
    jobs = wording.listed([hold.ticket.job.id for hold in crossed])
    if not all(hold.reservation for hold in crossed):
        return Finding("held", f"the capacity that it needs is held for {jobs}")
    reason = f"the capacity that it needs is reserved for {jobs}, which it could delay"
    left = math.floor(min(hold.start for hold in crossed) - now)
    ways = [f"a `timeout` under {format_duration(left)}"] if left > 1 else []
    if ticket.job.preemptible and not ticket.job.member.queue.policy.min_runtime:
        ways.append("`checkpoints`")
    return Finding("reserved", reason, Remedy(f"give it {', or '.join(ways)}") if ways else None)


def kept_room(state: SchedulerState, ticket: PendingRequest, now: float) -> Finding | None:
    if not state.keeping.keepers or not (short := quota.kept_from(state, ticket, now)):
        return None
    at, own = next(fields(short))[0], set(ticket.job.member.queue.ancestry())
    until = now + ticket.shape.form.length
    keepers = [
        queue.name
        for queue in state.keeping.keepers
        if queue not in own and only(state.keeping.unused_by(queue, now, until), short)
    ]
    name, idle = state.layout.name(at), state.idle() >> at & FIELD
    wanted = ticket.gang.amounts >> at & FIELD
    left = wanted - (short >> at & FIELD)
    reason = (
        f"needs {describe(name, wanted)}; of the {show_amount(name, idle)} free, "
        f"{show_amount(name, idle - left)} must stay free for queue {wording.listed(keepers)}"
    )
    remedy = Remedy(f"lower what {wording.listed(keepers)} keeps or books", shared=True)
    return Finding("kept", reason, remedy)
