"""Reports a cluster's nodes to the scheduler, with the capacity that foreign pods take."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping

from muster.backends.kubernetes.api.objects import KubeNode, Pod
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.nodes.dra import DynamicGpus
from muster.backends.kubernetes.nodes.pod_requests import Amounts, add, excess, pod_request
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.cluster import POSSIBLE_LABEL, node_name
from muster.model.node import Node
from muster.model.reports import BackendEvent, NodesChanged

Cover = Callable[[Pod], Mapping[str, int] | None]


class Inventory:
    """A pod's request is foreign, except for what the scheduler has charged to an attempt."""

    def __init__(self, view: ClusterView, listener: Listener) -> None:
        self.published: dict[str, Node] = {}  # replaced, never changed: any thread may read it
        self.covers: list[Cover] = []  # each says what is charged for a pod, if it is its own
        self.adopted = False  # until then, Muster's own pods cannot be told from others
        self.complete = False  # `published` has had every node
        self._view = view
        self._listener = listener
        self._by_pod: dict[str, tuple[str, Amounts]] = {}
        self._by_node: dict[str, Amounts] = {}
        self._stale: set[str] = set()
        self._pools_stale = False
        self._flush_due = False
        self.dynamic_gpus = DynamicGpus(view, self._gpus_changed, self._claims_changed)
        view.on_node.append(self._node_changed)
        view.on_pod.append(self._pod_changed)
        view.on_health.append(self.republish)

    def emit(self, event: BackendEvent) -> None:
        """Nodes go first, so that the capacity of a lost task is never seen as free."""
        self.flush()
        self._listener(event)

    def recount(self, pod: Pod) -> None:
        """Call it when what covers a pod has changed."""
        self._pod_changed(pod, self._view.pods.objects.get(pod.key))

    def recount_all(self) -> None:
        for pod in self._view.pods.objects.values():
            self._pod_changed(pod, pod)
        self.republish()

    def republish(self) -> None:
        self._stale |= self._view.nodes.objects.keys()
        self._pools_stale = True
        self._flush_soon()

    def flush(self) -> None:
        self._flush_due = False
        whole = self.complete or (self.adopted and self._view.current)
        if not whole or not (self._stale or self._pools_stale):
            return
        view, stale, self._stale = self._view, self._stale, set()
        latest: dict[str, Node | None] = {}
        for name in stale:
            node, foreign = view.nodes.objects.get(name), self._by_node.get(name, {})
            dynamic = self.dynamic_gpus.offered(name)
            real = (
                convert.real_node(view.spec, node, foreign, view.current, dynamic) if node else None
            )
            latest[node_name(view.spec.name, name)] = real
        if self._pools_stale:
            self._pools_stale = False
            latest |= self._possible_nodes()
        changed = tuple(n for name, n in latest.items() if n and n != self.published.get(name))
        gone = tuple(name for name, n in latest.items() if n is None and name in self.published)
        if changed or gone:
            published = self.published | {node.name: node for node in changed}
            for name in gone:
                del published[name]
            self.published = published
            self._listener(NodesChanged(changed, gone))
        self.complete = True

    def _possible_nodes(self) -> dict[str, Node | None]:
        spec = self._view.spec
        result: dict[str, Node | None] = {
            name: None for name, n in self.published.items() if POSSIBLE_LABEL in n.labels
        }
        if spec.pools:
            # A node that is still booting is one that was asked for, and demand for it stands.
            up = (node for node in self._view.nodes.objects.values() if node.readiness == "True")
            sizes = Counter(pool.name for node in up if (pool := convert.pool_of(spec, node)))
            closed = spec.drained or not self._view.current
            for pool in spec.pools:
                more = convert.possible_nodes(spec, pool, sizes[pool.name], closed)
                result |= {node.name: node for node in more}
        return result

    def _gpus_changed(self, node: str) -> None:
        self._stale.add(node)
        self._flush_soon()

    def _claims_changed(self, key: str) -> None:
        if pod := self._view.pods.objects.get(key):
            self._pod_changed(pod, pod)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        self._stale.update(node.key for node in (old, new) if node)
        before, after = (n and (n.metadata.labels, n.readiness) for n in (old, new))
        self._pools_stale |= before != after
        self._flush_soon()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        entry = None
        if new is not None and (uncovered := self._uncovered(new)):
            entry = new.spec.node_name, uncovered
        before = self._by_pod.get(pod.key)
        if entry == before:
            return
        for change, sign in ((before, -1), (entry, 1)):
            if change:
                add(self._by_node.setdefault(change[0], {}), change[1], sign)
                self._stale.add(change[0])
                if not any(self._by_node[change[0]].values()):
                    del self._by_node[change[0]]
        if entry:
            self._by_pod[pod.key] = entry
        else:
            del self._by_pod[pod.key]
        self._flush_soon()

    def _uncovered(self, pod: Pod) -> Amounts:
        if pod.finished or not pod.spec.node_name or names.PLACEHOLDER in pod.metadata.labels:
            return {}
        request = pod_request(pod.spec, pod.status)
        if claimed := self.dynamic_gpus.held_by(pod.key):
            add(request, {self._view.spec.gpu_resource: claimed})
        for cover in self.covers:
            if (charged := cover(pod)) is not None:
                return excess(request, charged)
        return request

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self.flush)
