"""Keeps the objects that Muster admits, and matches their pods with their allocations."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from muster.backends.kubernetes.admission.adapters import ADAPTERS, Adapter, Label
from muster.backends.kubernetes.admission.reconcile import WorkloadReconciler
from muster.backends.kubernetes.admission.workload import Allocation, Workload
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.objects import Pod, Unstructured
from muster.backends.kubernetes.external.conventions import QUEUE_SELECTORS
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Charge, Inventory
from muster.backends.kubernetes.pods import devices
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView
from muster.model.cluster import node_name, split_node_name
from muster.model.reports import AttemptMoved
from muster.model.state.external import ExternalAnswer, cluster_of
from muster.model.state.job import Attempt, Job

_Owner = tuple[str, Label]  # with its namespace


class AdmissionController:
    """Lives on the cluster's event loop."""

    def __init__(self, view: ClusterView, inventory: Inventory, namespaces: Namespaces) -> None:
        self._view = view
        self._inventory = inventory
        self._loop = asyncio.get_running_loop()
        self._informers: dict[str, list[Informer[Unstructured]]] = {}  # by kind
        self._workloads: dict[str, Workload] = {}  # by origin
        self._by_job: dict[str, Workload] = {}
        self._by_owner: dict[_Owner, Workload] = {}
        self._owner_keys: set[str] = set()
        self._pods: dict[_Owner, dict[str, Pod]] = {}  # the unfinished ones, by key
        self._allocations: dict[str, Allocation] = {}  # by the uid of the pod that has it
        self._reconciler = Reconciler(self._step)
        self._steps = WorkloadReconciler(view, inventory, namespaces, self._on_answer)
        view.on_pod.insert(0, self._pod_changed)  # before the inventory asks whose it is
        view.on_health.append(self._wake_all)
        inventory.covers.append(self._cover)
        self.configure()

    @property
    def has_jobs(self) -> bool:
        return bool(self._by_job)

    def configure(self) -> None:
        for kind in (ADAPTERS.keys() & self._view.spec.admits) - self._informers.keys():
            adapter = ADAPTERS[kind]
            watch = partial(self._view.watch, adapter.kind.path(), Unstructured, optional=True)
            self._steps.prepare_for(kind)
            self._informers[kind] = [
                watch(partial(self._object_changed, adapter), query={"labelSelector": labels})
                for labels in QUEUE_SELECTORS
            ]
            for informer in self._informers[kind]:
                informer.on_state = partial(self._informer_changed, informer.on_state)
        self._wake_all()

    def _informer_changed(self, tell_view: Callable[[], None]) -> None:
        tell_view()
        self._wake_all()

    def adopt(self, jobs: Iterable[tuple[Job, list[Attempt]]]) -> None:
        """Take these jobs and their live attempts as all there are."""
        self._by_job, self._by_owner, self._allocations = {}, {}, {}
        known = self._workloads.items()
        self._workloads = {key: Workload(key, each.adapter, each.object) for key, each in known}
        for job, attempts in jobs:
            if job.external and cluster_of(job.external.origin) == self._view.spec.name:
                self.assign(job, attempts)
                self._by_job[job.id].roles.recall(job.spec)
        self._wake_all()

    def assign(self, job: Job, attempts: Iterable[Attempt]) -> None:
        assert job.external is not None
        origin = job.external.origin
        workload = self._workload(origin, ADAPTERS[origin.split()[2]])
        workload.job, self._by_job[job.id] = job, workload
        for attempt in attempts:
            if attempt.name not in workload.allocations and attempt.name not in workload.spent:
                request = job.spec.roles[attempt.role].request
                charged = devices.to_kubernetes(self._view.spec, request)
                node, started = split_node_name(attempt.node)[1], attempt.started_at is not None
                workload.allocations[attempt.name] = Allocation(attempt, charged, node, started)
                workload.progress_at = time.monotonic()
        self._reconciler.wake(origin)

    def stop(self, attempt: Attempt) -> None:
        if (workload := self._by_job.get(attempt.job)) and attempt.name in workload.allocations:
            workload.is_stopping = True
            self._reconciler.wake(workload.origin)

    def finish_job(self, job_id: str) -> None:
        if (workload := self._by_job.pop(job_id, None)) and (job := workload.job):
            if job.id == job_id:
                workload.is_cancelled = bool(job.external and job.external.dismissed)
                workload.job = workload.sent = None
                workload.spent.clear()
            self._reconciler.wake(workload.origin)

    def _wake_all(self) -> None:
        for origin in self._workloads:
            self._reconciler.wake(origin)

    def _workload(self, origin: str, adapter: Adapter) -> Workload:
        known = self._workloads.get(origin)
        return known or self._workloads.setdefault(origin, Workload(origin, adapter))

    async def _step(self, origin: str) -> float | None:
        workload = self._workloads.get(origin)
        if workload is None or not self._view.current:
            return None
        informers = self._informers.get(workload.adapter.kind.name, ())
        is_known = all(each.watching or each.is_absent for each in informers)
        if not (self._inventory.complete and is_known):
            return None if self._inventory.complete else 1.0
        if workload.adapter.kind.name not in self._view.spec.admits and not workload.allocations:
            workload.object = None
        self._steps.plan(workload)
        pods = self._match(workload)
        before = [*workload.allocations.values()]
        wait = await self._steps.reconcile(workload, pods)
        for each in before:
            if each.attempt.name not in workload.allocations:
                self._vacate(each)
        is_idle = not (workload.object or workload.job or workload.unanswered)
        if is_idle and self._workloads.get(origin) is workload:
            del self._workloads[origin]
            for owner in self._owners(workload):
                if self._by_owner.get(owner) is workload:
                    del self._by_owner[owner]
        return wait

    def _owners(self, workload: Workload) -> set[_Owner]:
        return {(workload.origin.split()[1], each.owner) for each in workload.pod_sets.values()}

    def _match(self, workload: Workload) -> list[Pod]:
        """Give the pods that have a node an allocation each. Returns all its unfinished pods."""
        owners = self._owners(workload) if workload.object else set[_Owner]()
        for owner in owners:
            self._by_owner[owner] = workload
            if (key := owner[1][0]) not in self._owner_keys:
                self._owner_keys.add(key)
                for pod in self._view.pods.objects.values():
                    self._index(pod, pod)
        pods = [pod for each in self._owners(workload) for pod in self._pods.get(each, {}).values()]
        for pod in pods:
            self._allocate(workload, pod)
        return pods

    def _allocate(self, workload: Workload, pod: Pod) -> None:
        node, labels = pod.spec.node_name, pod.metadata.labels.items()
        if not node or pod.metadata.uid in self._allocations:
            return
        sets = workload.pod_sets.items()
        roles = {name for name, s in sets if s.owner in labels and (s.role or s.owner) in labels}
        free = [a for a in workload.allocations.values() if not a.pod and a.attempt.role in roles]
        if chosen := min(free, key=lambda each: each.node != node, default=None):
            chosen.pod, self._allocations[pod.metadata.uid] = pod, chosen
            if not chosen.has_started:
                workload.progress_at = time.monotonic()
            if chosen.node != node:
                chosen.node, moved = node, node_name(self._view.spec.name, node)
                self._inventory.emit(AttemptMoved(*chosen.attempt.identity, moved))
            self._inventory.recount(pod)

    def _vacate(self, allocation: Allocation) -> None:
        if pod := allocation.pod:
            allocation.pod = None
            self._allocations.pop(pod.metadata.uid, None)
            self._inventory.recount(pod)

    def _index(self, pod: Pod, new: Pod | None) -> list[_Owner]:
        meta = pod.metadata
        keys = self._owner_keys & meta.labels.keys()
        owners = [(meta.namespace, (key, meta.labels[key])) for key in keys]
        for owner in owners:
            pods = self._pods.setdefault(owner, {})
            pods[pod.key] = pod
            if new is None or new.finished:
                del pods[pod.key]
            if not pods:
                del self._pods[owner]
        return owners

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not self._owner_keys or (pod := new or old) is None:
            return
        for workload in filter(None, map(self._by_owner.get, self._index(pod, new))):
            if new is not None:
                self._allocate(workload, new)
            if allocation := self._allocations.get(pod.metadata.uid):
                allocation.pod = pod
                self._steps.notice_start(workload, allocation)
                if new is None or new.finished:
                    self._vacate(allocation)
            self._reconciler.wake(workload.origin)

    def _object_changed(
        self, adapter: Adapter, old: Unstructured | None, new: Unstructured | None
    ) -> None:
        changed = new or old
        assert changed is not None
        meta, kind = changed.metadata, adapter.kind.name
        if any(owner.controller and owner.kind in ADAPTERS for owner in meta.owner_references):
            return  # it is admitted with its owner
        origin = " ".join((self._view.spec.name, meta.namespace, kind, meta.uid))
        others = (each.objects.get(changed.key) for each in self._informers[kind])
        latest = new or next((o for o in others if o and o.metadata.uid == meta.uid), None)
        self._workload(origin, adapter).object = latest
        self._reconciler.wake(origin)

    def _on_answer(self, workload: Workload, answer: ExternalAnswer) -> None:
        with suppress(RuntimeError):  # the cluster has been removed meanwhile
            self._loop.call_soon_threadsafe(self._apply_answer, workload, answer)

    def _apply_answer(self, workload: Workload, answer: ExternalAnswer) -> None:
        if self._workloads.get(workload.origin) is workload:
            workload.unanswered -= 1
            workload.answer = answer
            if answer.job is not None and not answer.job.state.finished:
                workload.job, self._by_job[answer.job.id] = answer.job, workload
            if answer.reason or workload.object is None:
                self._reconciler.wake(workload.origin)

    def _cover(self, pod: Pod) -> Charge | None:
        allocation = self._allocations.get(pod.metadata.uid)
        return (allocation.attempt.job, allocation.charged) if allocation else None
