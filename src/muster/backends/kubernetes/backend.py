"""One Kubernetes cluster, as the control loop sees it."""

from __future__ import annotations

import asyncio
import threading
import zlib
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypeVar

from muster import log_files
from muster.backends.code import CodeStore
from muster.backends.kubernetes import doctor
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import run_in
from muster.backends.kubernetes.external.controller import ExternalPodController
from muster.backends.kubernetes.inbox import Inbox
from muster.backends.kubernetes.logs.log_capture import allow_open_files
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.nodes.placeholders import Placeholders
from muster.backends.kubernetes.nodes.pod_requests import amounts
from muster.backends.kubernetes.pods import (
    init_containers,
    manifest,
    names,
    patching,
    permissions,
    resolve,
    service,
)
from muster.backends.kubernetes.tasks.task import Order
from muster.backends.kubernetes.tasks.tracker import TaskTracker
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener, LogKeeper
from muster.backends.secrets import FileSecretStore, Secrets
from muster.home import Home
from muster.model.cluster import POSSIBLE_LABEL, ClusterSpec, Demand
from muster.model.errors import Conflict, InvalidInput, NotFound, Refused, Unavailable
from muster.model.ha import NO_FENCE
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node
from muster.model.proxy_routes import PodAddress
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Attempt, Job, Report
from muster.model.views.exec import Command, Write
from muster.model.views.jobs import ClusterStatus, Finding

T = TypeVar("T")

_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that Linux and NodePorts hand out
_CATCH_UP_TIMEOUT = 5.0
_PROBE_TIMEOUT = 10.0


