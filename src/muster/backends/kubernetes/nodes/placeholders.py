"""Shows an autoscaler the nodes that waiting jobs could use, as pods that cannot be scheduled.

No scheduler ever binds these pods, so they never take a job's capacity. Cluster Autoscaler and
Karpenter go by a pod's `Unschedulable` condition, whoever wrote it.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable

import msgspec

from muster.backends.kubernetes.api.client import STRATEGIC_MERGE
from muster.backends.kubernetes.api.objects import Pod, pods_path
from muster.backends.kubernetes.nodes.dra import DEVICES
from muster.backends.kubernetes.nodes.pod_requests import PODS, quantities
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.pods.parts import UNPRIVILEGED
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView
from muster.model.cluster import ClusterSpec, Demand, Pool
from muster.model.resources import GPU
from muster.model.units import MILLI

_MAX_PLACEHOLDERS = 1000
_NOBODY = "muster-placeholder"  # the name of no scheduler
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "stands for tasks that Muster will start once there is a node for them",
}


class Placeholders:
    def __init__(self, view: ClusterView) -> None:
        self.existing: dict[str, Pod] = {}  # by key
        self._view = view
        self._demand: list[Demand] | None = None  # until it is known, an earlier server's stay
        self._wanted: dict[str, Manifest] = {}
        self._reconciler = Reconciler(self._step)
        view.on_pod.append(self._pod_changed)
        view.on_health.append(self.refresh)

    def set_demand(self, demand: list[Demand]) -> None:
        self._demand = demand
        self.refresh()

    def job_started(self, job: str) -> None:
        """At once, or the autoscaler would find that they no longer fit, and add more nodes."""
        if self._demand and any(job in each.jobs for each in self._demand):
            self.set_demand([each for each in self._demand if job not in each.jobs])

    def refresh(self) -> None:
        spec = self._view.spec
        if self._demand is not None or spec.drained:
            demand = [] if spec.drained else (self._demand or [])[:_MAX_PLACEHOLDERS]
            self._demand = demand
            self._wanted = _pods(spec, self._view.installation, demand)
            for key in self._wanted.keys() | self.existing.keys():
                self._reconciler.wake(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and pod.metadata.labels.get(names.PLACEHOLDER) == self._view.installation:
            if new is None:
                self.existing.pop(pod.key, None)
            else:
                self.existing[pod.key] = new
            self._reconciler.wake(pod.key)

    async def _step(self, key: str) -> None:
        client, pod, wanted = self._view.client, self.existing.get(key), self._wanted.get(key)
        if self._demand is None or not self._view.current:
            return
        if pod is None and wanted is not None:
            await client.create(pods_path(wanted["metadata"]["namespace"]), wanted)
        elif pod is not None and wanted is None:
            await client.delete(pod.path, pod.metadata.uid)
        elif pod is not None and pod.condition("PodScheduled") is None:
            status = {"status": {"conditions": [_UNSCHEDULABLE]}}
            await client.call("PATCH", f"{pod.path}/status", status, content_type=STRATEGIC_MERGE)


def _pods(cluster: ClusterSpec, installation: str, demand: Iterable[Demand]) -> dict[str, Manifest]:
    """Named by their content, so that unchanged demand changes no pod."""
    pools, pods = {pool.name: pool for pool in cluster.pools}, {}
    alike: Counter[str] = Counter()
    for each in demand:
        if pool := pools.get(each.pool):
            spec = _spec(cluster, pool, each) | _apart(installation)
            content = msgspec.json.encode((installation, spec), order="sorted")
            kind = f"muster-wants-{pool.name}-{hashlib.sha256(content).hexdigest()[:8]}"
            alike[kind] += 1
            name, labels = f"{kind}-{alike[kind]}", {names.PLACEHOLDER: installation}
            metadata = {"name": name, "namespace": cluster.namespace, "labels": labels}
            pods[f"{cluster.namespace}/{name}"] = {"metadata": metadata, "spec": spec}
    return pods


def _apart(installation: str) -> Manifest:
    """Each stands for what one node would run, so two on a node would ask for too few."""
    others = {"matchLabels": {names.PLACEHOLDER: installation}}
    terms = [{"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}]
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    return {"affinity": {"podAntiAffinity": rule}}


def _spec(cluster: ClusterSpec, pool: Pool, demand: Demand) -> Manifest:
    """It asks only for what nodes advertise, since an autoscaler can judge nothing else."""
    request = {
        name: amount
        for name, amount in demand.resources.items()
        if amount and name not in (PODS, GPU) and not name.endswith(DEVICES)
    }
    if demand.shares and not devices.uses_hami(cluster):
        request[cluster.gpu_resource + devices.SLICE_SUFFIX] = demand.shares
    elif gpus := max(-(-demand.resources.get(GPU, 0) // MILLI), bool(demand.shares)):
        request[cluster.gpu_resource] = int(gpus)
    amounts = quantities(request)
    tolerated = {cluster.gpu_resource, *(taint.key for taint in pool.taints)}
    container = {
        "name": "placeholder",
        "image": cluster.helper_image,
        "resources": {"requests": amounts, "limits": amounts},
        # It never runs, but a namespace's policy judges it as if it would.
        "securityContext": {
            **UNPRIVILEGED,
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {
        "schedulerName": _NOBODY,
        "nodeSelector": pool.labels,
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(tolerated)],
        "automountServiceAccountToken": False,
        "containers": [container],
    }
