"""Which running jobs a blocked job should wait for, and who may use its room meanwhile."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from muster.scheduler.placement.filters import Filter
from muster.scheduler.preemption.planner import Cost, Taken, Victim
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import NodeState
from muster.scheduler.state.resource_vector import ONE_JOB, ResourceVector
from muster.scheduler.state.state import SchedulerState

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
