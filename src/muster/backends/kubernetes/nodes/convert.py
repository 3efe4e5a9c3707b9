"""Converts Kubernetes' nodes, and those that a pool could add, into the scheduler's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from muster.backends.kubernetes.api.objects import KubeNode
from muster.backends.kubernetes.nodes.pod_requests import PODS, amounts
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.pods.resolve import NEEDS_IMAGE, SPOT
from muster.model.cluster import (
    CHECKPOINTS_LABEL,
    POOL_LABEL,
    POSSIBLE_LABEL,
    ClusterSpec,
    Pool,
    node_name,
)
from muster.model.node import ARCH_LABEL, CLUSTER_LABEL, GPU_MODEL_LABEL, NODE_LABEL, Node, Taint
from muster.model.resources import GPU, GPU_MEMORY, Resources
from muster.model.units import MIB, MILLI

_USUAL_POD_LIMIT = 110
_ALIASES = {
    ARCH_LABEL: ("kubernetes.io/arch",),
    GPU_MODEL_LABEL: (
        "nvidia.com/gpu.product",
        "cloud.google.com/gke-accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
    ),
    "zone": ("topology.kubernetes.io/zone",),
    "os": ("kubernetes.io/os",),
}
# The node's state says these already.
_STATE_TAINTS = frozenset(
    f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")
)
_RECLAIM_TAINTS = frozenset({
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    f"{names.PREFIX}reclaimed",
})  # fmt: skip
_SPOT_RECLAIM_TAINTS = frozenset({"karpenter.sh/disrupted"})  # elsewhere it can wait for its pods
_NEEDS_IMAGE, _SPOT = Taint(key=NEEDS_IMAGE), Taint(key=SPOT)


_ADDED = frozenset({
    *_ALIASES, CHECKPOINTS_LABEL, CLUSTER_LABEL, NODE_LABEL, POOL_LABEL, POSSIBLE_LABEL,
    devices.SHARING_LABEL, devices.DYNAMIC_LABEL,
})  # fmt: skip


def is_added_label(cluster: ClusterSpec, key: str) -> bool:
    """Whether the scheduler may see this label on a node that Kubernetes shows without it."""
    return key in _ADDED or key in cluster.labels


def pool_of(cluster: ClusterSpec, node: KubeNode) -> Pool | None:
    labels = node.metadata.labels.items()
    return next((pool for pool in cluster.pools if pool.labels.items() <= labels), None)


def reclaim_notice(cluster: ClusterSpec, node: KubeNode) -> str | None:
    """The taint that says that a node is about to be taken away."""
    for taint in node.spec.taints:
        spot = taint.key in _SPOT_RECLAIM_TAINTS and (pool := pool_of(cluster, node)) and pool.spot
        if spot or taint.key in _RECLAIM_TAINTS:
            return taint.key
    return None


def real_node(
    cluster: ClusterSpec,
    node: KubeNode,
    foreign: Mapping[str, int],
    reachable: bool,
    dynamic_gpus: tuple[int, str | None] = (0, None),
    other_devices: Mapping[str, int] | None = None,
) -> Node:
    allocatable, pool = amounts(node.status.allocatable), pool_of(cluster, node)
    offer = devices.node_offer(cluster, allocatable) | dict(other_devices or {})
    labels = _labels(cluster, pool, node.metadata.labels)
    if (count := dynamic_gpus[0]) and GPU not in offer:
        offer[GPU], labels[devices.DYNAMIC_LABEL] = count * MILLI, cluster.gpu_driver
        if model := dynamic_gpus[1]:
            labels.setdefault(GPU_MODEL_LABEL, model)
    if GPU in offer and (size := labels.get("nvidia.com/gpu.memory", "")).isdecimal():
        offer[GPU_MEMORY] = int(size) * MIB
    if plugin := devices.sharing_plugin(cluster, allocatable):
        labels[devices.SHARING_LABEL] = plugin
    taints = tuple(
        Taint.model_construct(
            key=t.key, value=t.value, effect="avoid" if t.effect == "PreferNoSchedule" else "forbid"
        )
        for t in node.spec.taints
        if t.key not in _STATE_TAINTS
    )
    leaving = node.metadata.deletion_timestamp or reclaim_notice(cluster, node)
    return Node(
        name=node_name(cluster.name, node.key),
        resources=Resources(offer),
        labels=labels,
        cluster=cluster.name,
        cordoned=bool(node.spec.unschedulable or cluster.drained or leaving),
        ready=reachable and node.readiness == "True",
        taints=taints + _own_taints(pool),
        foreign=Resources(devices.from_kubernetes(cluster, foreign)),
        backend=cluster.name,
    )


def possible_nodes(cluster: ClusterSpec, pool: Pool, existing: int, closed: bool) -> Iterator[Node]:
    """Nodes that are never ready. They keep a job that the pool could run from being refused."""
    resources = Resources({PODS: _USUAL_POD_LIMIT} | dict(pool.resources.items()))
    labels = _labels(cluster, pool, pool.labels) | {POSSIBLE_LABEL: "true"}
    for number in range(existing, pool.max):
        name = node_name(cluster.name, f"{pool.name}+{number + 1}")
        taints = pool.taints + _own_taints(pool)
        yield Node(
            name, resources, labels, cluster.name, closed, False, taints, backend=cluster.name
        )


def _labels(cluster: ClusterSpec, pool: Pool | None, own: Mapping[str, str]) -> dict[str, str]:
    labels = {**cluster.labels, **own, CLUSTER_LABEL: cluster.name}
    for alias, keys in _ALIASES.items():
        if value := next((own[key] for key in keys if key in own), None):
            labels.setdefault(alias, value)
    if pool:
        labels[POOL_LABEL] = pool.name
    if cluster.storage:
        labels[CHECKPOINTS_LABEL] = cluster.storage
    return labels


def _own_taints(pool: Pool | None) -> tuple[Taint, ...]:
    return (_NEEDS_IMAGE, _SPOT) if pool and pool.spot else (_NEEDS_IMAGE,)
