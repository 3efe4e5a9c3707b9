"""Keeps Muster's own jobs off the nodes, or out of the namespace, that would refuse their pods."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field

import msgspec

from muster.backends.kubernetes.external.objects import ExternalPod, Toleration
from muster.backends.kubernetes.filters.filters import Filters, summary
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.nodes.pod_requests import Amounts, add
from muster.backends.kubernetes.pods import manifest, names
from muster.backends.kubernetes.pods.namespace_rules import quota_use
from muster.backends.kubernetes.view import ClusterView
from muster.model.cluster import node_name
from muster.model.errors import Refused, without_places
from muster.model.job.resolved import ResolvedJob
from muster.model.node import CLUSTER_LABEL, NAME_LABEL
from muster.model.reports import JobBarred
from muster.model.state.job import Bar, Job, JobState

_LOOK_EVERY = 1.0
_REST_PER_SECOND_OF_WORK = 10
_REMEMBER_FOR = 300.0  # that kube-scheduler refused a node
_PROMISE_FOR = 3.0  # how long quota is kept for a job that was let through
_TOLERATES_ALL = (Toleration(operator="Exists"),)  # the scheduler minds its taints

_Objections = dict[str, str] | str  # by node, or one for all
_Known = dict[bytes, _Objections]


@dataclass(slots=True)
class _Watched:
    job: Job
    spec: ResolvedJob
    namespace: str
    pods: dict[str, ExternalPod]  # one of each role
    need: Amounts  # of its gang, under a quota
    bar: Bar | None = None
    let_through_at: float = 0.0
    refused: dict[tuple[str, str], tuple[float, str]] = field(default_factory=dict)


class Obstacles:
    def __init__(
        self, view: ClusterView, inventory: Inventory, filters: Filters, namespaces: Namespaces
    ) -> None:
        self._view = view
        self._inventory = inventory
        self._filters = filters
        self._namespaces = namespaces
        self._watched: dict[str, _Watched] = {}
        self._timer: asyncio.TimerHandle | None = None

    def may_concern(self, spec: ResolvedJob, namespace: str) -> bool:
        """Quick, and may be called from any thread."""
        cluster, pods = self._view.spec, (spec.pod, *(role.pod for role in spec.roles.values()))
        return bool(
            any(pod and (pod.patch or pod.volumes) for pod in pods)
            or cluster.patch
            or (cluster.checkpoints and cluster.checkpoints.claim)
            or self._namespaces.has_quota(namespace)
            or any(
                namespace in selector.namespaces or selector.namespace_labels is not None
                for selector, _ in [*self._filters.neighbours.repelling]
            )
        )

    def watch(self, job: Job, namespace: str) -> Bar | None:
        """Its bar as of now. Changes are reported until it is forgotten."""
        watched = self._entry(job, namespace)
        watched.bar = self._bar(watched, {}, {})
        return watched.bar

    def objection(self, job: Job, namespace: str, places: set[tuple[str, str]]) -> str | None:
        """Why these roles cannot start on these nodes after all. The scheduler is told."""
        if not self.may_concern(job.spec, namespace):
            return None
        watched = self._entry(job, namespace)
        bar = self._bar(watched, {}, {}, is_starting=job.state is JobState.STARTING)
        self._report(watched, bar)
        for role, node in places if bar else ():
            assert bar is not None
            if bar.is_total or node in bar.avoid.get(role, {}).get(NAME_LABEL, ()):
                return bar.reason
        return None

    def note_refusal(self, job: Job, namespace: str, role: str, node: str, why: str) -> None:
        """kube-scheduler has refused this node for a reason that Muster does not see."""
        watched = self._entry(job, namespace)
        watched.refused[role, node] = time.monotonic() + _REMEMBER_FOR, why
        self._report(watched, self._bar(watched, {}, {}))

    def forget(self, job: str) -> None:
        self._watched.pop(job, None)

    def forget_all(self) -> None:
        self._watched.clear()

    def _entry(self, job: Job, namespace: str) -> _Watched:
        known, spec = self._watched.get(job.id), job.spec
        if known and known.spec is spec and known.namespace == namespace:
            return known
        watched = self._watched[job.id] = _Watched(job, spec, namespace, {}, {})
        if known:
            watched.bar, watched.refused = known.bar, known.refused
        view, rules = self._view, self._namespaces.rules(namespace)
        for name, role in spec.roles.items():
            shared = manifest.template(view.spec, view.installation, job, name, rules)
            labels = {k: v for k, v in shared.metadata["labels"].items() if k != names.JOB}
            metadata = {"name": name, "namespace": namespace, "labels": labels}
            pod = msgspec.convert({"metadata": metadata, "spec": shared.spec}, ExternalPod)
            pod.spec.tolerations = _TOLERATES_ALL
            watched.pods[name] = pod
            add(watched.need, quota_use({"spec": shared.spec}), role.replicas.min)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)
        return watched

    def _look(self) -> None:
        began, known = time.monotonic(), _Known()
        promised: dict[str, Amounts] = {}
        for watched in self._watched.values() if self._view.current else ():
            job = watched.job
            if job.state is JobState.QUEUED or job.live < job.spec.max_tasks:
                self._report(watched, self._bar(watched, known, promised))
        pause = max((time.monotonic() - began) * _REST_PER_SECOND_OF_WORK, _LOOK_EVERY)
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(pause, self._look) if self._watched else None

    def _report(self, watched: _Watched, bar: Bar | None) -> None:
        if bar != watched.bar:
            watched.bar, watched.let_through_at = bar, time.monotonic()
            self._inventory.emit(JobBarred(watched.job.id, self._view.spec.name, bar))

    def _bar(
        self,
        watched: _Watched,
        known: _Known,
        promised: dict[str, Amounts],
        is_starting: bool = False,
    ) -> Bar | None:
        cluster = self._view.spec.name
        everywhere: dict[str, tuple[str, ...]] = {CLUSTER_LABEL: (cluster,)}
        awaits_gang = is_starting or watched.job.state is JobState.QUEUED
        if awaits_gang and (short := self._short_of_quota(watched, promised)):
            return Bar(dict.fromkeys(watched.pods, everywhere), f"it {short}", True)
        avoid, reasons, is_total = {}, [], False
        for role, pod in watched.pods.items():
            if (key := msgspec.msgpack.encode(pod)) not in known:
                known[key] = self._objections(pod)
            if isinstance(found := known[key], str):
                avoid[role], is_total = everywhere, True
                reasons.append(f"it {found}")
                continue
            found = found | {
                node: why
                for (whose, node), (until, why) in watched.refused.items()
                if whose == role and until > time.monotonic()
            }
            if found:
                avoid[role] = {NAME_LABEL: tuple(node_name(cluster, n) for n in sorted(found))}
                is_total |= found.keys() >= self._view.nodes.objects.keys()
                reasons.append(summary(found))
        return Bar(avoid, "; ".join(dict.fromkeys(reasons)), is_total) if avoid else None

    def _short_of_quota(self, watched: _Watched, promised: dict[str, Amounts]) -> str | None:
        """Jobs that wait for quota are let through in order, as many as it has room for."""
        if not self._namespaces.has_quota(watched.namespace):
            return None
        rules = self._namespaces.rules(watched.namespace)
        if short := rules.shortfall(watched.need, now=True):
            return short
        ahead, waited = promised.setdefault(watched.namespace, {}), watched.bar is not None
        if waited or time.monotonic() < watched.let_through_at + _PROMISE_FOR:
            add(together := dict(ahead), watched.need)
            if waited and rules.shortfall(together, now=True):
                return f"waits behind other jobs for the ResourceQuota of namespace {rules.name}"
            ahead.update(together)
        return None

    def _objections(self, pod: ExternalPod) -> _Objections:
        try:
            needs = self._filters.needs(pod, is_musters=True)
        except Refused as refusal:
            return without_places(refusal)
        rules = needs.bounds.only or needs.bounds.never or needs.busy_ports or pod.spec.volumes
        nodes = self._view.nodes.objects
        found = self._filters.objections(needs, nodes) if rules else {}
        return self._inventory.dynamic.objections(pod, nodes) | found