class KubernetesBackend:
    """Calls return at once. The work is done on an event loop that this cluster has to itself."""

    def __init__(
        self,
        home: Home,
        spec: ClusterSpec,
        installation: str,
        log_limit: int = log_files.DEFAULT_LIMIT,
    ) -> None:
        self.spec = spec
        self.fence = NO_FENCE  # set it before `open`, and the next two
        self.code = CodeStore(home)
        self.keeper: LogKeeper | None = None
        self._home = home
        self.secrets = Secrets(FileSecretStore(home))
        self._installation = installation
        self._log_limit = log_limit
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
            self._view.credentials.use(spec.kubeconfig, spec.context)
            self._inventory.republish()
            self._placeholders.refresh()
            self._tasks.wake_all()
            self._tasks.leftovers.look_at_all()

        self.spec = spec
        self._soon(apply)

    def want(self, demand: list[Demand]) -> None:
        """Show the cluster's autoscaler this demand, and no other."""
        with suppress(RuntimeError):  # the cluster has just been removed
            self._soon(self._placeholders.want, demand)

    def set_queues(self, config: QueueConfig) -> None:
        self._queues = config

    @staticmethod
    def check_settings(spec: ClusterSpec) -> None:
        patching.typed(spec.patch, ("patch",))
        patching.typed(spec.staging.patch if spec.staging else {}, ("staging", "patch"))

    @staticmethod
    async def check_access(spec: ClusterSpec, known: Sequence[KubernetesBackend]) -> ClusterSpec:
        """Raise InvalidInput unless the cluster answers and is new. Returns it with its context."""
        try:
            async with _connect(spec) as client:
                await client.probe(_PROBE_TIMEOUT)
                page = await client.get("/api/v1/nodes", {"limit": 50})
                context = await client.context()
        except ApiError as error:
            raise InvalidInput.at(("kubeconfig",), str(error)) from None
        uids = {node["metadata"]["uid"] for node in page["items"]}
        for other in known:
            theirs = {node.metadata.uid for node in other._view.nodes.objects.copy().values()}
            if other.spec.name != spec.name and uids & theirs:
                message = f"leads to the cluster that is already known as {other.spec.name}"
                raise InvalidInput.at(("kubeconfig",), message)
        # Or `kubectl config use-context` would one day turn it into another cluster.
        return spec.model_copy(update={"context": context})

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.spec, self._queues)

    @property
    def connecting(self) -> bool:
        """It has neither listed its nodes yet, nor failed to."""
        return not self._inventory.complete and self._view.problem is None

    def outage(self) -> str | None:
        if problem := self._view.problem:
            return f"cluster {self.spec.name} is unreachable: {problem}"
        return f"cluster {self.spec.name} has not answered yet" if self.connecting else None

    def is_clean(self) -> bool:
        """Whether nothing of Muster's is left that Kubernetes would not remove by itself."""

        async def look() -> bool:
            return not (
                self._tasks.by_name or self._tasks.leftovers.remain or self._placeholders.existing
            )

        return self._submit(look()).result()

    def status(self) -> ClusterStatus:
        view = self._view
        real = [node for node in self.nodes() if POSSIBLE_LABEL not in node.labels]
        state = "drained" if self.spec.drained else "ready"
        if not view.current or not self._inventory.complete:
            state = "unreachable" if view.problem else "connecting"
        lost_at = view.lost_at if view.problem else None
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

    def is_up(self, node: str) -> bool:
        return (known := self._inventory.published.get(node)) is not None and known.ready

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        """What they did is reported to the listener, once the cluster has answered."""
        live = [(jobs[a.job], copy(a)) for a in attempts if not a.adopted]  # as they are stored
        guests = [
            (job, [a for a in job.attempts.values() if a.outcome is None])
            for job in jobs.values()
            if job.external
        ]
        unfinished = set(jobs)

        def take_over() -> None:
            self._inventory.adopted = True
            self._tasks.adopt(unfinished, live)
            self._guests.adopt(guests)
            self._inventory.recount_all()

        self._soon(take_over)
        return []

    def admit(self, spec: ResolvedJob) -> ResolvedJob:
        return self.admit_to(spec, [self])

    @staticmethod
    def admit_to(spec: ResolvedJob, backends: Sequence[KubernetesBackend]) -> ResolvedJob:
        """For a job that may start on any of these clusters."""
        return resolve.admit(spec, [(each.spec, each._overheads()) for each in backends])

    def permit(self, spec: ResolvedJob, queue: str) -> None:
        permissions.check(spec, queue, self._queues.pod_policy(queue), self.spec.namespace)
        for role in spec.roles if spec.stages_data or spec.container else ():
            init_containers.check(spec, self.spec, manifest.sized(self.spec, spec, role))

    def is_open_to(self, namespace: str, queue: str) -> bool:
        """Whether other people's pods in this namespace may name this queue."""
        policy = self._queues.pod_policy(queue)
        return permissions.may_use_namespace(policy, namespace, self.spec.namespace)

    def stage(self, job: str, shell: SubmitContext | None) -> None:
        if shell is not None and shell.code is not None:
            self.code.hold(job, shell.code)

    def unstage(self, job: str) -> None:
        self.code.let_go(job)
        self._soon(self._tasks.finish_job, job)
        self._soon(self._guests.finish_job, job)

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        # Each pod has every port to itself. The spread is for those on the node's own network.
        first = zlib.crc32(attempt.name.encode())
        numbers = (_FIRST_PORT + step % _PORTS for step in count(first))
        free = (number for number in numbers if number not in ports.values())
        return names.host(attempt), {name: port or next(free) for name, port in ports.items()}

    def start(self, launches: Sequence[Launch]) -> None:
        job, number = launches[0].job, launches[0].attempt.number
        if job.external:
            self._soon(self._guests.seat, job, [each.attempt for each in launches])
            return
        try:  # the queue's rules may have changed while the job waited
            if job.spec.image is None:
                raise Refused.at(("image",), "a job on Kubernetes needs one")
            self.permit(job.spec, job.queue)
            secrets = self.secrets.variables(job.submitter.user, job.spec.secrets)
        except (InvalidInput, NotFound) as error:
            self._soon(self._tasks.refuse, job, [each.attempt for each in launches], str(error))
            return
        self._soon(self._placeholders.job_started, job.id)
        gang = [a for a in job.attempts.values() if a.number == number]
        peers = (
            tuple(map(names.hostname, gang))
            if job.spec.max_tasks > 1 and not job.service_state
            else ()
        )
        policy = self._queues.pod_policy(job.queue)
        namespace = permissions.namespace_for(job.spec, policy, self.spec.namespace)
        code = self.code.of(job) if job.spec.pod is None or job.spec.pod.ship_code else None
        orders = [Order(launch, namespace, peers, code, secrets) for launch in launches]
        self._soon(self._tasks.start, orders, any(a.outcome is not None for a in gang))

    def stop(self, attempt: Attempt) -> None:
        self._soon(self._guests.stop if attempt.adopted else self._tasks.stop, attempt)

    def release(self, attempt: Attempt) -> None:
        self._soon(self._guests.release if attempt.adopted else self._tasks.release, attempt)

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        self._follow(attempt)
        return log_files.read(self._home.directory_of(attempt), offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        if following := self._follow(attempt):
            with suppress(TimeoutError):
                following.result(_CATCH_UP_TIMEOUT)
        return log_files.size(self._home.directory_of(attempt))

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        return log_files.tail(self._home.directory_of(attempt), limit)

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

    def pod_address(self, job: Job, attempt: Attempt) -> PodAddress:
        name, policy = names.pod_name(attempt), self._queues.pod_policy(job.queue)
        task = self._tasks.by_name.get(name)
        if pod := task and task.pod:
            namespace = pod.metadata.namespace
        else:  # the cluster has yet to answer this server
            namespace = permissions.namespace_for(job.spec, policy, self.spec.namespace)
        return PodAddress(self.spec.kubeconfig, self.spec.context, namespace, name)

    def service_address(self, job: Job, attempt: Attempt) -> str:
        name, port = (
            service.name(job.id, attempt.role),
            service.number(job.spec.roles[attempt.role]),
        )
        return f"{name}.{self.pod_address(job, attempt).namespace}.svc.{self.spec.domain}:{port}"

    def _overheads(self) -> resolve.Overheads:
        runtimes = self._view.runtimes.objects.copy()
        return {name: amounts(runtime.overhead.pod_fixed) for name, runtime in runtimes.items()}

    def _follow(self, attempt: Attempt) -> Future[None] | None:
        """Begin to copy a log that was not being followed. The future waits for what it has."""
        task = self._tasks.by_name.get(names.pod_name(attempt))
        if task is None or task.log is None or task.log.following or task.ending:
            return None
        return self._submit(self._tasks.capture.catch_up(task.log))

    def _soon(self, function: Callable[..., None], *arguments: Any) -> None:
        self._inbox.put(function, *arguments)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _run(self, listener: Listener, built: Future[None]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        self._inbox = Inbox(self._loop)
        self._view = view = ClusterView(self.spec, self._installation)
        view.client.fence = self.fence
        self._inventory = Inventory(view, listener)
        self._tasks = TaskTracker(view, self._inventory, self._home.directory_of, self._log_limit)
        self._tasks.capture.keeper = self.keeper
        self._placeholders = Placeholders(view)
        self._guests = ExternalPodController(view, self._inventory)
        watching = asyncio.create_task(view.run())
        built.set_result(None)
        await self._closing.wait()
        watching.cancel()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        await view.client.close()


def _connect(spec: ClusterSpec) -> Client:
    """For the caller's event loop, where the view's own client cannot be used."""
    return Client(Credentials(spec.kubeconfig, spec.context))
