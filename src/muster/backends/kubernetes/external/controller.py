"""Keeps the groups of one cluster, and wakes each when something about it changes."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic

from muster.backends.kubernetes.api.client import MERGE
from muster.backends.kubernetes.api.errors import ObjectNotFound
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.objects import KubeNode, Pod
from muster.backends.kubernetes.budgets import Budgets
from muster.backends.kubernetes.external import conventions
from muster.backends.kubernetes.external.conventions import COSCHEDULING, SLOT, VOLCANO, GroupKey
from muster.backends.kubernetes.external.group import Group, Slot
from muster.backends.kubernetes.external.objects import (
    GATE,
    ExternalPod,
    PodGroup,
    PodGroupStatus,
    decode_gated_pod,
    decode_pod,
)
from muster.backends.kubernetes.external.reconcile import GroupReconciler
from muster.backends.kubernetes.filters.filters import Filters
from muster.backends.kubernetes.nodes.inventory import Charge, Inventory
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView
from muster.model.cluster import node_name
from muster.model.reports import AttemptMoved
from muster.model.state.external import ExternalAnswer, cluster_of
from muster.model.state.job import Attempt, Job

_PODS = "/api/v1/pods"


class ExternalPodController:
    """Lives on the cluster's event loop."""

    def __init__(
        self, view: ClusterView, inventory: Inventory, filters: Filters, budgets: Budgets
    ) -> None:
        self._filters = filters
        self._view = view
        self._inventory = inventory
        self._groups: dict[GroupKey, Group] = {}
        self._by_pod: dict[str, Group] = {}  # by uid
        self._by_job: dict[str, Group] = {}
        self._jobs: dict[str, Job] = {}
        self._by_driver: dict[str, set[GroupKey]] = defaultdict(set)  # by the driver's uid
        self._reconciler = Reconciler(self._step)
        self._loop = asyncio.get_running_loop()
        self._steps = GroupReconciler(
            view, inventory, filters, budgets, self._on_answer, self._reconciler.wake
        )
        selector = {
            "fieldSelector": f"spec.schedulerName={view.spec.scheduler_name}",
            "labelSelector": f"!{names.INSTALLATION}",
        }
        self._informers = [
            view.watch(_PODS, ExternalPod, self._pod_changed, query=selector, decode=decode_pod)
        ]
        self._pod_groups: dict[str, Informer[PodGroup]] = {}
        for kind in (VOLCANO, COSCHEDULING):
            path, changed = f"/apis/{kind}/podgroups", partial(self._group_changed, kind)
            self._pod_groups[kind] = view.watch(path, PodGroup, changed, optional=True)
        view.on_pod.append(self._driver_changed)
        view.on_node.append(self._node_changed)
        view.on_health.append(self.wake_all)
        inventory.covers.append(self._cover)
        self.configure()

    @property
    def has_jobs(self) -> bool:
        return bool(self._by_job)

    def configure(self) -> None:
        view = self._view
        if "Pod" in view.spec.admits and len(self._informers) == 1:
            others = {"fieldSelector": f"spec.schedulerName!={view.spec.scheduler_name}"}
            for labels in conventions.QUEUE_SELECTORS:
                options = {"query": others | {"labelSelector": labels}, "decode": decode_gated_pod}
                self._informers.append(
                    view.watch(_PODS, ExternalPod, self._gated_changed, **options)
                )

    def adopt(self, jobs: Iterable[tuple[Job, list[Attempt]]]) -> None:
        """Take these jobs and their live attempts as all there are."""
        self._by_job, self._jobs = {}, {}
        for pod in (pod for group in self._groups.values() for pod in group.pods.values()):
            self._filters.unassume(pod)
        self._groups = {key: Group(key, group.pods) for key, group in self._groups.items()}
        self._by_pod = {uid: group for group in self._groups.values() for uid in group.pods}
        for job, attempts in jobs:
            if job.external and cluster_of(job.external.origin) == self._view.spec.name:
                self.assign(job, attempts)
                self._by_job[job.id].roles.recall(job.spec)
        self.wake_all()

    def assign(self, job: Job, attempts: Iterable[Attempt]) -> None:
        assert job.external is not None
        _, *key = job.external.origin.split(" ", 3)
        group = self._group(GroupKey(*key))
        self._join(group, job)
        for attempt in attempts:
            if attempt.name not in group.slots and attempt.name not in group.spent:
                is_core = attempt.placed_at == job.run_placed_at
                request = job.spec.roles[attempt.role].request
                charged = devices.to_kubernetes(self._view.spec, request)
                group.slots[attempt.name] = Slot(attempt, is_core, charged)
        for pod in group.pods.values():
            self._attach_if_bound(group, pod)
        self._reconciler.wake(group.key)

    def stop(self, attempt: Attempt) -> None:
        if (group := self._by_job.get(attempt.job)) and (slot := group.slots.get(attempt.name)):
            slot.stop_at = slot.stop_at or monotonic()
            self._reconciler.wake(group.key)

    def release(self, attempt: Attempt) -> None:
        if group := self._by_job.get(attempt.job):
            group.spent.discard(attempt.name)

    def finish_job(self, job_id: str) -> None:
        """Pods that still wait become a new job, unless this one was cancelled."""
        if job_id not in self._jobs:
            return
        group, job = self._by_job.pop(job_id), self._jobs.pop(job_id)
        if job.external and job.external.dismissed:
            group.dismissed.update(pod.metadata.uid for pod in group.unassigned())
        if group.job is job:
            group.job = group.desired = group.hold_until = None
            group.spent.clear()
        self._reconciler.wake(group.key)

    def wake_all(self) -> None:
        for key in self._groups:
            self._reconciler.wake(key)

    async def _step(self, key: GroupKey) -> float | None:
        group = self._groups.get(key)
        if group is None or not (self._view.current and self._inventory.complete):
            return 1.0 if group and self._view.current else None
        if not all(informer.watching for informer in self._informers):
            return 1.0
        informer = self._pod_groups.get(key.kind)
        stated = informer.objects.get(f"{key.namespace}/{key.name}") if informer else None
        wait = await self._steps.reconcile(group, " ".join((self._view.spec.name, *key)), stated)
        if stated and self._view.spec.pod_groups:
            status = _status_of(key, stated, group.pods.values())
            if status != stated.status and (group.pods or stated.status.phase in ("", "Pending")):
                await self._write_status(key, status)
        idle = not (group.pods or group.slots or group.job or group.unanswered)
        if idle and self._groups.get(key) is group:
            del self._groups[key]
        return wait

    async def _write_status(self, key: GroupKey, status: PodGroupStatus) -> None:
        client = self._view.client
        path = f"/apis/{key.kind}/namespaces/{key.namespace}/podgroups/{key.name}"
        for target in (f"{path}/status", path):  # not every definition has the subresource
            with suppress(ObjectNotFound):
                await client.call("PATCH", target, {"status": status}, content_type=MERGE)
                return

    def _on_answer(self, group: Group, answer: ExternalAnswer) -> None:
        with suppress(RuntimeError):  # the cluster has been removed meanwhile
            self._loop.call_soon_threadsafe(self._apply_answer, group, answer)

    def _apply_answer(self, group: Group, answer: ExternalAnswer) -> None:
        if self._groups.get(group.key) is not group:  # it was asked before the last adoption
            return
        group.unanswered -= 1
        if answer.job is not None:
            self._join(group, answer.job)
        if answer.refused and group.guessed and group.max_guessed > 0:
            group.max_guessed -= 1  # the driver alone may fit
        elif answer.reason:
            group.answer = answer
        elif group.answer and group.answer.refused:
            group.answer = None
        if answer.reason or not group.pods:
            self._reconciler.wake(group.key)

    def _join(self, group: Group, job: Job) -> None:
        group.job, self._by_job[job.id], self._jobs[job.id] = job, group, job

    def _group(self, key: GroupKey) -> Group:
        return self._groups.get(key) or self._groups.setdefault(key, Group(key))

    def _gated_changed(self, old: ExternalPod | None, new: ExternalPod | None) -> None:
        pod = new or old
        assert pod is not None
        is_gated = {"name": GATE} in pod.spec.scheduling_gates and "Pod" in self._view.spec.admits
        if is_gated or pod.mark(SLOT) or pod.metadata.uid in self._by_pod:
            self._pod_changed(old, new)

    def _pod_changed(self, old: ExternalPod | None, new: ExternalPod | None) -> None:
        pod = new or old
        assert pod is not None
        uid = pod.metadata.uid
        # A pod stays in the group that it came with, whatever is done to its labels.
        group = self._by_pod.get(uid) or self._group(conventions.group_of(pod))
        driver = group.driver_of(pod)
        if new is None:
            self._by_pod.pop(uid, None)
            group.forget(uid)
            self._steps.turns.forget(uid)
            if driver and not any(map(group.driver_of, group.pods.values())):
                self._by_driver.pop(driver.uid, None)
        else:
            self._by_pod[uid], group.pods[uid] = group, new
            if driver:
                self._by_driver[driver.uid].add(group.key)
            for slot in group.slots.values():
                if slot.pod and slot.pod.metadata.uid == uid:
                    slot.pod = new
            self._attach_if_bound(group, new)
        self._reconciler.wake(group.key)

    def _attach_if_bound(self, group: Group, pod: ExternalPod) -> None:
        """After a restart, a pod's annotation says which slot it has."""
        slot = group.slots.get(pod.metadata.annotations.get(SLOT, ""))
        if slot and pod.is_gated and pod.spec.node_name not in ("", slot.node):
            slot.moved_to = pod.spec.node_name
            node = node_name(self._view.spec.name, slot.node)
            self._inventory.emit(AttemptMoved(*slot.attempt.identity, node))
        if slot and slot.pod is None and (pod.is_gated or slot.node == pod.spec.node_name):
            slot.pod, slot.bound = pod, True
            self._inventory.recount(pod)

    def _group_changed(self, kind: str, old: PodGroup | None, new: PodGroup | None) -> None:
        if stated := new or old:
            key = GroupKey(stated.metadata.namespace, kind, stated.metadata.name)
            self._reconciler.wake(self._group(key).key)

    def _driver_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (new is None or new.finished):
            for key in self._by_driver.get(old.metadata.uid, ()):
                self._reconciler.wake(key)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old and not (new and new.readiness == old.readiness and new.spec == old.spec):
            for group in self._by_job.values():
                if any(slot.node == old.key for slot in group.slots.values()):
                    self._reconciler.wake(group.key)

    def _cover(self, pod: Pod) -> Charge | None:
        group = self._by_pod.get(pod.metadata.uid)
        slot = group.slots.get(pod.metadata.annotations.get(SLOT, "")) if group else None
        is_its_own = slot and slot.pod and slot.pod.metadata.uid == pod.metadata.uid
        return (slot.attempt.job, slot.charged) if slot and is_its_own else None


def _status_of(key: GroupKey, group: PodGroup, pods: Collection[ExternalPod]) -> PodGroupStatus:
    """Kubeflow's operator creates no pod until Volcano's group is `Inqueue`, so it is at once."""
    phases = Counter(pod.status.phase for pod in pods)
    placed = sum(bool(pod.spec.node_name) for pod in pods)
    over = bool(pods) and all(pod.finished for pod in pods)
    whole = max(group.spec.min_member, 1)
    if key.kind == VOLCANO:
        phase = "Completed" if over else "Running" if placed >= whole else "Inqueue"
    elif over:
        phase = "Failed" if phases["Failed"] else "Finished"
    else:
        phase = "Running" if placed >= whole else "Scheduling" if len(pods) >= whole else "Pending"
    return PodGroupStatus(phase, phases["Running"], phases["Succeeded"], phases["Failed"])
