"""The server's own machine and any number of clusters, as one backend."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from muster import log_files
from muster.backends import masking
from muster.backends.code import CodeStore
from muster.backends.local.backend import LocalBackend
from muster.backends.protocol import Backend, Listener, LogKeeper
from muster.backends.secrets import FileSecretStore, Secrets, SecretStore
from muster.home import Home
from muster.model.auth.egress_policy import EgressPolicy
from muster.model.cluster import ClusterSpec, split_node_name
from muster.model.errors import Conflict, NotFound, Refused, Unavailable, quoted, suggestion
from muster.model.ha import NO_FENCE, Fence
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node
from muster.model.proxy_routes import PodAddress
from muster.model.queue.spec import QueueConfig
from muster.model.reports import NodesChanged
from muster.model.state.job import Attempt, AttemptEnded, Job, Outcome, Report
from muster.model.views.exec import Command, Write
from muster.model.views.jobs import ClusterStatus

if TYPE_CHECKING:
    from muster.backends.kubernetes.backend import KubernetesBackend

_NO_EXTRA = (
    "this Muster was installed without Kubernetes support; install it with the `kubernetes` "
    "extra, then run `muster server stop`"
)


def kubernetes_backend() -> type[KubernetesBackend]:
    """Slow to import, and so loaded only for a server that has a cluster."""
    try:
        from muster.backends.kubernetes.backend import KubernetesBackend
    except ModuleNotFoundError as error:
        raise Unavailable(f"{_NO_EXTRA} ({error})") from None
    return KubernetesBackend


class BackendRouter:
    """Once there is a cluster, a job with an image runs in pods. Any other runs locally.

    Only the control loop changes it. Its methods that read may be used from any thread.
    """

    def __init__(
        self,
        home: Home,
        local: Backend | None,
        log_limit: int = log_files.DEFAULT_LIMIT,
        fence: Fence = NO_FENCE,
        safe: SecretStore | None = None,
        reach: EgressPolicy | None = None,
    ) -> None:
        self.secrets = Secrets(safe or FileSecretStore(home))
        self.reach = reach  # None on a private server
        self.machine = local if isinstance(local, LocalBackend) else None
        self.is_simulated = local is not None and self.machine is None
        if self.machine:
            self.machine.secrets = self.secrets
        self.code = CodeStore(home)
        self.keeper: LogKeeper | None = None  # set it before `open`
        self.clusters: dict[str, KubernetesBackend] = {}  # replaced, never changed
        self.installation = ""
        self.home = home
        self._local = local
        self._fence = fence
        self.log_limit = log_limit
        self._queues = QueueConfig()

    def open(self, listener: Listener) -> None:
        self._listener = listener
        if self._local:
            self._local.open(listener)

    def close(self) -> None:
        for backend in self._all():
            backend.close()

    def restore(self, installation: str, queues: QueueConfig, specs: Sequence[ClusterSpec]) -> None:
        """Take what the store has as all there is."""
        self.installation = installation
        self.set_queues(queues)
        for name in self.clusters.keys() - {spec.name for spec in specs}:
            self.remove_cluster(name)
        for spec in specs:
            self.set_cluster(spec)

    def set_queues(self, config: QueueConfig) -> None:
        self._queues = config
        for backend in self.clusters.values():
            backend.set_queues(config)

    def set_cluster(self, spec: ClusterSpec) -> KubernetesBackend | None:
        """Returns the backend if it is new. That one does nothing until it has adopted."""
        if backend := self.clusters.get(spec.name):
            if backend.spec != spec:
                backend.configure(spec)
            return None
        backend = kubernetes_backend()(self.home, spec, self.installation, self.log_limit)
        backend.fence = self._fence
        backend.code, backend.keeper, backend.secrets = self.code, self.keeper, self.secrets
        backend.set_queues(self._queues)
        backend.open(self._listener)
        self.clusters = self.clusters | {spec.name: backend}
        return backend

    def remove_cluster(self, name: str) -> None:
        if backend := self.clusters.get(name):
            self.clusters = {key: other for key, other in self.clusters.items() if key != name}
            backend.close()
            self._listener(NodesChanged((), tuple(node.name for node in backend.nodes())))

    def cluster(self, name: str) -> KubernetesBackend:
        if backend := self.clusters.get(name):
            return backend
        hint = suggestion(name, self.clusters) if self.clusters else "add one: muster clusters add"
        raise NotFound(f"there is no cluster {quoted(name)}; {hint}")

    def statuses(self) -> list[ClusterStatus]:
        return [backend.status() for _, backend in sorted(self.clusters.items())]

    def outages(self, spec: ResolvedJob) -> list[str]:
        """In words, the clusters that might run this job, and that cannot be asked now."""
        clusters = self.clusters.values() if spec.image else ()
        return [outage for backend in clusters if (outage := backend.outage())]

    def in_pods(self, spec: ResolvedJob) -> bool:
        wants_pods = spec.image is not None and spec.container is None
        return self._local is None or (wants_pods and bool(self.clusters))

    def nodes(self) -> list[Node]:
        return [node for backend in self._all() for node in backend.nodes()]

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        self.code.keep_only(jobs)
        if self.keeper:
            self.keeper.take_over()
        shares: dict[Backend | None, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            shares[self.backend_of(attempt)].append(attempt)
            if split_node_name(attempt.node)[0]:
                self._recall_secrets(jobs[attempt.job], attempt)
        reports: list[Report] = [_stranded(attempt) for attempt in shares[None]]
        for backend in self._all():
            reports += backend.adopt(jobs, shares[backend])
        return reports

    def admit(self, spec: ResolvedJob) -> ResolvedJob:
        if self._local and not self.in_pods(spec):
            return self._local.admit(spec)
        if not self.clusters:
            fix = "add one with `muster clusters add`, or start the server with --local"
            raise Unavailable(f"this server has no cluster yet, and runs no local tasks; {fix}")
        return kubernetes_backend().admit_to(spec, list(self.clusters.values()))

    def permit(self, spec: ResolvedJob, queue: str, user: str) -> None:
        """Raise Refused unless the user may run this, and the queue on every cluster."""
        if self.reach:
            self.reach.check(user, spec)
        if self.in_pods(spec):
            for backend in self.clusters.values():
                backend.permit(spec, queue)
        elif spec.pod and self.clusters:
            raise Refused.at(("image",), "a job with `pod` settings needs an image")
        elif self.machine and self.machine.accounts:
            self.machine.accounts.of(user)

    def stage(self, job: str, shell: SubmitContext | None) -> None:
        if self._local:
            self._local.stage(job, shell)

    def stage_pods(self, job: str, shell: SubmitContext | None) -> None:
        if shell is not None and shell.code is not None:
            self.code.hold(job, shell.code)

    def unstage(self, job: str) -> None:
        if not self.clusters:
            self.code.let_go(job)
        for backend in self._all():
            backend.unstage(job)

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        backend = self.backend_of(attempt)
        return backend.address(attempt, ports) if backend else ("", dict(ports))

    def start(self, launches: Sequence[Launch]) -> None:
        if backend := self.backend_of(launches[0].attempt):  # a job's tasks share a cluster
            backend.start(launches)
        else:
            for launch in launches:
                self._listener(_stranded(launch.attempt))

    def stop(self, attempt: Attempt) -> None:
        if backend := self.backend_of(attempt):
            backend.stop(attempt)

    def release(self, attempt: Attempt) -> None:
        if split_node_name(attempt.node)[0]:  # here, since its cluster may have been removed
            masking.forget(self.home.directory_of(attempt))
        if backend := self.backend_of(attempt):
            backend.release(attempt)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        if backend := self.backend_of(attempt):
            return await backend.execute(attempt, command, write)
        raise Conflict(f"{attempt.task} is not running")

    # Every backend keeps its logs in one layout, so they can be read after their cluster has gone.

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        if backend := self.backend_of(attempt):
            return backend.read_log(attempt, offset, limit)
        return log_files.read(self.home.directory_of(attempt), offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        if backend := self.backend_of(attempt):
            return backend.log_size(attempt)
        return log_files.size(self.home.directory_of(attempt))

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        return log_files.tail(self.home.directory_of(attempt), limit)

    def pod_address(self, job: Job, attempt: Attempt) -> PodAddress | None:
        cluster = self.clusters.get(split_node_name(attempt.node)[0])
        return cluster.pod_address(job, attempt) if cluster else None

    def can_hear(self, attempt: Attempt) -> bool:
        """Whether its output would reach us."""
        cluster = self.clusters.get(split_node_name(attempt.node)[0])
        return cluster is None or cluster.is_up(attempt.node)

    def service_address(self, job: Job, attempt: Attempt) -> str | None:
        """Where other pods reach the attempt's role."""
        cluster = self.clusters.get(split_node_name(attempt.node)[0])
        return cluster.service_address(job, attempt) if cluster else None

    def backend_of(self, attempt: Attempt) -> Backend | None:
        cluster, _ = split_node_name(attempt.node)
        return self.clusters.get(cluster) if cluster else self._local

    def _recall_secrets(self, job: Job, attempt: Attempt) -> None:
        """Another leader may have given them to the pod, and they must stay out of its log."""
        folder, names = self.home.directory_of(attempt), job.spec_of(attempt).secrets.values()
        if names and not masking.knows(folder):
            values = []
            for name in names:
                with suppress(NotFound):
                    values.append(self.secrets.read(job.submitter.user, name))
            masking.remember(folder, values)

    def _all(self) -> list[Backend]:
        return [*([self._local] if self._local else []), *self.clusters.values()]


def _stranded(attempt: Attempt) -> AttemptEnded:
    message = f"was lost with {attempt.node}, which this server no longer has"
    identity = attempt.job, attempt.role, attempt.index, attempt.number
    return AttemptEnded(*identity, time.time(), Outcome.LOST, message=message)
