"""All nodes, and the node set of each filter in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.resources import GPU, GPU_MEMORY, Resources
from muster.scheduler.placement.bin_packing import WorkloadMix
from muster.scheduler.placement.node_sets import NodeSet
from muster.scheduler.requests.filters import ANY, Filter, Terms, label_of
from muster.scheduler.resources import FIELD, ZERO, ResourceLayout, ResourceVector, fields, subtract
from muster.scheduler.state.nodes import NodeState


class ClusterFeatures(NamedTuple):
    """The facts about the cluster that a compiled gang depends on."""

    gpu_sizes: tuple[int, ...] = ()
    soft_taints: bool = False
    many_clusters: bool = False


class Cluster:
    """With `as_if_empty`, every node counts as schedulable and empty, to test what can ever fit."""

    def __init__(self, layout: ResourceLayout, mix: WorkloadMix, as_if_empty: bool = False) -> None:
        self.layout = layout
        self.mix = mix
        self.by_number: list[NodeState] = []
        self.nodes: dict[str, NodeState] = {}
        self.node_sets: dict[Filter, NodeSet] = {}
        self.all_nodes = NodeSet(self.by_number, mix)
        self.draining: dict[NodeState, float] = {}  # they take only jobs that end by this time
        self.capacity = ZERO  # of all nodes, up or down
        self.features = ClusterFeatures()
        self._as_if_empty = as_if_empty
        self._oversubscribes = False
        self._removed: dict[str, NodeState] = {}  # tasks may still be on them
        self._labelled: dict[str, dict[str | None, set[int]]] = {}  # node numbers by label, value
        self._by_domain: dict[Terms, NodeSet] = {}
        self._gpu_sizes: Counter[int] = Counter()
        self._clusters: Counter[str] = Counter()
        self._soft_taints = 0
        self._totals: list[tuple[int, int]] | None = None

    def set_node(self, spec: Node) -> NodeState:
        known = spec.name in self.nodes
        node = self.nodes[spec.name] if known else self._register(spec)
        relabelled = not known or not node.is_same_node(spec)
        if known and relabelled:
            self._unindex_node(node)
        capacity = self.layout.pack(spec.resources)
        if spec.foreign and not self._as_if_empty:
            capacity = subtract(capacity, self.layout.pack(spec.foreign))
        node.oversubscribes = self._oversubscribes
        usable = spec.ready and not spec.cordoned
        schedulable = self._as_if_empty or (usable and spec.until is None)
        node.update(spec, capacity, schedulable=schedulable)
        self.draining.pop(node, None)
        if usable and spec.until is not None:
            self.draining[node] = spec.until
        if relabelled:
            self._index_node(node)
        return node

    def remove_node(self, name: str) -> NodeState | None:
        if (node := self.nodes.pop(name, None)) is not None:
            self._unindex_node(node)
            node.update(node.spec, ZERO, schedulable=False)
            self.draining.pop(node, None)
            self._removed[name] = node
        return node

    def node_named(self, name: str) -> NodeState:
        """For a task that is already running, even if its node is unknown."""
        if name not in self.nodes and name not in self._removed:
            self._removed[name] = NodeState(-1, Node(name, Resources()))
        return self.nodes.get(name) or self._removed[name]

    def draining_after(self, end: float) -> list[NodeState]:
        """The draining nodes that need not be empty before `end`."""
        return [node for node, until in self.draining.items() if end <= until]

    def enable_oversubscription(self) -> None:
        """Track spare capacity from now on. That is slower, so it waits for a best-effort job."""
        if not self._oversubscribes:
            self._oversubscribes = True
            for node in self.nodes.values():
                node.oversubscribes = True
                node.recount()

    def node_set(self, wanted: Filter) -> NodeSet:
        node_set = self.node_sets.get(wanted)
        if node_set is None:
            node_set = self.node_sets[wanted] = NodeSet(self.by_number, self.mix)
            for node in self._candidates(wanted):
                if wanted.matches(node.spec):
                    node_set.add(node)
                    node.filters.append(wanted)
        return node_set

    def nodes_in(self, domain: Terms) -> NodeSet:
        """All nodes of a topology domain, such as a cluster or a rack."""
        if domain not in self._by_domain:
            self._by_domain[domain] = self.node_set(Filter(domain, tolerate=(ANY,)))
        return self._by_domain[domain]

    def labelled(self, label: str, value: str) -> list[NodeState]:
        return [self.by_number[number] for number in self._by_value_of(label).get(value, ())]

    def forget_slots(self) -> None:
        """Jobs' priorities or shares may have changed, with no change to their nodes."""
        for node_set in self.node_sets.values():
            node_set.forget_slots()

    def keep_node_sets(self, wanted: Collection[Filter]) -> None:
        self._by_domain, self._labelled = {}, {}
        for unwanted in [known for known in self.node_sets if known not in wanted]:
            node_set = self.node_sets.pop(unwanted)
            for node in node_set.nodes():
                node_set.remove(node)
                node.filters.remove(unwanted)

    def share(self, amounts: ResourceVector) -> float:
        """The dominant share, as in DRF: the largest fraction of any resource of the cluster."""
        if self._totals is None:
            self._totals = list(fields(self.capacity))
        share = 0.0
        for at, total in self._totals:
            fraction = (amounts >> at & FIELD) / total
            if fraction > share:
                share = fraction
        return share

    def _candidates(self, wanted: Filter) -> Iterable[NodeState]:
        choices = [
            [self._by_value_of(key).get(value, ()) for value in values]
            for key, values in wanted.select
            if ANY not in values and key != GPU_MODEL_LABEL  # which matches by words
        ]
        if not choices:
            return self.nodes.values()
        smallest = min(choices, key=lambda groups: sum(map(len, groups)))
        return [self.by_number[number] for number in {n for group in smallest for n in group}]

    def _by_value_of(self, label: str) -> dict[str | None, set[int]]:
        if label not in self._labelled:
            groups = self._labelled[label] = {}
            for node in self.nodes.values():
                groups.setdefault(label_of(node.spec, label), set()).add(node.number)
        return self._labelled[label]

    def _register(self, spec: Node) -> NodeState:
        node = self._removed.pop(spec.name, None) or NodeState(-1, spec)
        if node.number < 0:
            # An autoscaler adds and removes nodes without end, so unused numbers are reused.
            spent = (n for n in self._removed.values() if n.number >= 0 and not n.tasks)
            if (old := next(spent, None)) is None:
                node.number = len(self.by_number)
                self.by_number.append(node)
            else:
                del self._removed[old.spec.name]
                node.number, self.by_number[old.number] = old.number, node
        self.nodes[spec.name] = node
        return node

    def _index_node(self, node: NodeState) -> None:
        self._tally(node.spec, 1)
        for label, groups in self._labelled.items():
            groups.setdefault(label_of(node.spec, label), set()).add(node.number)
        self.all_nodes.add(node)
        node.filters = [wanted for wanted in self.node_sets if wanted.matches(node.spec)]
        for wanted in node.filters:
            self.node_sets[wanted].add(node)

    def _unindex_node(self, node: NodeState) -> None:
        self._tally(node.spec, -1)
        for label, groups in self._labelled.items():
            value = label_of(node.spec, label)
            groups[value].remove(node.number)
            if not groups[value]:
                del groups[value]
        self.all_nodes.remove(node)
        for wanted in node.filters:
            self.node_sets[wanted].remove(node)
        node.filters = []

    def _tally(self, spec: Node, sign: int) -> None:
        self.capacity += self.layout.pack(spec.resources) * sign
        self._totals = None
        self.mix.supply[spec.labels.get(GPU_MODEL_LABEL, "")] += sign * spec.resources.get(GPU, 0)
        soft = any(taint.effect == "avoid" for taint in spec.taints)
        size = spec.resources.get(GPU_MEMORY, 0)
        changed = _count(self._gpu_sizes, size, sign) | _count(self._clusters, spec.cluster, sign)
        self._soft_taints += sign * soft
        if changed or soft:
            sizes = tuple(sorted(filter(None, self._gpu_sizes)))
            self.features = ClusterFeatures(sizes, self._soft_taints > 0, len(self._clusters) > 1)


def _count(counts: Counter[Any], key: object, sign: int) -> bool:
    """Returns whether the key was added or removed."""
    counts[key] += sign
    if not counts[key]:
        del counts[key]
        return True
    return counts[key] == sign
