"""Keeps the groups of one cluster, and wakes each when something about it changes."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic

from muster.backends.kubernetes.api.objects import KubeNode, Pod
from muster.backends.kubernetes.external import conventions, writes
from muster.backends.kubernetes.external.conventions import COSCHEDULING, SEAT, VOLCANO, GroupKey
from muster.backends.kubernetes.external.group import Group, Slot
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup
from muster.backends.kubernetes.external.reconcile import GroupReconciler
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView
from muster.model.state.external import ExternalAnswer, cluster_of
from muster.model.state.job import Attempt, Job


class ExternalPodController:
    """Lives on the cluster's event loop."""

    def __init__(self, view: ClusterView, inventory: Inventory) -> None:
        self._view = view
        self._inventory = inventory
        self._groups: dict[GroupKey, Group] = {}
        self._by_pod: dict[str, Group] = {}  # by uid
        self._by_job: dict[str, Group] = {}
        self._jobs: dict[str, Job] = {}
        self._by_driver: dict[str, set[GroupKey]] = defaultdict(set)  # by the driver's uid
        self._reconciler = Reconciler(self._step)
        self._loop = asyncio.get_running_loop()
        self._steps = GroupReconciler(view, inventory, self._hear, self._reconciler.wake)
        selector = {
            "fieldSelector": f"spec.schedulerName={view.spec.scheduler_name}",
            "labelSelector": f"!{names.INSTALLATION}",
        }
        self._pods = view.mirror("/api/v1/pods", ExternalPod, self._pod_changed, query=selector)
        self._stated = {
            kind: view.mirror(
                f"/apis/{kind}/podgroups",
                PodGroup,
                partial(self._group_changed, kind),
                optional=True,
            )
            for kind in (VOLCANO, COSCHEDULING)
        }
        view.on_pod.append(self._driver_changed)
        view.on_node.append(self._node_changed)
        view.on_health.append(self.wake_all)
        inventory.covers.append(self._cover)

    def adopt(self, jobs: Iterable[tuple[Job, list[Attempt]]]) -> None:
        """Take these jobs and their live attempts as all there are."""
        self._by_job, self._jobs = {}, {}
        self._groups = {key: Group(key, group.pods) for key, group in self._groups.items()}
        self._by_pod = {uid: group for group in self._groups.values() for uid in group.pods}
        for job, attempts in jobs:
            if job.external and cluster_of(job.external.origin) == self._view.spec.name:
                self.seat(job, attempts)
                self._by_job[job.id].roles.recall(job.spec)
        self.wake_all()

    def seat(self, job: Job, attempts: Iterable[Attempt]) -> None:
        assert job.external is not None
        _, *key = job.external.origin.split(" ", 3)
        group = self._group(GroupKey(*key))
        self._join(group, job)
        for attempt in attempts:
            if attempt.name not in group.seats and attempt.name not in group.spent:
                charged = devices.to_kubernetes(
                    self._view.spec, job.spec.roles[attempt.role].request
                )
                group.seats[attempt.name] = Slot(attempt, attempt.number == 1, charged)
        for pod in group.pods.values():
            self._seat_if_bound(group, pod)
        self._reconciler.wake(group.key)

    def stop(self, attempt: Attempt) -> None:
        if (group := self._by_job.get(attempt.job)) and (seat := group.seats.get(attempt.name)):
            seat.stop_at = seat.stop_at or monotonic()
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
            group.dismissed.update(pod.metadata.uid for pod in group.unseated())
        if group.job is job:
            group.job = group.wish = group.hold_until = None
            group.spent.clear()
        self._reconciler.wake(group.key)

    def wake_all(self) -> None:
        for key in self._groups:
            self._reconciler.wake(key)

    async def _step(self, key: GroupKey) -> float | None:
        group = self._groups.get(key)
        if group is None or not (self._view.current and self._inventory.complete):
            return 1.0 if group and self._view.current else None
        if not self._pods.watching:
            return 1.0
        mirror = self._stated.get(key.kind)
        stated = mirror.objects.get(f"{key.namespace}/{key.name}") if mirror else None
        wait = await self._steps.take(group, " ".join((self._view.spec.name, *key)), stated)
        if stated and self._view.spec.pod_groups:
            status = writes.status_of(key, stated, group.pods.values())
            if status != stated.status and (group.pods or stated.status.phase in ("", "Pending")):
                await writes.write_status(self._view.client, key, status)
        idle = not (group.pods or group.seats or group.job or group.unanswered)
        if idle and self._groups.get(key) is group:
            del self._groups[key]
        return wait

    def _hear(self, group: Group, answer: ExternalAnswer) -> None:
        with suppress(RuntimeError):  # the cluster has been removed meanwhile
            self._loop.call_soon_threadsafe(self._take_answer, group, answer)

    def _take_answer(self, group: Group, answer: ExternalAnswer) -> None:
        if self._groups.get(group.key) is not group:  # it was asked before the last adoption
            return
        group.unanswered -= 1
        if answer.job is not None:
            self._join(group, answer.job)
        if answer.refused and group.guessed and group.most_guessed > 0:
            group.most_guessed -= 1  # the driver alone may fit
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
            for seat in group.seats.values():
                if seat.pod and seat.pod.metadata.uid == uid:
                    seat.pod = new
            self._seat_if_bound(group, new)
        self._reconciler.wake(group.key)

    def _seat_if_bound(self, group: Group, pod: ExternalPod) -> None:
        """After a restart, a pod's annotation says whose seat it has."""
        seat = group.seats.get(pod.metadata.annotations.get(SEAT, ""))
        if seat and seat.pod is None and seat.node == pod.spec.node_name:
            seat.pod, seat.bound = pod, True
            self._inventory.recount(pod)

    def _group_changed(self, kind: str, old: PodGroup | None, new: PodGroup | None) -> None:
        stated = new or old
        assert stated is not None
        key = GroupKey(stated.metadata.namespace, kind, stated.metadata.name)
        self._reconciler.wake(self._group(key).key)

    def _driver_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (new is None or new.finished):
            for key in self._by_driver.get(old.metadata.uid, ()):
                self._reconciler.wake(key)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old and not (new and new.readiness == old.readiness and new.spec == old.spec):
            for group in self._by_job.values():
                if any(seat.node == old.key for seat in group.seats.values()):
                    self._reconciler.wake(group.key)

    def _cover(self, pod: Pod) -> Mapping[str, int] | None:
        group = self._by_pod.get(pod.metadata.uid)
        seat = group.seats.get(pod.metadata.annotations.get(SEAT, "")) if group else None
        is_its_own = seat and seat.pod and seat.pod.metadata.uid == pod.metadata.uid
        return seat.charged if seat and is_its_own else None
