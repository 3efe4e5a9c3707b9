"""Deletes and evicts pods, gives up on those that do not end, and collects garbage."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from muster.backends.kubernetes.api.client import STRATEGIC_MERGE, Client
from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound
from muster.backends.kubernetes.api.exec import output_of
from muster.backends.kubernetes.api.objects import Object, Pod, services_path
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.parts import BUSYBOX, STATE_DIR
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView
from muster.model.units import round_duration

_NOT_BEGUN = 3
_WRAP_UP = f"""cd {STATE_DIR}; [ -e running ] || exit {_NOT_BEGUN}
read -r now _ </proc/uptime; now=${{now%.*}}
if [ ! -e wrapping-up ]; then echo $now >wrapping-up; [ -e exited ] || kill -TERM -1
elif [ $((now - $(cat wrapping-up))) -ge $(cat ../grace) ]; then [ -e exited ] || kill -KILL -1
fi"""
_WITHOUT_FINALIZER = {"metadata": {"$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}}


async def delete_or_evict(view: ClusterView, pod: Pod, preempted_at: float | None) -> str | None:
    """Delete a pod, or say what keeps it. Disruption budgets may delay a preemption."""
    limit = view.spec.budget_timeout
    if preempted_at is None or (limit is not None and time.monotonic() - preempted_at >= limit):
        await view.client.delete(pod.path, pod.metadata.uid)
        return None
    objection = await _evict(view.client, pod)
    how_long = "" if limit is None else f" for up to {round_duration(limit)}"
    return objection and f"is kept{how_long}: {objection}"


async def wrap_up(view: ClusterView, pod: Pod) -> bool:
    """Stop the command but not the pod, which may then take its time to store the outputs.

    It is repeated until the pod ends. False if the command has not begun.
    """
    argv = BUSYBOX, "sh", "-c", _WRAP_UP
    try:
        code, _ = await output_of(view.client, pod.path, names.MAIN, argv, timeout=30)
    except ApiError as error:
        if error.transient:
            raise
        return False  # its container has ended
    return code != _NOT_BEGUN


async def _evict(client: Client, pod: Pod) -> str | None:
    """Delete a pod unless a disruption budget objects, and if one does, return its message."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.metadata.name},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    try:
        await client.call("POST", f"{pod.path}/eviction", eviction, retry=False)
    except ApiError as error:
        if "disruption" in str(error).lower():  # 429, or 500 for a pod with two budgets
            return str(error)
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
    return None


def time_until_lost(
    view: ClusterView, node: str, deleted_at: float | None, grace: float, replaceable: bool = True
) -> float | str | None:
    """Seconds until a pod that has not ended counts as lost or, once it does, why."""
    spec = view.spec
    if node not in view.nodes.objects:
        return f"was lost with node {node}, which was removed from the cluster"
    if not replaceable:
        return None
    waits = []
    if (down := view.down_for(node)) is not None:
        if down >= spec.node_timeout:
            return f"was lost with node {node}, which is down for {round_duration(down)}"
        waits.append(spec.node_timeout - down)
    if deleted_at is not None:
        stuck = time.monotonic() - deleted_at
        if stuck >= grace + spec.stuck_timeout:
            return f"was given up: its pod on {node} is terminating for {round_duration(stuck)}"
        waits.append(grace + spec.stuck_timeout - stuck)
    return min(waits, default=None)


async def remove_pod(client: Client, pod: Pod) -> None:
    """A pod that still runs gets its grace period."""
    if names.FINALIZER in pod.metadata.finalizers:
        with suppress(ObjectNotFound):
            await client.call("PATCH", pod.path, _WITHOUT_FINALIZER, content_type=STRATEGIC_MERGE)
    if not pod.deleting:
        await client.delete(pod.path, pod.metadata.uid)


async def remove_service(client: Client, service: Object) -> None:
    meta = service.metadata
    await client.delete(f"{services_path(meta.namespace)}/{meta.name}", meta.uid)


class GarbageCollector:
    """Removes the pods and Services that no live attempt or job needs, also after a crash."""

    def __init__(
        self, view: ClusterView, needs_pod: Callable[[Pod], bool], needs_job: Callable[[str], bool]
    ) -> None:
        self._view = view
        self._needs_pod = needs_pod
        self._needs_job = needs_job
        self._pods = Reconciler(self._sweep_pod)
        self._service_sweeps = Reconciler(self._sweep_service)
        self._swept: set[str] = set()  # pods that the watch has yet to show as removed
        self._by_job: dict[str, set[str]] = {}
        own = {"labelSelector": f"{names.INSTALLATION}={view.installation}"}
        self._services = view.watch("/api/v1/services", Object, self._service_changed, query=own)
        view.on_pod.append(self._pod_changed)

    @property
    def remain(self) -> bool:
        """Whether anything is left that Kubernetes would not remove by itself."""
        return bool(self._services.objects) or any(
            self._is_own(pod) and (names.FINALIZER in pod.metadata.finalizers or not pod.deleting)
            for pod in self._view.pods.objects.values()
        )

    def check_pod(self, pod: Pod) -> None:
        if self._is_own(pod) and not self._needs_pod(pod):
            self._pods.wake(pod.key)

    def check_job(self, job: str) -> None:
        for key in self._by_job.get(job, ()):
            self._service_sweeps.wake(key)

    def check_all(self) -> None:
        for pod in self._view.pods.objects.values():
            self.check_pod(pod)
        for job in self._by_job:
            self.check_job(job)

    def _is_own(self, pod: Pod) -> bool:
        return pod.metadata.labels.get(names.INSTALLATION) == self._view.installation

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None:
            self.check_pod(new)
        elif old is not None:
            self._swept.discard(old.metadata.uid)

    def _service_changed(self, old: Object | None, new: Object | None) -> None:
        if new is not None:
            self._by_job.setdefault(_job_of(new), set()).add(new.key)
            self._service_sweeps.wake(new.key)
        elif old is not None:
            self._by_job[_job_of(old)].discard(old.key)
            if not self._by_job[_job_of(old)]:
                del self._by_job[_job_of(old)]

    async def _sweep_pod(self, key: str) -> None:
        pod = self._view.pods.objects.get(key)
        if pod and pod.metadata.uid not in self._swept and not self._needs_pod(pod):
            await remove_pod(self._view.client, pod)
            if key in self._view.pods.objects:
                self._swept.add(pod.metadata.uid)

    async def _sweep_service(self, key: str) -> None:
        service = self._services.objects.get(key)
        if service and not self._needs_job(_job_of(service)):
            await remove_service(self._view.client, service)


def _job_of(service: Object) -> str:
    return service.metadata.labels.get(names.JOB, service.metadata.name)
