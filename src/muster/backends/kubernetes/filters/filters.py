"""All of a pod's hard constraints but its requests, which the scheduler counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from muster.backends.kubernetes.api.objects import (
    ANY_ADDRESS,
    KubeNode,
    NodeSelector,
    NodeTaint,
    Pod,
)
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.filters import pod_affinity
from muster.backends.kubernetes.filters.neighbours import Neighbours
from muster.backends.kubernetes.filters.selectors import accepts, untolerated
from muster.backends.kubernetes.filters.storage import Claim, Storage
from muster.backends.kubernetes.filters.volumes import Volumes
from muster.backends.kubernetes.view import ClusterView
from muster.model.units import counted


@dataclass(frozen=True, slots=True)
class Needs:
    """What a pod needs of a node, as the cluster is now."""

    pod: ExternalPod
    bounds: pod_affinity.Bounds
    claims: list[Claim]
    selectors: list[NodeSelector]  # of its volumes
    busy_ports: dict[str, int]  # by node: one that it needs and another pod has


class Filters:
    def __init__(self, view: ClusterView) -> None:
        self.neighbours = Neighbours(view)
        self.volumes = Volumes(Storage(view), self.neighbours)
        self._view = view
        self._tainted: dict[str, tuple[NodeTaint, ...]] = {}
        view.on_node.append(self._node_changed)

    def needs(self, pod: ExternalPod, *, is_musters: bool = False) -> Needs:
        """Raises Refused while no node will do."""
        claims = self.volumes.claims_of(pod, all_must_exist=not is_musters)
        bounds = pod_affinity.bounds(pod, self.neighbours, self._view.nodes.objects)
        busy = {
            other.spec.node_name: port.host_port
            for port in pod.host_ports()
            for other in self.neighbours.with_port(port.host_port, port.protocol)
            for theirs in other.host_ports()
            if (theirs.host_port, theirs.protocol) == (port.host_port, port.protocol)
            and (port.host_ip == theirs.host_ip or ANY_ADDRESS in (port.host_ip, theirs.host_ip))
        }
        return Needs(pod, bounds, claims, [*self.volumes.selectors(claims)], busy)

    def objection(self, needs: Needs, name: str) -> str | None:
        pod, node = needs.pod, self._view.nodes.objects.get(name)
        if node is None:
            return "it is gone"
        if not accepts(pod.spec, node):
            return "the pod's node selector or affinity does not match"
        if taint := untolerated(pod.spec.tolerations, node.spec.taints):
            return f"the pod does not tolerate {taint.key}:{taint.effect}"
        if name in needs.busy_ports:
            return f"host port {needs.busy_ports[name]} is in use"
        if not needs.bounds.admit(node):
            return "a rule of affinity, anti-affinity or spread between pods forbids it"
        return self.volumes.objection(pod, needs.claims, node) if pod.spec.volumes else None

    def objections(self, needs: Needs, nodes: Iterable[str]) -> dict[str, str]:
        return {name: found for name in nodes if (found := self.objection(needs, name))}

    def beyond_labels(self, needs: Needs) -> dict[str, str]:
        """Covers the nodes that labels, and taints by key alone, do not rule out."""
        spec = needs.pod.spec
        if spec.volumes:
            return self.objections(needs, self._view.nodes.objects)
        keys = {each.key for each in spec.tolerations if not each.key.startswith("node.kubernetes")}
        tainted = self._tainted.items() if keys else ()
        suspects = [
            name
            for name, taints in tainted
            if (taint := untolerated(spec.tolerations, taints)) and keys & {"", taint.key}
        ]
        return self.objections(needs, (*suspects, *needs.busy_ports))

    def assume(self, needs: Needs, node: str) -> None:
        self.volumes.assume(needs.pod, needs.claims, self._view.nodes.objects[node])
        self.neighbours.assume(needs.pod, node)

    def unassume(self, pod: Pod) -> None:
        self.volumes.unassume(pod)
        self.neighbours.unassume(pod)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old:
            self._tainted.pop(old.key, None)
        if new and new.spec.taints:
            self._tainted[new.key] = new.spec.taints


def summary(objections: dict[str, str]) -> str:
    reasons = Counter(objections.values()).most_common(4)
    return "; ".join(f"on {counted(count, 'node')}, {reason}" for reason, count in reasons)
