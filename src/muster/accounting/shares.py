"""Each queue's usage, beside its guaranteed quota and its fair share."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.model.usage.ledger import amounts
from muster.model.views.scheduler import QueueStatus
from muster.model.views.usage import RESOURCES, Amounts, QueueShare


@dataclass(frozen=True, slots=True)
class Demand:
    weight: float
    guaranteed: float
    wanted: float


def divide(available: float, demands: Sequence[Demand]) -> list[float]:
    """Weighted max-min fair shares. No demand gets more than it wants, or less than it wants of
    its guarantee. If the guarantees do not fit, all are scaled down by the same factor."""
    floors = [min(demand.guaranteed, demand.wanted) for demand in demands]
    if sum(demand.wanted for demand in demands) <= available:
        return [demand.wanted for demand in demands]
    if (promised := sum(floors)) >= available:
        return [floor * available / promised if floor else 0.0 for floor in floors]
    # Water-filling: a share grows from the level of its floor to the level that satisfies it.
    breakpoints = [(floor / c.weight, c.weight) for floor, c in zip(floors, demands, strict=True)]
    breakpoints += [(demand.wanted / demand.weight, -demand.weight) for demand in demands]
    level, given, growth = 0.0, promised, 0.0
    for at, change in sorted(breakpoints):
        if given + growth * (at - level) >= available:
            level += (available - given) / growth
            break
        given, level, growth = given + growth * (at - level), at, growth + change
    return [
        min(max(level * demand.weight, floor), demand.wanted)
        for floor, demand in zip(floors, demands, strict=True)
    ]


def of_queues(
    queues: Sequence[QueueStatus],
    waiting: Mapping[str, Mapping[str, int]],
    capacity: Mapping[str, int],
) -> list[QueueShare]:
    """The whole installation, and then `queues`, in which parents come first.

    `waiting` has what the waiting jobs of each queue need, without those of the queues below it.
    """
    children: dict[str, list[QueueStatus]] = defaultdict(list)
    for queue in queues:
        children[parent_of(queue.name)].append(queue)
    used: dict[str, dict[str, int]] = defaultdict(dict)
    needed: dict[str, dict[str, int]] = defaultdict(dict)
    fair: dict[str, dict[str, int]] = defaultdict(dict)
    for resource in RESOURCES:
        own = {name: needs.get(resource, 0) for name, needs in waiting.items()}
        for name, amount in _with_descendants(queues, own).items():
            needed[name][resource] = amount
        for queue in queues:
            used[queue.name][resource] = queue.used.get(resource, 0)
        used[""][resource] = sum(queue.used.get(resource, 0) for queue in children[""])
        for name, part in _fair(queues, children, resource, own, capacity.get(resource, 0)).items():
            fair[name][resource] = round(part)

    def share(name: str, running: int, jobs: int, guaranteed: Mapping[str, int]) -> QueueShare:
        beyond = {r: max(used[name][r] - guaranteed.get(r, 0), 0) for r in RESOURCES}
        return QueueShare(
            name=name,
            running=running,
            waiting_jobs=jobs,
            guaranteed=amounts(guaranteed),
            fair_share=amounts(fair[name]),
            used=amounts(used[name]),
            borrowed=amounts(beyond) if name else Amounts(),
            waiting=amounts(needed[name]),
        )

    top = children[""]
    whole = share("", sum(q.running for q in top), sum(q.waiting for q in top), capacity)
    return [whole, *(share(q.name, q.running, q.waiting, q.guaranteed) for q in queues)]


def _with_descendants(queues: Sequence[QueueStatus], own: Mapping[str, int]) -> dict[str, int]:
    sums = {"": 0} | {queue.name: own.get(queue.name, 0) for queue in queues}
    for queue in reversed(queues):
        sums[parent_of(queue.name)] += sums[queue.name]
    return sums


def _fair(
    queues: Sequence[QueueStatus],
    children: Mapping[str, Sequence[QueueStatus]],
    resource: str,
    waiting: Mapping[str, int],
    capacity: int,
) -> dict[str, float]:
    demands: dict[str, Demand] = {}
    own: dict[str, float] = {}  # the demand of the queue's own jobs, without its children
    for queue in reversed(queues):
        below = children.get(queue.name, ())
        held = queue.used.get(resource, 0) - sum(child.used.get(resource, 0) for child in below)
        own[queue.name] = held + waiting.get(queue.name, 0)
        wanted = own[queue.name] + sum(demands[child.name].wanted for child in below)
        limit, guaranteed = queue.max.get(resource, math.inf), queue.guaranteed.get(resource, 0)
        demands[queue.name] = Demand(queue.weight, guaranteed, min(wanted, limit))
    fair = {"": min(float(capacity), sum(demands[queue.name].wanted for queue in children[""]))}
    for parent in ("", *(queue.name for queue in queues)):
        if below := children.get(parent, ()):
            siblings = [*(demands[child.name] for child in below), Demand(1, 0, own.get(parent, 0))]
            parts = divide(fair[parent], siblings)
            fair.update(zip((child.name for child in below), parts, strict=False))
    return fair


def parent_of(queue: str) -> str:
    return queue.rpartition(".")[0]
