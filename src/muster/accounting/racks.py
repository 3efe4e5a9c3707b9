"""Groups nodes into racks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.views.occupancy import NodeMap, Occupancy, Rack

_MAX_LABELS = 30
_SAMPLE = 200  # nodes that are looked at for their labels


def node_map(found: Sequence[Occupancy], drains: Mapping[str, str], by: str | None) -> NodeMap:
    """`drains` has the state of each node that is draining or quarantined."""
    labels = _grouping_labels([each.node for each in found[:: len(found) // _SAMPLE + 1]])
    by = by or next((k for word in ("rack", "zone") for k in labels if word in k.lower()), "rack")
    groups: dict[tuple[str, str], list[Occupancy]] = defaultdict(list)
    for each in found:
        groups[each.node.cluster, each.node.labels.get(by, "")].append(each)
    places = sorted(groups, key=lambda place: (place[0], _natural(place[1])))
    return NodeMap(by=by, labels=labels, racks=[_rack(*p, groups[p], drains) for p in places])


def state_of(node: Node, drains: Mapping[str, str]) -> str:
    if not node.ready:
        return "down"
    return drains.get(node.name) or ("cordoned" if node.cordoned else "ready")


def _rack(cluster: str, name: str, members: list[Occupancy], drains: Mapping[str, str]) -> Rack:
    members.sort(key=lambda each: _natural(each.node.name))
    return Rack(
        cluster=cluster,
        name=name,
        nodes=[each.node.name for each in members],
        states=[state_of(each.node, drains) for each in members],
        gpus=[each.gpus for each in members],
        cpu=[*map(_cpu_percent, members)],
        held=[position for position, each in enumerate(members) if each.held],
        gpu_models=sorted({each.node.labels.get(GPU_MODEL_LABEL, "") for each in members} - {""}),
    )


def _cpu_percent(each: Occupancy) -> int:
    return 100 - 100 * each.idle_cpu // (each.node.resources.get("cpu") or 1)


def _grouping_labels(nodes: Sequence[Node]) -> list[str]:
    """A label that has its own value on every node, as a host name does, groups nothing."""
    keys = {key for node in nodes for key in node.labels}
    shared = (k for k in keys if len({n.labels.get(k) for n in nodes}) < len(nodes) or "rack" in k)
    return sorted(shared, key=lambda key: ("rack" not in key, len(key), key))[:_MAX_LABELS]


@lru_cache(maxsize=65536)
def _natural(name: str) -> str:
    """Puts gpu-2 before gpu-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
