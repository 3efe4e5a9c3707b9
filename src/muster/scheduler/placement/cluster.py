"""All nodes, and the pools of those that match a filter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.resources import GPU, GPU_MEMORY, Resources
from muster.scheduler.placement.node_sets import NodeSet
from muster.scheduler.placement.workload_mix import WorkloadMix
from muster.scheduler.requests.filters import ANY, Filter, Terms, label_of
from muster.scheduler.requests.resource_vector import (
    FIELD,
    ResourceLayout,
    ResourceVector,
    fields,
    less,
)
from muster.scheduler.state.nodes import NodeState

_Key = TypeVar("_Key")


class ClusterFeatures(NamedTuple):
    """What a job's needs depend on, besides its file and its queue."""

    gpu_sizes: tuple[int, ...] = ()
    soft_taints: bool = False
    many_clusters: bool = False


class Cluster:
    """With `blank`, every node counts as up, open and empty: what could ever fit."""

    def __init__(self, layout: ResourceLayout, mix: WorkloadMix, *, blank: bool = False) -> None:
        self.layout = layout
        self.mix = mix
        self.numbered: list[NodeState] = []
        self.hosts: dict[str, NodeState] = {}
        self.pools: dict[Filter, NodeSet] = {}
        self.everything = NodeSet(self.numbered, mix)
        self.draining: dict[NodeState, float] = {}  # closed, but to jobs that end by this time
        self.capacity: ResourceVector = 0  # of all nodes, up or down
        self.traits = ClusterFeatures()
        self._blank = blank
        self._lends = False
        self._gone: dict[str, NodeState] = {}  # unknown or removed, but tasks may still be on them
        self._labelled: dict[str, dict[str | None, set[int]]] = {}  # by the labels asked for
        self._regions: dict[Terms, NodeSet] = {}
        self._gpu_sizes: Counter[int] = Counter()
        self._clusters: Counter[str] = Counter()
        self._soft_taints = 0
        self._scales: list[tuple[int, int]] | None = None

    def set_node(self, node: Node) -> NodeState:
        known = node.name in self.hosts
        host = self.hosts[node.name] if known else self._enlist(node)
        relabelled = not known or not host.is_like(node)
        if known and relabelled:
            self._unfile(host)
        capacity = self.layout.pack(node.resources)
        if node.foreign and not self._blank:
            capacity = less(capacity, self.layout.pack(node.foreign))
        host.lends = self._lends
        usable = node.ready and not node.cordoned
        host.describe(node, capacity, is_open=self._blank or (usable and node.until is None))
        self.draining.pop(host, None)
        if usable and node.until is not None:
            self.draining[host] = node.until
        if relabelled:
            self._file(host)
        return host

    def remove_node(self, name: str) -> NodeState | None:
        if (host := self.hosts.pop(name, None)) is not None:
            self._unfile(host)
            host.describe(host.node, 0, is_open=False)
            self.draining.pop(host, None)
            self._gone[name] = host
        return host

    def host_named(self, name: str) -> NodeState:
        """For a task that already runs, even if its node is not known."""
        if name not in self.hosts and name not in self._gone:
            self._gone[name] = NodeState(-1, Node(name, Resources()))
        return self.hosts.get(name) or self._gone[name]

    def open_until(self, end: float) -> list[NodeState]:
        """The draining hosts that take a job which ends at this time."""
        return [host for host, until in self.draining.items() if end <= until]

    def start_lending(self) -> None:
        """Count unused room from now on. That costs time, so it waits for a best-effort job."""
        if not self._lends:
            self._lends = True
            for host in self.hosts.values():
                host.lends = True
                host.recount()

    def pool(self, wanted: Filter) -> NodeSet:
        pool = self.pools.get(wanted)
        if pool is None:
            pool = self.pools[wanted] = NodeSet(self.numbered, self.mix)
            for host in self._candidates(wanted):
                if wanted.matches(host.node):
                    pool.add(host)
                    host.filters.append(wanted)
        return pool

    def region(self, place: Terms) -> NodeSet:
        """All the hosts of a cluster, a rack or the like."""
        if place not in self._regions:
            self._regions[place] = self.pool(Filter(place, tolerate=(ANY,)))
        return self._regions[place]

    def keep_pools(self, wanted: Collection[Filter]) -> None:
        self._regions, self._labelled = {}, {}
        for unwanted in [known for known in self.pools if known not in wanted]:
            pool = self.pools.pop(unwanted)
            for host in pool.hosts():
                pool.remove(host)
                host.filters.remove(unwanted)

    def share(self, amounts: ResourceVector) -> float:
        """The largest part of any one resource of the cluster."""
        if self._scales is None:
            self._scales = list(fields(self.capacity))
        share = 0.0
        for at, total in self._scales:
            part = (amounts >> at & FIELD) / total
            if part > share:
                share = part
        return share

    def _candidates(self, wanted: Filter) -> Iterable[NodeState]:
        choices = [
            [self._by_value_of(key).get(value, ()) for value in values]
            for key, values in wanted.select
            if ANY not in values
        ]
        if not choices:
            return self.hosts.values()
        fewest = min(choices, key=lambda groups: sum(map(len, groups)))
        return [self.numbered[number] for number in {n for group in fewest for n in group}]

    def _by_value_of(self, label: str) -> dict[str | None, set[int]]:
        if label not in self._labelled:
            groups = self._labelled[label] = {}
            for host in self.hosts.values():
                groups.setdefault(label_of(host.node, label), set()).add(host.number)
        return self._labelled[label]

    def _enlist(self, node: Node) -> NodeState:
        host = self._gone.pop(node.name, None) or NodeState(-1, node)
        if host.number < 0:
            # Nodes come and go for ever under an autoscaler, so an unused number is reused.
            spent = (h for h in self._gone.values() if h.number >= 0 and not h.tasks)
            if (old := next(spent, None)) is None:
                host.number = len(self.numbered)
                self.numbered.append(host)
            else:
                del self._gone[old.node.name]
                host.number, self.numbered[old.number] = old.number, host
        self.hosts[node.name] = host
        return host

    def _file(self, host: NodeState) -> None:
        self._tally(host.node, 1)
        for label, groups in self._labelled.items():
            groups.setdefault(label_of(host.node, label), set()).add(host.number)
        self.everything.add(host)
        host.filters = [wanted for wanted in self.pools if wanted.matches(host.node)]
        for wanted in host.filters:
            self.pools[wanted].add(host)

    def _unfile(self, host: NodeState) -> None:
        self._tally(host.node, -1)
        for label, groups in self._labelled.items():
            value = label_of(host.node, label)
            groups[value].remove(host.number)
            if not groups[value]:
                del groups[value]
        self.everything.remove(host)
        for wanted in host.filters:
            self.pools[wanted].remove(host)
        host.filters = []

    def _tally(self, node: Node, sign: int) -> None:
        self.capacity += sign * self.layout.pack(node.resources)
        self._scales = None
        self.mix.supply[node.labels.get(GPU_MODEL_LABEL, "")] += sign * node.resources.get(GPU, 0)
        soft = any(taint.effect == "avoid" for taint in node.taints)
        size = node.resources.get(GPU_MEMORY, 0)
        changed = _count(self._gpu_sizes, size, sign) | _count(self._clusters, node.cluster, sign)
        self._soft_taints += sign * soft
        if changed or soft:
            sizes = tuple(sorted(filter(None, self._gpu_sizes)))
            self.traits = ClusterFeatures(sizes, self._soft_taints > 0, len(self._clusters) > 1)


def _count(counts: Counter[_Key], key: _Key, sign: int) -> bool:
    """Returns whether the key is new, or gone."""
    counts[key] += sign
    if not counts[key]:
        del counts[key]
        return True
    return counts[key] == sign
