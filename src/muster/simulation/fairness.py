"""Compares what each user held with an ideal division of the same capacity.

The ideal is weighted max-min fairness down the queue tree and then between a queue's users, as if
capacity could be split and moved for free. It shares no code with the scheduler that it judges.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from muster.simulation.result import Result
from muster.simulation.timeline import STEPS, Owner, Timeline, dominant_share


@dataclass(frozen=True, slots=True)
class Fairness:
    score: float  # the fraction of the capacity in use that was fairly held, from 0 to 1
    held: dict[Owner, float]  # mean shares of the cluster
    due: dict[Owner, float]


@dataclass(slots=True)
class _ShareNode:
    weight: float = 1.0
    guaranteed: float = 0.0
    maximum: float = float("inf")
    children: dict[str, _ShareNode] = field(default_factory=dict)
    demand: list[float] = field(default_factory=list)  # in each step
    due: list[float] = field(default_factory=lambda: [0.0] * STEPS)


def measure_fairness(result: Result, timeline: Timeline) -> Fairness:
    held = {owner: timeline.held[owner].values() for owner in timeline.demand}
    root, users = _tree(result, timeline, held)
    in_use = [sum(step) for step in zip(*held.values(), strict=True)]
    _sum_demand(root)
    for step, capacity in enumerate(in_use):
        _divide(root, step, capacity)
    excess = sum(
        has - due
        for owner, user in users.items()
        for has, due in zip(held[owner], user.due, strict=True)
        if has > due
    )
    return Fairness(
        1 - excess / sum(in_use) if any(in_use) else 1.0,
        {owner: sum(shares) / STEPS for owner, shares in held.items()},
        {owner: sum(user.due) / STEPS for owner, user in users.items()},
    )


def _tree(
    result: Result, timeline: Timeline, held: dict[Owner, list[float]]
) -> tuple[_ShareNode, dict[Owner, _ShareNode]]:
    settings = {queue.name: queue for queue in result.queues}
    root, users = _ShareNode(), {}
    for (path, user), demand in timeline.demand.items():
        parent, parts = root, path.split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            parent = parent.children.setdefault(name, _ShareNode())
            if queue := settings.get(name):
                parent.weight = queue.weight
                parent.guaranteed = dominant_share(queue.guaranteed, result.capacity)
                parent.maximum = dominant_share(queue.max, result.capacity) or parent.maximum
        steps = list(map(max, demand.values(), held[path, user]))
        users[path, user] = parent.children[f"user {user}"] = _ShareNode(demand=steps)
    return root, users


def _sum_demand(node: _ShareNode) -> list[float]:
    if node.children:
        steps = zip(*map(_sum_demand, node.children.values()), strict=True)
        node.demand = [min(sum(step), node.maximum) for step in steps]
    return node.demand


def _divide(node: _ShareNode, step: int, capacity: float) -> None:
    node.due[step] = capacity
    if not node.children:
        return
    children = [child for child in node.children.values() if child.demand[step]]
    if len(children) == 1:
        _divide(children[0], step, capacity)
        return
    claims = [(c.weight, min(c.guaranteed, c.demand[step]), c.demand[step]) for c in children]
    for child, share in zip(children, water_fill(claims, capacity), strict=True):
        _divide(child, step, share)


def water_fill(claims: Sequence[tuple[float, float, float]], capacity: float) -> list[float]:
    """Divide capacity in proportion to weights, given each claim's weight, minimum and maximum."""
    guaranteed = sum(minimum for _, minimum, _ in claims)
    if guaranteed >= capacity:
        return [minimum * capacity / guaranteed if guaranteed else 0.0 for _, minimum, _ in claims]
    # Raise a common level. A claim grows with it between its two bounds.
    breakpoints = [(minimum / weight, weight) for weight, minimum, _ in claims]
    breakpoints += [(maximum / weight, -weight) for weight, _, maximum in claims]
    level, slope, left = 0.0, 0.0, capacity - guaranteed
    for point, change in sorted(breakpoints):
        if slope * (point - level) >= left:
            level += left / slope
            break
        level, slope, left = point, slope + change, left - slope * (point - level)
    return [min(max(level * weight, minimum), maximum) for weight, minimum, maximum in claims]
