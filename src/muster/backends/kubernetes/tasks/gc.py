"""Removes the pods and Services that no live attempt or job needs."""

from __future__ import annotations

from collections.abc import Callable

from muster.backends.kubernetes.api.client import STRATEGIC_MERGE, Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Object, Pod, services_path
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.view import ClusterView

_WITHOUT_FINALIZER = {"metadata": {"$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}}


async def remove_pod(client: Client, pod: Pod) -> None:
    """A pod that still runs gets its grace period."""
    if names.FINALIZER in pod.metadata.finalizers:
        try:
            await client.call("PATCH", pod.path, _WITHOUT_FINALIZER, content_type=STRATEGIC_MERGE)
        except ApiError as error:
            if not error.not_found:
                raise
    if not pod.deleting:
        await client.delete(pod.path, pod.metadata.uid)


async def remove_service(client: Client, service: Object) -> None:
    meta = service.metadata
    await client.delete(f"{services_path(meta.namespace)}/{meta.name}", meta.uid)


class GarbageCollector:
    """Also what a crash, or a reply that came too late, left behind."""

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
        self._services = view.mirror(
            "/api/v1/services",
            Object,
            self._service_changed,
            query={"labelSelector": f"{names.INSTALLATION}={view.installation}"},
        )
        view.on_pod.append(self._pod_changed)

    @property
    def remain(self) -> bool:
        """Whether anything is left that Kubernetes would not remove by itself."""
        return bool(self._services.objects) or any(
            self._is_own(pod) and (names.FINALIZER in pod.metadata.finalizers or not pod.deleting)
            for pod in self._view.pods.objects.values()
        )

    def look_at_pod(self, pod: Pod) -> None:
        if self._is_own(pod) and not self._needs_pod(pod):
            self._pods.wake(pod.key)

    def look_at_job(self, job: str) -> None:
        for key in self._by_job.get(job, ()):
            self._service_sweeps.wake(key)

    def look_at_all(self) -> None:
        for pod in self._view.pods.objects.values():
            self.look_at_pod(pod)
        for job in self._by_job:
            self.look_at_job(job)

    def _is_own(self, pod: Pod) -> bool:
        return pod.metadata.labels.get(names.INSTALLATION) == self._view.installation

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None:
            self.look_at_pod(new)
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
