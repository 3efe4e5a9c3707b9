"""The gauges, which are computed at each scrape."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily

from muster.accounting.racks import state_of
from muster.accounting.shares import parent_of
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.state.maintenance import DrainState
from muster.model.usage.ledger import amounts
from muster.model.views.jobs import ClusterStatus
from muster.model.views.usage import RESOURCES, QueueShare
from muster.monitoring.metrics import OTHER, label_of, labelled_queues

_NODE_STATES = ("ready", "cordoned", "draining", "set_aside", "down")
_AMOUNTS = {
    "used": "What its jobs hold",
    "waiting": "What its waiting jobs need to start",
    "guaranteed": "What it is guaranteed",
    "fair_share": "What it would hold if the capacity were shared fairly now",
}


def gauge(name: str, doc: str, *labels: str, value: float | None = None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"muster_{name}", doc, value, labels or None)


def of_queues(
    shares: Sequence[QueueShare], config: QueueConfig, waits: Mapping[str, float]
) -> Iterator[GaugeMetricFamily]:
    """A queue's series include its descendants. `waits` has the longest of its own jobs."""
    named = labelled_queues(config)
    parts: dict[str, list[QueueShare]] = {label: [] for label in (*named, OTHER)}
    for share in shares:
        if share.name in named:
            parts[share.name].append(share)
        elif share.name and "." not in share.name:
            parts[OTHER].append(share)

    def labels(queue: str, *more: str) -> list[str]:
        return [queue, parent_of(queue), *more]

    jobs = gauge("queue_jobs", "Its unfinished jobs.", "queue", "parent", "state")
    for queue, summed in parts.items():
        jobs.add_metric(labels(queue, "running"), sum(share.running for share in summed))
        jobs.add_metric(labels(queue, "waiting"), sum(share.waiting_jobs for share in summed))
    yield jobs

    for field, doc in _AMOUNTS.items():
        family = _resource_gauge(f"queue_{field}", doc, "queue", "parent")
        for queue, summed in parts.items():
            for resource in RESOURCES:
                total = sum(getattr(getattr(share, field), resource) for share in summed)
                family.add_metric(labels(queue, resource), total)
        yield family

    limits = _resource_gauge("queue_max", "The most that it may hold", "queue", "parent")
    for queue, spec in named.items():
        for resource in filter(spec.max.__contains__, RESOURCES):
            limits.add_metric(labels(queue, resource), getattr(amounts(spec.max), resource))
    yield limits

    longest = dict.fromkeys(parts, 0.0)
    for queue, wait in waits.items():
        label = label_of(queue, named)
        while label:
            longest[label], label = max(longest[label], wait), parent_of(label)
    doc = "How long the oldest pending job has waited for capacity."
    family = gauge("queue_longest_wait_seconds", doc, "queue", "parent")
    for queue, wait in longest.items():
        family.add_metric(labels(queue), wait)
    yield family


def of_nodes(
    nodes: Iterable[Node], orders: Mapping[str, DrainState]
) -> Iterator[GaugeMetricFamily]:
    states: dict[str, Counter[str]] = defaultdict(Counter)
    offered: dict[str, Counter[str]] = defaultdict(Counter)
    drains = {name: order.state for name, order in orders.items()}
    for node in nodes:
        states[node.cluster][state_of(node, drains)] += 1
        if node.ready:
            offered[node.cluster].update(node.resources)
    counts = gauge("nodes", "Nodes.", "cluster", "state")
    capacity = _resource_gauge("capacity", "What the nodes offer that are not down", "cluster")
    for cluster, counted in states.items():
        for state in _NODE_STATES:
            counts.add_metric([cluster, state], counted[state])
        for resource in RESOURCES:
            capacity.add_metric([cluster, resource], getattr(amounts(offered[cluster]), resource))
    yield from (counts, capacity)


def of_clusters(clusters: Iterable[ClusterStatus]) -> Iterator[GaugeMetricFamily]:
    reachable = gauge("cluster_reachable", "Whether its API server answers.", "cluster")
    tasks = gauge("cluster_tasks", "The pods that Muster has made there, and tracks.", "cluster")
    for cluster in clusters:
        reachable.add_metric([cluster.name], cluster.state in ("ready", "drained"))
        tasks.add_metric([cluster.name], cluster.tasks)
    yield from (reachable, tasks)


def _resource_gauge(name: str, doc: str, *labels: str) -> GaugeMetricFamily:
    return gauge(name, f"{doc}, in cores, bytes or GPUs.", *labels, "resource")
