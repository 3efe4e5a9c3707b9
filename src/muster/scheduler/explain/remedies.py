"""Changes that may start a waiting job, and the trial that tells whether one would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from muster.scheduler import quota
from muster.scheduler.backfill import reservations
from muster.scheduler.placement.placer import give_back
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, lifted
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import NodeState, opened


class Remedy(NamedTuple):
    text: str
    gang: Gang | None = None  # what the job would ask for instead
    opens: Sequence[NodeState] = ()
    shared: bool = False  # the room that it makes goes to whoever is first


class Finding(NamedTuple):
    cause: str
    reason: str
    remedy: Remedy | None = None


def makes_room(
    state: SchedulerState, ticket: PendingRequest, remedy: Remedy, passing: list[Claim], now: float
) -> bool:
    """Whether the job would then get nodes, which nobody keeps, holds or would reserve."""
    changed = replace(ticket, gang=remedy.gang or ticket.gang)
    with lifted(passing), opened(remedy.opens):
        if state.keeping.keepers and quota.kept_from(state, changed, now):
            return False
        tasks = state.placer.place(changed.gang, ticket.job) or []
        give_back(tasks)
    hosts = {task.host for task in tasks}
    return bool(hosts) and (remedy.shared or not reservations.would_lose(state, ticket, hosts, now))
