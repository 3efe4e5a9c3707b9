"""One Kubernetes cluster, as the control loop sees it."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any, TypeVar

from muster.backends import masking
from muster.backends.kubernetes import doctor
from muster.backends.kubernetes.admission.controller import AdmissionController
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import run_in
from muster.backends.kubernetes.budgets import Budgets
from muster.backends.kubernetes.external.controller import ExternalPodController
from muster.backends.kubernetes.filters.filters import Filters
from muster.backends.kubernetes.logs.log_capture import allow_open_files
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.nodes.placeholders import Placeholders
from muster.backends.kubernetes.nodes.pod_requests import amounts
from muster.backends.kubernetes.pods import (
    manifest,
    names,
    patching,
    permissions,
    resolve,
    service,
    timeouts,
)
from muster.backends.kubernetes.tasks.obstacles import Obstacles
from muster.backends.kubernetes.tasks.task import StartRequest
from muster.backends.kubernetes.tasks.tracker import TaskTracker
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Backend, BackendServices, Cluster, Listener, StorageProbe
from muster.model.backend import Capabilities
from muster.model.cluster import POSSIBLE_LABEL, ClusterSpec, Demand
from muster.model.errors import Conflict, InvalidInput, NotFound, Refused, Unavailable
from muster.model.job.pod import PodPolicy
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node
from muster.model.proxy_routes import PodAddress
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Attempt, Bar, Job, Outcome, Report, Submitter
from muster.model.views.exec import Command, Write
from muster.model.views.jobs import ClusterStatus, Finding

T = TypeVar("T")

_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that Linux and NodePorts hand out
_CATCH_UP_TIMEOUT = 5.0
_PROBE_TIMEOUT = 10.0


class KubernetesBackend(Cluster):
    """Calls return at once. The work is done on an event loop that this cluster has to itself."""

    capabilities = Capabilities(needs_image=True, own_network=True, ships_code=True, can_exec=True)

    def __init__(self, services: BackendServices, spec: ClusterSpec, installation: str) -> None:
        self.name = spec.name
        self.spec = spec
        self._services = services
        self._home = services.home
        self._installation = installation
        self._queues = QueueConfig()

    def open(self, listener: Listener) -> None:
        allow_open_files()
        built: Future[None] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run(listener, built)),
            name=f"cluster-{self.spec.name}",
            daemon=True,
        )
        self._thread.start()
        built.result()

    def close(self) -> None:
        self._soon(self._closing.set)
        self._thread.join()

    def configure(self, spec: ClusterSpec) -> None:
        def apply() -> None:
            self._view.spec = spec
            self._view.credentials.use(*spec.access)
            self._inventory.republish()
            self._placeholders.refresh()
            self._tasks.wake_all()
            self._tasks.gc.check_all()
            self._budgets.report_again()
            self._external.configure()
            self._admitted.configure()

        self.spec = spec
        self._soon(apply)

    def set_demand(self, demand: list[Demand]) -> None:
        with suppress(RuntimeError):  # the cluster has just been removed
            self._soon(self._placeholders.set_demand, demand)

    def set_queues(self, config: QueueConfig) -> None:
        self._queues = config
        if hasattr(self, "_inventory"):
            self._soon(self._inventory.set_queues, config)

    @staticmethod
    def check_settings(spec: ClusterSpec) -> None:
        patching.typed(spec.patch, ("patch",))
        patching.typed(spec.staging.patch if spec.staging else {}, ("staging", "patch"))

    @staticmethod
    async def check_access(spec: ClusterSpec, known: Sequence[Cluster]) -> ClusterSpec:
        if spec.on_demand:
            if not os.access(spec.on_demand.hook, os.X_OK):
                raise InvalidInput.at(("on_demand", "hook"), "is no program on the server")
            return spec
        try:
            async with _connect(spec) as client:
                await client.probe(_PROBE_TIMEOUT)
                page = await client.get("/api/v1/nodes", {"limit": 50})
                context = await client.context()
        except ApiError as error:
            raise InvalidInput.at(("kubeconfig",), str(error)) from None
        uids = {node["metadata"]["uid"] for node in page["items"]}
        for other in _of_this_kind(known):
            theirs = {node.metadata.uid for node in other._view.nodes.objects.copy().values()}
            if other.spec.name != spec.name and uids & theirs:
                message = f"leads to the cluster that is already known as {other.spec.name}"
                raise InvalidInput.at(("kubeconfig",), message)
        # Or `kubectl config use-context` would one day turn it into another cluster.
        return spec.model_copy(update={"context": context})

    async def diagnose(self) -> list[Finding]:
        if self.spec.on_demand:
            return []
        async with _connect(self.spec) as client:
            return await doctor.diagnose(client, self.spec, self._queues, self._namespaces.rules)

    def is_connecting(self) -> bool:
        return not self._inventory.complete and self._view.problem is None

    def outage(self) -> str | None:
        if problem := self._view.problem:
            return f"cluster {self.spec.name} is unreachable: {problem}"
        return f"cluster {self.spec.name} has not answered yet" if self.is_connecting() else None

    def is_idle(self) -> bool:
        return not (self._tasks.by_name or self._external.has_jobs or self._admitted.has_jobs)

    def is_clean(self) -> bool:
        async def look() -> bool:
            return not (self._tasks.by_name or self._tasks.gc.remain or self._placeholders.existing)

        return self._submit(look()).result()

    def status(self) -> ClusterStatus:
        view = self._view
        real = [node for node in self.nodes() if POSSIBLE_LABEL not in node.labels]
        state = "drained" if self.spec.drained else "ready"
        if self.spec.on_demand:
            state = "drained" if self.spec.drained else "on demand"
        elif not view.current or not self._inventory.complete:
            state = "unreachable" if view.problem else "connecting"
        lost_at = view.lost_at if view.problem else None
        lost_at = lost_at and lost_at + time.time() - time.monotonic()
        return ClusterStatus(
            name=self.spec.name,
            state=state,
            reason=view.problem or "",
            since=None if lost_at is None else datetime.fromtimestamp(lost_at, UTC),
            version=view.version,
            nodes=len(real),
            ready_nodes=sum(node.ready for node in real),
            tasks=len(self._tasks.by_name),
            spec=self.spec.dump(),
        )

    def nodes(self) -> list[Node]:
        return list(self._inventory.published.values())

    def is_log_reachable(self, attempt: Attempt) -> bool:
        return (node := self._inventory.published.get(attempt.node)) is not None and node.ready

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        """Returns no reports: they go to the listener, once the cluster has answered."""
        live = [(jobs[a.job], copy(a)) for a in attempts if not a.adopted]  # as they are stored
        external = [
            (job, [a for a in job.attempts.values() if a.outcome is None])
            for job in jobs.values()
            if job.external
        ]
        unfinished = set(jobs)
        for job, attempt in live:
            self._recall_secrets(job, attempt)

        def apply() -> None:
            self._inventory.adopted = True
            self._tasks.adopt(unfinished, live)
            self._obstacles.forget_all()
            self._external.adopt(each for each in external if not _is_admitted(each[0]))
            self._admitted.adopt(each for each in external if _is_admitted(each[0]))
            self._budgets.report_again()
            self._inventory.recount_all()

        self._soon(apply)
        return []

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
        destinations = [each._destination(spec, queue) for each in _of_this_kind(candidates)]
        return resolve.admit(spec, destinations)

    def bar(self, job: Job) -> Bar | None:
        async def look() -> Bar | None:
            return self._obstacles.watch(job, namespace)

        namespace = self._namespace_of(job)
        if self._view.current and self._obstacles.may_concern(job.spec, namespace):
            return self._submit(look()).result()
        return None

    def storage_probe(
        self, spec: ResolvedJob, shell: SubmitContext | None, user: str, env: Mapping[str, str]
    ) -> StorageProbe | None:
        egress = self._services.egress
        allows = partial(egress.allows, user) if egress else lambda _: True
        return resolve.storage_probe(self.spec, spec, env, allows)

    def permit(self, spec: ResolvedJob, queue: str, submitter: Submitter) -> None:
        policy = self._queues.pod_policy(queue)
        if submitter.namespace:
            policy = _in_own_namespace(policy, submitter.namespace)
        permissions.check(spec, queue, policy, self.spec.namespace)
        resolve.check_staging(spec, self.spec)
        namespace = permissions.namespace_for(spec, policy, self.spec.namespace)
        resolve.check_claims(spec, partial(self._inventory.dynamic.asks_for_gpus, namespace))

    def is_open_to(self, namespace: str, queue: str) -> bool:
        if "VolcanoQueue" in self.spec.serves:  # as in Volcano
            return True
        policy = self._queues.pod_policy(queue)
        return permissions.may_use_namespace(policy, namespace, self.spec.namespace)

    def unstage(self, job: str, *, may_rerun: bool = False) -> None:
        self._soon(self._tasks.finish_job, job)
        self._soon(self._external.finish_job, job)
        self._soon(self._admitted.finish_job, job)

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        # Each pod has every port to itself. The spread is for those on the node's own network.
        first = zlib.crc32(attempt.name.encode())
        numbers = (_FIRST_PORT + step % _PORTS for step in count(first))
        free = (number for number in numbers if number not in ports.values())
        return names.host(attempt), {name: port or next(free) for name, port in ports.items()}

    def start(self, launches: Sequence[Launch]) -> None:
        job, number = launches[0].job, launches[0].attempt.number
        if job.external:
            controller = self._admitted if _is_admitted(job) else self._external
            self._soon(controller.assign, job, [each.attempt for each in launches])
            return
        try:  # the queue's rules may have changed while the job waited
            if job.spec.image is None:
                raise Refused.at(("image",), "a job on Kubernetes needs one")
            self.permit(job.spec, job.queue, job.submitter)
            secrets = self._services.secrets.of_job(job)
        except (InvalidInput, NotFound) as error:
            attempts = [each.attempt for each in launches]
            self._soon(self._tasks.refuse, job, attempts, str(error), Outcome.CANNOT_START)
            return
        self._soon(self._placeholders.job_started, job.id)
        gang = [a for a in job.attempts.values() if a.number == number]
        has_peers = job.spec.max_tasks > 1 and not job.service_state
        peers = tuple(map(names.hostname, gang)) if has_peers else ()
        namespace = self._namespace_of(job)
        code = self._services.code.of(job) if job.spec.wants_code_shipped else None
        check = self._queues.pod_policy(job.queue).check
        requests = [StartRequest(each, namespace, peers, code, secrets, check) for each in launches]
        self._soon(self._tasks.start, requests, any(a.outcome is not None for a in gang))

    def stop(self, attempt: Attempt) -> None:
        for owner in (self._external, self._admitted) if attempt.adopted else (self._tasks,):
            self._soon(owner.stop, attempt)

    def check_update(self, job: Job, updated: Job, live: Sequence[Attempt]) -> None:
        before, after = self._namespace_of(job), self._namespace_of(updated)
        if before != after and job.run and self.spec.checkpoints and not job.spec.checkpoint_store:
            problem = (
                f"its pods would move to namespace {after}, and its checkpoints are in {before}"
            )
            raise Refused.at(("queue",), f"{problem}; choose a queue of that namespace")
        if (updated.spec.timeout or math.inf) <= (job.spec.timeout or math.inf):
            return
        for task in filter(None, (self._tasks.by_name.get(names.pod_name(a)) for a in live)):
            if task.pod and not timeouts.can_reach(task.pod, self.spec, updated.spec.timeout):
                problem = f"the pod of {task.attempt.task} has an `activeDeadlineSeconds`"
                fix = "suspend the job, change its timeout, and resume it"
                raise Conflict(f"{problem}, which Kubernetes lets nobody raise; {fix}")

    def set_timeout(self, attempts: Sequence[Attempt], timeout: float | None) -> None:
        self._soon(self._tasks.set_timeout, attempts, timeout)

    def release(self, attempt: Attempt) -> None:
        masking.forget(self._home.directory_of(attempt))
        self._soon(self._external.release if attempt.adopted else self._tasks.release, attempt)

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        self._follow(attempt)
        return super().read_log(attempt, offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        if following := self._follow(attempt):
            with suppress(TimeoutError):
                following.result(_CATCH_UP_TIMEOUT)
        return super().log_size(attempt)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        """Runs on the caller's event loop, with a connection of its own."""
        task = self._tasks.by_name.get(names.pod_name(attempt))
        if task is None or task.pod is None or not task.has_run or task.ending:
            raise Conflict(f"{attempt.task} is not running")
        command = replace(command, argv=manifest.beside_task(command.argv))
        try:
            async with _connect(self.spec) as client:
                return await run_in(client, task.pod.path, names.MAIN, command, write)
        except ApiError as error:
            raise Unavailable(f"cannot run a command in {attempt.task}: {error}") from error

    def tunnel_address(self, job: Job, attempt: Attempt) -> PodAddress:
        name = names.pod_name(attempt)
        task = self._tasks.by_name.get(name)  # has no pod until the cluster has answered
        namespace = task.pod.metadata.namespace if task and task.pod else self._namespace_of(job)
        return PodAddress(*self.spec.access, namespace, name)

    def service_address(self, job: Job, attempt: Attempt) -> str:
        name, role = service.name(job.id, attempt.role), job.spec.roles[attempt.role]
        namespace = self.tunnel_address(job, attempt).namespace
        return f"{name}.{namespace}.svc.{self.spec.domain}:{service.number(role)}"

    def _namespace_of(self, job: Job) -> str:
        policy = self._queues.pod_policy(job.queue)
        return permissions.namespace_for(job.spec, policy, self.spec.namespace)

    def _recall_secrets(self, job: Job, attempt: Attempt) -> None:
        """Another leader may have given them to the pod, and they must stay out of its log."""
        directory, spec = self._home.directory_of(attempt), job.spec_of(attempt)
        if spec.has_secrets and not masking.knows(directory):
            values = [*spec.env_secrets.values()]
            for name in spec.secrets.values():
                with suppress(NotFound):
                    values.append(self._services.secrets.read(job.submitter.user, name))
            masking.remember(directory, values)

    def _destination(self, spec: ResolvedJob, queue: str) -> resolve.Destination:
        runtimes = self._view.runtimes.objects.copy()
        overheads = {name: amounts(each.overhead.pod_fixed) for name, each in runtimes.items()}
        policy = self._queues.pod_policy(queue)
        namespace = permissions.namespace_for(spec, policy, self.spec.namespace)
        claimed = partial(self._inventory.dynamic.claimed, namespace)
        return resolve.Destination(self.spec, overheads, self._namespaces.rules(namespace), claimed)

    def _follow(self, attempt: Attempt) -> Future[None] | None:
        """Begin to copy a log that was not being followed. The future waits for what it has."""
        task = self._tasks.by_name.get(names.pod_name(attempt))
        if task is None or task.log is None or task.log.following or task.ending:
            return None
        return self._submit(self._tasks.capture.catch_up(task.log))

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _run(self, listener: Listener, built: Future[None]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        self._soon = _Inbox(self._loop).put
        self._view = view = ClusterView(self.spec, self._installation)
        view.client.fence = self._services.fence
        self._inventory = Inventory(view, listener)
        self._inventory.set_queues(self._queues)
        inventory, filters = self._inventory, Filters(view)
        self._namespaces = namespaces = Namespaces(view)
        self._budgets = budgets = Budgets(view, inventory, filters.neighbours)
        self._obstacles = obstacles = Obstacles(view, inventory, filters, namespaces)
        self._tasks = TaskTracker(view, inventory, self._services, namespaces, obstacles, budgets)
        self._placeholders = Placeholders(view)
        self._external = ExternalPodController(view, inventory, filters, budgets)
        self._admitted = AdmissionController(view, inventory, namespaces)
        watching = asyncio.create_task(self._closing.wait() if self.spec.on_demand else view.run())
        built.set_result(None)
        await self._closing.wait()
        watching.cancel()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        await view.client.close()


def _is_admitted(job: Job) -> bool:
    return job.external is not None and job.external.suspends


def _in_own_namespace(policy: PodPolicy, namespace: str) -> PodPolicy:
    """Whoever may create a workload in a namespace may use its accounts, as for any controller."""
    return policy.model_copy(update={"namespace": namespace, "service_accounts": ("*",)})


def _of_this_kind(backends: Sequence[Backend]) -> list[KubernetesBackend]:
    return [backend for backend in backends if isinstance(backend, KubernetesBackend)]


def _connect(spec: ClusterSpec) -> Client:
    """For the caller's event loop, where the view's own client cannot be used."""
    return Client(Credentials(*spec.access))


class _Inbox:
    """Hands calls from other threads to an event loop, and wakes it once for a burst of them.

    Each waking is a system call, at which the control loop would give up the interpreter's lock
    and then wait milliseconds to have it back.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._woken = False

    def put(self, function: Callable[..., None], *arguments: Any) -> None:
        """Calls are made in order. Once the loop has closed, it may raise RuntimeError."""
        self._calls.append((function, arguments))
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._empty)

    def _empty(self) -> None:
        self._woken = False  # first, so that a call that comes from now on is not missed
        while self._calls:
            function, arguments = self._calls.popleft()
            try:
                function(*arguments)
            except Exception as error:
                message = f"{function.__qualname__} failed"
                self._loop.call_exception_handler({"message": message, "exception": error})
