"""What each queue has, against what it is promised and what would be fair."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.model.usage.ledger import amounts
from muster.model.views.scheduler import QueueStatus
from muster.model.views.usage import RESOURCES, Amounts, QueueShare


@dataclass(frozen=True, slots=True)
class Claim:
    weight: float
    guaranteed: float
    wanted: float


def divide(room: float, claims: Sequence[Claim]) -> list[float]:
    """Shares by weight, where none gets more than it wants or, if it wants it, less than its
    guarantee. If the guarantees cannot be kept, each falls short by the same part."""
    floors = [min(claim.guaranteed, claim.wanted) for claim in claims]
    if sum(claim.wanted for claim in claims) <= room:
        return [claim.wanted for claim in claims]
    if (promised := sum(floors)) >= room:
        return [floor * room / promised if floor else 0.0 for floor in floors]
    # As the level rises, a claim grows from where it passes its floor to where it has enough.
    turns = [(floor / c.weight, c.weight) for floor, c in zip(floors, claims, strict=True)]
    turns += [(claim.wanted / claim.weight, -claim.weight) for claim in claims]
    level, given, growth = 0.0, promised, 0.0
    for at, change in sorted(turns):
        if given + growth * (at - level) >= room:
            level += (room - given) / growth
            break
        given, level, growth = given + growth * (at - level), at, growth + change
    return [
        min(max(level * claim.weight, floor), claim.wanted)
        for floor, claim in zip(floors, claims, strict=True)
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
        children[_parent(queue.name)].append(queue)
    used: dict[str, dict[str, int]] = defaultdict(dict)
    needed: dict[str, dict[str, int]] = defaultdict(dict)
    fair: dict[str, dict[str, int]] = defaultdict(dict)
    for resource in RESOURCES:
        own = {name: needs.get(resource, 0) for name, needs in waiting.items()}
        for name, amount in _with_those_below(queues, own).items():
            needed[name][resource] = amount
        for queue in queues:
            used[queue.name][resource] = queue.used.get(resource, 0)
        used[""][resource] = sum(queue.used.get(resource, 0) for queue in children[""])
        room = capacity.get(resource, 0)
        for name, part in _fair(queues, children, resource, own, room).items():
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


def _with_those_below(queues: Sequence[QueueStatus], own: Mapping[str, int]) -> dict[str, int]:
    sums = {"": 0} | {queue.name: own.get(queue.name, 0) for queue in queues}
    for queue in reversed(queues):
        sums[_parent(queue.name)] += sums[queue.name]
    return sums


def _fair(
    queues: Sequence[QueueStatus],
    children: Mapping[str, Sequence[QueueStatus]],
    resource: str,
    waiting: Mapping[str, int],
    capacity: int,
) -> dict[str, float]:
    claims: dict[str, Claim] = {}
    own: dict[str, float] = {}  # what the jobs want that are in the queue itself
    for queue in reversed(queues):
        below = children.get(queue.name, ())
        held = queue.used.get(resource, 0) - sum(child.used.get(resource, 0) for child in below)
        own[queue.name] = held + waiting.get(queue.name, 0)
        wanted = own[queue.name] + sum(claims[child.name].wanted for child in below)
        limit, guaranteed = queue.max.get(resource, math.inf), queue.guaranteed.get(resource, 0)
        claims[queue.name] = Claim(queue.weight, guaranteed, min(wanted, limit))
    fair = {"": min(float(capacity), sum(claims[queue.name].wanted for queue in children[""]))}
    for parent in ("", *(queue.name for queue in queues)):
        if below := children.get(parent, ()):
            rivals = [*(claims[child.name] for child in below), Claim(1, 0, own.get(parent, 0))]
            parts = divide(fair[parent], rivals)
            fair.update(zip((child.name for child in below), parts, strict=False))
    return fair


def _parent(queue: str) -> str:
    return queue.rpartition(".")[0]
