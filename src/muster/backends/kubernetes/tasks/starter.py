"""Makes a task's pod, and hands its init container what it waits for."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import output_of
from muster.backends.kubernetes.api.objects import Pod, pods_path, services_path
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.pods import devices, init_containers, manifest, names
from muster.backends.kubernetes.pods.init_containers import SECRETS_FILE, CodeLink
from muster.backends.kubernetes.pods.manifest import Template
from muster.backends.kubernetes.pods.parts import CODE_DIR, STATE_DIR
from muster.backends.kubernetes.tasks.task import StartRequest
from muster.backends.kubernetes.view import ClusterView
from muster.model.job.resolved import ResolvedJob
from muster.model.reports import AttemptNoticed

_DELIVERIES_AT_ONCE = 16
_CHUNK = 256 * 1024
_TIMEOUT = 30.0
_MIN_RATE = 100_000  # bytes a second
_MAKE_DIRS = f"mkdir -p -m 777 {CODE_DIR} {STATE_DIR}"
# Older servers cannot close a command's input, so it is told the size. The main container may
# run as any user.
_UNPACK = (
    f"{_MAKE_DIRS} && {{ [ -e {STATE_DIR}/delivered ] || {{ head -c $1 | tar -xzof - "
    f"-C {CODE_DIR} && chmod -R a+rwX {CODE_DIR} && : >{STATE_DIR}/delivered; }}; }}"
)
# Through the API server and into memory, so that they are in no object of the cluster's.
_TAKE_SECRETS = (
    f"head -c $1 >{SECRETS_FILE}.new && [ $(wc -c <{SECRETS_FILE}.new) = $1 ]"
    f" && mv {SECRETS_FILE}.new {SECRETS_FILE}"
)
_END_PEER_WAIT = f"{_MAKE_DIRS} && : >{STATE_DIR}/open"

_LINK_LIFE = 2 * 3600  # well past the longest that a pod may take to start
_REUSE_FOR = 300.0  # then it is looked for again, since the bucket's own rules may have removed it
_SIGNING = {"signature_version": "s3v4"}  # for links, botocore still defaults to a retired kind
_MIN_UPLOAD_RATE = 1_000_000  # bytes a second

logger = logging.getLogger(__name__)


class Starter:
    def __init__(self, view: ClusterView, inventory: Inventory, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self._view = view
        self._inventory = inventory
        self._uploads = CodeUploads()
        # By job, for as long as it has tasks here.
        self._templates: dict[str, dict[tuple[str, str], tuple[ResolvedJob, Template]]] = {}
        self._services: dict[str, asyncio.Task[None]] = {}
        self._deliveries = asyncio.Semaphore(_DELIVERIES_AT_ONCE)

    def forget(self, job: str) -> None:
        self._templates.pop(job, None)
        self._services.pop(job, None)

    async def create_service(self, request: StartRequest) -> None:
        """Its tasks share one call."""
        job = request.launch.job.id
        if not manifest.needs_service(request.launch):
            return
        if job not in self._services:
            self._services[job] = asyncio.create_task(self._create_services(request))
        shared = self._services[job]
        try:
            await shared
        except ApiError:
            if self._services.get(job) is shared:
                del self._services[job]
            raise

    async def _create_services(self, request: StartRequest) -> None:
        for service in manifest.services(self._view.installation, request.launch.job):
            await self._view.client.create(services_path(request.namespace), service)

    async def create_pod(self, request: StartRequest, node: str) -> None:
        view, launch = self._view, request.launch
        uploaded = await self._uploaded(request)
        job, key = launch.job, (launch.attempt.role, request.namespace)
        templates, spec = self._templates.setdefault(job.id, {}), job.spec
        if key not in templates or templates[key][0] is not spec:  # a service may be revised
            rules = self._namespaces.rules(request.namespace)
            fresh = manifest.template(
                view.spec, view.installation, job, key[0], rules, bool(request.code), request.check
            )
            templates[key] = spec, fresh
        taints = found.spec.taints if (found := view.nodes.objects.get(node)) else ()
        shared, known = templates[key][1], self._inventory.published.get(launch.attempt.node)
        by_claim = launch.attempt.devices and known and devices.DYNAMIC_LABEL in known.labels
        if by_claim:  # only kube-scheduler allocates a claim
            shared = replace(shared, needs_scheduler=True)
        pod = manifest.pod(shared, launch, node, request.peers, taints)
        if by_claim:
            pod = await self._inventory.dynamic.claim_instead(pod)
        if uploaded:
            pod = init_containers.fetching(pod, uploaded)
        await view.client.create(pods_path(request.namespace), pod)

    async def _uploaded(self, request: StartRequest) -> CodeLink | None:
        store, attempt = self._view.spec.code_store, request.launch.attempt
        if store is None or request.code is None:
            return None
        found = await self._uploads.link(store, request.code)
        if not isinstance(found, str):
            return found
        if attempt.index == 0:
            message = f"{attempt.task} gets its code through the API server: {found}"
            self._inventory.emit(
                AttemptNoticed(attempt.job, attempt.role, 0, attempt.number, message)
            )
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

    async def end_peer_wait(self, pod: Pod) -> None:
        await self._run(pod, _END_PEER_WAIT, 0, None)

    async def _run(
        self, pod: Pod, script: str, size: int, stdin: AsyncIterator[bytes] | None
    ) -> None:
        argv = ["/bin/busybox", "sh", "-c", script, "sh", str(size)]
        timeout = _TIMEOUT + size / _MIN_RATE
        code, output = await output_of(
            self._view.client, pod.path, names.HELPER, argv, stdin, timeout=timeout
        )
        if code:
            raise ApiError(output[-500:] or f"exit code {code}", 400)


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


class CodeUploads:
    """Puts code in object storage, to spare the API server. A job or array has one upload."""

    def __init__(self) -> None:
        self._links: dict[tuple[str, Path], tuple[float, asyncio.Task[CodeLink | str]]] = {}

    async def link(self, store: str, code: Path) -> CodeLink | str:
        """Where a pod can fetch this snapshot, or else why it cannot."""
        now = time.monotonic()
        while self._links and self._links[oldest := next(iter(self._links))][0] < now:
            del self._links[oldest]
        if (store, code) not in self._links:
            self._links[store, code] = now + _REUSE_FOR, asyncio.create_task(_upload(store, code))
        return await asyncio.shield(self._links[store, code][1])


async def _upload(store: str, code: Path) -> CodeLink | str:
    """On a thread that nothing joins, so that storage which hangs cannot hold up a shutdown."""
    done: Future[CodeLink] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            with code.open("rb") as file:
                done.set_result(_put(store, file))
        except Exception as error:
            done.set_exception(error)

    try:
        timeout = _TIMEOUT + code.stat().st_size / _MIN_UPLOAD_RATE
        threading.Thread(target=work, name="code-upload", daemon=True).start()
        return await asyncio.wait_for(asyncio.wrap_future(done), timeout)
    except Exception as error:  # the API server can still carry it
        problem = str(error) or f"cannot put code in {store}: it did not answer in time"
        logger.warning("%s", problem)
        return problem


def _put(store: str, snapshot: BinaryIO) -> CodeLink:
    """Uploads it unless it is there. Raises StorageError."""
    from muster.staging.entries import Entry
    from muster.staging.storage import Location, storage_errors  # fsspec is slow to import

    digest = hashlib.file_digest(snapshot, "sha256").hexdigest()  # type: ignore[call-overload]
    size = snapshot.tell()
    with storage_errors(f"put code in {store}"):
        place = Location(f"{store.rstrip('/')}/{digest}.tgz", config_kwargs=_SIGNING)
        try:
            is_there = place.entries() == {"": Entry("file", size)}
        except (FileNotFoundError, PermissionError):  # S3 says the second to who may not list
            is_there = False
        if not is_there:
            snapshot.seek(0)
            place.store("", snapshot, lambda _: None)
        return CodeLink(place.signed_url(_LINK_LIFE), digest)
