"""Makes a task's pod, and hands its init container what it waits for."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import output_of
from muster.backends.kubernetes.api.objects import Pod, pods_path, services_path
from muster.backends.kubernetes.pods import init_containers, manifest, names
from muster.backends.kubernetes.pods.init_containers import SECRETS_FILE
from muster.backends.kubernetes.pods.manifest import Template
from muster.backends.kubernetes.pods.paths import CODE_FOLDER, STATE_FOLDER
from muster.backends.kubernetes.tasks.code_uploads import CodeUploads
from muster.backends.kubernetes.tasks.task import Order
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.job.resolved import ResolvedJob
from muster.model.reports import AttemptNoticed

_DELIVERIES_AT_ONCE = 16
_CHUNK = 256 * 1024
_TIMEOUT = 30.0
_SLOWEST_RATE = 100_000  # bytes a second
_FOLDERS = f"mkdir -p -m 777 {CODE_FOLDER} {STATE_FOLDER}"
# Older servers cannot close a command's input, so it is told the size. The main container may
# run as any user.
_UNPACK = (
    f"{_FOLDERS} && {{ [ -e {STATE_FOLDER}/delivered ] || {{ head -c $1 | tar -xzof - "
    f"-C {CODE_FOLDER} && chmod -R a+rwX {CODE_FOLDER} && : >{STATE_FOLDER}/delivered; }}; }}"
)
# Through the API server and into memory, so that they are in no object of the cluster's.
_TAKE_SECRETS = (
    f"head -c $1 >{SECRETS_FILE}.new && [ $(wc -c <{SECRETS_FILE}.new) = $1 ]"
    f" && mv {SECRETS_FILE}.new {SECRETS_FILE}"
)
_OPEN_GATE = f"{_FOLDERS} && : >{STATE_FOLDER}/open"


class Starter:
    def __init__(self, view: ClusterView, tell: Listener) -> None:
        self._view = view
        self._tell = tell
        self._uploads = CodeUploads()
        # By job, for as long as it has tasks here.
        self._templates: dict[str, dict[tuple[str, str], Template]] = {}
        self._templated: dict[str, ResolvedJob] = {}
        self._services: dict[str, asyncio.Task[None]] = {}
        self._deliveries = asyncio.Semaphore(_DELIVERIES_AT_ONCE)

    def forget(self, job: str) -> None:
        self._templates.pop(job, None)
        self._templated.pop(job, None)
        self._services.pop(job, None)

    async def create_service(self, order: Order) -> None:
        """Its tasks share one call."""
        job = order.launch.job.id
        if not manifest.needs_service(order.launch):
            return
        if job not in self._services:
            self._services[job] = asyncio.create_task(self._create_services(order))
        shared = self._services[job]
        try:
            await shared
        except ApiError:
            if self._services.get(job) is shared:
                del self._services[job]
            raise

    async def _create_services(self, order: Order) -> None:
        for service in manifest.services(self._view.installation, order.launch.job):
            await self._view.client.create(services_path(order.namespace), service)

    async def create_pod(self, order: Order, node: str) -> None:
        view, launch = self._view, order.launch
        uploaded = await self._uploaded(order)
        templates, role = self._templates.setdefault(launch.job.id, {}), launch.attempt.role
        if self._templated.get(launch.job.id) is not (spec := launch.job.spec):  # it was revised
            self._templated[launch.job.id] = spec
            templates.clear()
        if (role, order.namespace) not in templates:
            templates[role, order.namespace] = manifest.template(
                view.spec, view.installation, launch.job, role, order.namespace, bool(order.code)
            )
        taints = found.spec.taints if (found := view.nodes.objects.get(node)) else ()
        pod = manifest.pod(templates[role, order.namespace], launch, node, order.peers, taints)
        if uploaded:
            pod = init_containers.fetching(pod, uploaded)
        await view.client.create(pods_path(order.namespace), pod)

    async def _uploaded(self, order: Order) -> init_containers.CodeLink | None:
        store, attempt = self._view.spec.code_store, order.launch.attempt
        if store is None or order.code is None:
            return None
        found = await self._uploads.link(store, order.code)
        if not isinstance(found, str):
            return found
        if attempt.index == 0:
            message = f"{attempt.task} gets its code through the API server: {found}"
            self._tell(AttemptNoticed(attempt.job, attempt.role, 0, attempt.number, message))
        return None

    async def deliver(self, pod: Pod, code: Path) -> None:
        size = code.stat().st_size
        async with self._deliveries:
            await self._run(pod, _UNPACK, size, _chunks(code))

    async def deliver_secrets(self, pod: Pod, variables: Mapping[str, str]) -> None:
        script = init_containers.secrets_script(variables)

        async def whole() -> AsyncIterator[bytes]:
            yield script

        async with self._deliveries:
            await self._run(pod, _TAKE_SECRETS, len(script), whole())

    async def open_gate(self, pod: Pod) -> None:
        await self._run(pod, _OPEN_GATE, 0, None)

    async def _run(
        self, pod: Pod, script: str, size: int, stdin: AsyncIterator[bytes] | None
    ) -> None:
        argv = ["/bin/busybox", "sh", "-c", script, "sh", str(size)]
        patience = _TIMEOUT + size / _SLOWEST_RATE
        code, output = await output_of(
            self._view.client, pod.path, names.HELPER, argv, stdin, patience=patience
        )
        if code:
            raise ApiError(output[-500:] or f"exit code {code}", 400)


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk
