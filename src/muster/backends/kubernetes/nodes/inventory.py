"""Reports a cluster's nodes to the scheduler, with the capacity that foreign pods take."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping

from muster.backends.kubernetes.api.objects import KubeNode, Pod
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.nodes.dra import DynamicDevices
from muster.backends.kubernetes.nodes.pod_requests import Amounts, add, excess, pod_request
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.cluster import POSSIBLE_LABEL, node_name
from muster.model.node import Node
from muster.model.queue.external_pods import queue_of_namespace
from muster.model.queue.spec import QueueConfig
from muster.model.reports import BackendEvent, ForeignUse, NodesChanged
from muster.model.resources import Resources

Charge = tuple[str, Mapping[str, int]]  # a job, and what it is charged for one of its pods
Cover = Callable[[Pod], Charge | None]


class Inventory:
    """A pod's request is foreign, except for what the scheduler has charged to an attempt."""

    def __init__(self, view: ClusterView, listener: Listener) -> None:
        self.published: dict[str, Node] = {}  # replaced, never changed: any thread may read it
        self.covers: list[Cover] = []  # each says what is charged for a pod, if it is its own
        self.adopted = False  # until then, Muster's own pods cannot be told from others
        self.complete = False  # `published` has had every node
        self.queues = QueueConfig()
        self._view = view
        self._listener = listener
        self._by_pod: dict[str, tuple[str, Amounts, str]] = {}  # with its node and namespace
        self._by_node: dict[str, Amounts] = {}
        self._by_namespace: dict[str, Amounts] = {}  # without Muster's own pods
        self._queue_of: dict[str, str | None] = {}  # by namespace
        self._foreign_use: dict[str, Resources] | None = {}  # as last reported, if it is known
        self._stale: set[str] = set()
        self._pools_stale = False
        self._flush_due = False
        self.dynamic = DynamicDevices(view, self._devices_changed, self._claims_changed)
        view.on_node.append(self._node_changed)
        view.on_pod.append(self._pod_changed)
        view.on_health.append(self.republish)

    def emit(self, event: BackendEvent) -> None:
        """Nodes go first, so that the capacity of a lost task is never seen as free."""
        self.flush()
        self._listener(event)

    def job_of(self, pod: Pod) -> str | None:
        return next((charge[0] for cover in self.covers if (charge := cover(pod))), None)

    def set_queues(self, config: QueueConfig) -> None:
        self.queues, self._queue_of = config, {}
        self._report_foreign_use()

    def recount(self, pod: Pod) -> None:
        """Call it when what covers a pod has changed."""
        self._pod_changed(pod, self._view.pods.objects.get(pod.key))

    def recount_all(self) -> None:
        for pod in self._view.pods.objects.values():
            self._pod_changed(pod, pod)
        self._foreign_use = None
        self.republish()

    def republish(self) -> None:
        self._stale |= self._view.nodes.objects.keys()
        self._pools_stale = True
        self._flush_soon()

    def flush(self) -> None:
        self._flush_due = False
        is_pattern = self._view.spec.on_demand is not None
        whole = self.complete or (self.adopted and (self._view.current or is_pattern))
        if not whole or not (self._stale or self._pools_stale):
            return
        view, stale, self._stale = self._view, self._stale, set()
        latest: dict[str, Node | None] = {}
        for name in stale:
            node, foreign = view.nodes.objects.get(name), self._by_node.get(name, {})
            dynamic = self.dynamic.gpus_on(name), self.dynamic.others_on(name)
            real = (
                convert.real_node(view.spec, node, foreign, view.current, *dynamic)
                if node
                else None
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
        self._report_foreign_use()

    def _report_foreign_use(self) -> None:
        totals: dict[str, Amounts] = {}
        for namespace, amounts in self._by_namespace.items():
            if namespace not in self._queue_of:
                self._queue_of[namespace] = queue_of_namespace(self.queues, namespace)
            if queue := self._queue_of[namespace]:
                add(totals.setdefault(queue, {}), amounts)
        spec = self._view.spec
        use = {queue: Resources(devices.from_kubernetes(spec, n)) for queue, n in totals.items()}
        if self.complete and use != self._foreign_use:
            self._foreign_use = use
            self._listener(ForeignUse(spec.name, use))

    def _possible_nodes(self) -> dict[str, Node | None]:
        spec = self._view.spec
        result: dict[str, Node | None] = {
            name: None for name, n in self.published.items() if POSSIBLE_LABEL in n.labels
        }
        if spec.pools:
            # A node that is still booting is one that was asked for, and demand for it stands.
            up = (node for node in self._view.nodes.objects.values() if node.readiness == "True")
            sizes = Counter(pool.name for node in up if (pool := convert.pool_of(spec, node)))
            closed = spec.drained or not (self._view.current or spec.on_demand)
            for pool in spec.pools:
                more = convert.possible_nodes(spec, pool, sizes[pool.name], closed)
                result |= {node.name: node for node in more}
        return result

    def _devices_changed(self, node: str) -> None:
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
            is_own = new.metadata.labels.get(names.INSTALLATION) == self._view.installation
            entry = new.spec.node_name, uncovered, "" if is_own else new.metadata.namespace
        before = self._by_pod.get(pod.key)
        if entry == before:
            return
        for change, sign in ((before, -1), (entry, 1)):
            if change:
                _count(self._by_node, change[0], change[1], sign)
                self._stale.add(change[0])
                if change[2]:
                    _count(self._by_namespace, change[2], change[1], sign)
        if entry:
            self._by_pod[pod.key] = entry
        else:
            del self._by_pod[pod.key]
        self._flush_soon()

    def _uncovered(self, pod: Pod) -> Amounts:
        if pod.finished or not pod.spec.node_name or names.PLACEHOLDER in pod.metadata.labels:
            return {}
        request = pod_request(pod.spec, pod.status)
        if claimed := self.dynamic.held_by(pod.key):
            add(request, claimed)
        for cover in self.covers:
            if charge := cover(pod):
                return excess(request, charge[1])
        return request

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self.flush)


def _count(totals: dict[str, Amounts], key: str, amounts: Amounts, sign: int) -> None:
    add(totals.setdefault(key, {}), amounts, sign)
    if not any(totals[key].values()):
        del totals[key]
