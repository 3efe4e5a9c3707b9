"""All of a server's backends: which may get a job, and which has an attempt."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from muster.backends import masking
from muster.backends.protocol import Backend, BackendServices, Cluster, Listener
from muster.backends.registry import cluster_backend
from muster.home import Home
from muster.model.backend import Capabilities
from muster.model.cluster import ClusterSpec
from muster.model.errors import Conflict, NotFound, Refused, Unavailable, quoted, suggestion
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node, named_clusters
from muster.model.queue.spec import QueueConfig
from muster.model.reports import ForeignUse, NodesChanged
from muster.model.state.job import Attempt, AttemptEnded, Bar, Job, Outcome, Report, Submitter
from muster.model.views.exec import Command, Write
from muster.model.views.jobs import ClusterStatus


class BackendRouter:
    """Only the control loop changes it. Its methods that read may be used from any thread."""

    def __init__(self, services: BackendServices, built_in: Backend | None = None) -> None:
        self.services = services
        self.installation = ""
        self._built_in = [built_in] if built_in else []
        self._removed = _Removed(services.home)
        self._queues = QueueConfig()
        self._index({})

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._by_name.values())

    def of(self, attempt: Attempt) -> Backend:
        return self._by_name.get(attempt.backend, self._removed)

    def candidates(self, spec: ResolvedJob) -> Sequence[Backend]:
        """A job with an image goes to those that need one, and any other job to the rest.

        If there is none of that sort, the others get it, to run or to refuse. A cluster that places
        tasks itself gets only the jobs that name it.
        """
        usual = self._by_needs_image[spec.image is not None and spec.container is None]
        names = named_clusters(spec.select) if self._placing else ()
        if placing := [self._placing[name] for name in names if name in self._placing]:
            return [*(backend for backend in usual if backend.name in names), *placing]
        return usual

    @property
    def runs_images(self) -> bool:
        """Whether a job with an image is sure to run in it."""
        return all(backend.capabilities.needs_image for backend in self._by_needs_image[True])

    def open(self, listener: Listener) -> None:
        self._listener = listener
        for backend in (*self, self._removed):
            backend.open(listener)

    def close(self) -> None:
        for backend in self:
            backend.close()

    def nodes(self) -> list[Node]:
        return [node for backend in self for node in backend.nodes()]

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        self.services.code.keep_only(jobs, self.services.fence)
        if self.services.archive:
            self.services.archive.take_over()
        by_backend: dict[Backend, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            by_backend[self.of(attempt)].append(attempt)
        backends = self._removed, *self
        return [report for each in backends for report in each.adopt(jobs, by_backend[each])]

    def admit(self, spec: ResolvedJob, queue: str) -> ResolvedJob:
        if candidates := self.candidates(spec):
            is_plain = candidates[0].capabilities.shares_directory and not spec.container
            if spec.image_unused != (unused := is_plain and spec.image is not None):
                spec = spec.replace(image_unused=unused)
            for backend in candidates:
                if backend is candidates[0] or backend.capabilities.places_tasks:
                    spec = backend.admit(spec, queue, candidates)
            return spec
        fix = "add one with `muster clusters add`, or start the server with --local"
        raise Unavailable(f"this server has no cluster yet, and runs no local tasks; {fix}")

    def permit(self, spec: ResolvedJob, queue: str, submitter: Submitter) -> None:
        """Raise Refused unless the user may run this, and the queue on every candidate."""
        if self.services.egress:
            self.services.egress.check(submitter.user, spec)
        for backend in self.candidates(spec):
            is_plain = not (backend.capabilities.needs_image or backend.capabilities.ships_code)
            if spec.pod and self.runs_images and is_plain:
                raise Refused.at(("image",), "a job with `pod` settings needs an image")
            backend.permit(spec, queue, submitter)

    def bars(self, job: Job) -> dict[str, Bar] | None:
        return {b.name: bar for b in self.candidates(job.spec) if (bar := b.bar(job))} or None

    def outages(self, spec: ResolvedJob) -> list[str]:
        """A message for each backend that might run this job but is unreachable."""
        return [outage for backend in self.candidates(spec) if (outage := backend.outage())]

    def stage(self, job: str, spec: ResolvedJob, context: SubmitContext | None) -> None:
        backends = {backend for part in spec.parts for backend in self.candidates(part)}
        if context and context.code:
            self.require_shippable(spec, context.code)
        for backend in backends:
            backend.stage(job, context)
        if context and context.code:
            self.services.code.hold(job, context.code)
        if spec.schedule and any(each.capabilities.shares_directory for each in backends):
            self.services.code.take_at_each_run(job)

    def require_shippable(self, spec: ResolvedJob, digest: str) -> None:
        """A snapshot for local tasks has only source files, and only they can unpack it."""
        shipped = (part for part in spec.parts if part.wants_code_shipped)
        leaves = any(b.capabilities.ships_code for part in shipped for b in self.candidates(part))
        if leaves and self.services.code.is_only_for_local_tasks(digest):
            problem = "its code was kept for this machine, and cannot go to a cluster"
            raise Refused.at((), f"{problem}; submit it anew from its directory")

    def staged(self, job: str) -> SubmitContext | None:
        return next(filter(None, (backend.staged(job) for backend in self)), None)

    def unstage(self, job: str, *, may_rerun: bool = False) -> None:
        self.services.code.release(job)
        for backend in self:
            backend.unstage(job, may_rerun=may_rerun)

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        return self.of(attempt).read_log(attempt, offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        return self.of(attempt).log_size(attempt)

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        return self.of(attempt).tail_log(attempt, limit)

    # The backends that an operator adds and removes.

    def cluster(self, name: str) -> Cluster:
        if backend := self.clusters.get(name):
            return backend
        hint = suggestion(name, self.clusters) if self.clusters else "add one: muster clusters add"
        raise NotFound(f"there is no cluster {quoted(name)}; {hint}")

    def statuses(self) -> list[ClusterStatus]:
        return [backend.status() for _, backend in sorted(self.clusters.items())]

    def clusters_for(self, spec: ResolvedJob) -> list[Cluster]:
        clusters = self.clusters
        return [clusters[each.name] for each in self.candidates(spec) if each.name in clusters]

    def restore(self, installation: str, queues: QueueConfig, specs: Sequence[ClusterSpec]) -> None:
        """Replace the queues and clusters with those from the store."""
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

    def set_cluster(self, spec: ClusterSpec) -> Cluster | None:
        """Returns the backend if it is new. That one does nothing until it has adopted."""
        if backend := self.clusters.get(spec.name):
            if backend.spec != spec:
                backend.configure(spec)
            return None
        backend = cluster_backend(spec)(self.services, spec, self.installation)
        backend.set_queues(self._queues)
        backend.open(self._listener)
        self._index(self.clusters | {spec.name: backend})
        return backend

    def remove_cluster(self, name: str) -> None:
        if backend := self.clusters.get(name):
            self._index({key: other for key, other in self.clusters.items() if key != name})
            backend.close()
            self._listener(NodesChanged((), tuple(node.name for node in backend.nodes())))
            self._listener(ForeignUse(name, {}))

    def _index(self, clusters: dict[str, Cluster]) -> None:
        """Each mapping is replaced and never changed, for the sake of other threads."""
        backends = [*self._built_in, *clusters.values()]
        self.clusters = clusters
        self._by_name = {backend.name: backend for backend in backends}
        self._placing = {b.name: b for b in backends if b.capabilities.places_tasks}
        backends = [each for each in backends if each.name not in self._placing]
        self._by_needs_image = {
            need: [each for each in backends if each.capabilities.needs_image == need] or backends
            for need in (False, True)
        }


class _Removed(Backend):
    """Stands in for any backend that attempts name, and that this server no longer has."""

    name, capabilities = "", Capabilities()

    def __init__(self, home: Home) -> None:
        self._home = home

    def open(self, listener: Listener) -> None:
        self._listener = listener

    def close(self) -> None:
        return

    def nodes(self) -> list[Node]:
        return []

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        return [*map(_lost, attempts)]

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        return "", dict(ports)

    def start(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            self._listener(_lost(launch.attempt))

    def stop(self, attempt: Attempt) -> None:
        return

    def release(self, attempt: Attempt) -> None:
        masking.forget(self._home.directory_of(attempt))

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        raise Conflict(f"{attempt.task} is not running")


def _lost(attempt: Attempt) -> AttemptEnded:
    message = f"was lost with {attempt.node}, which this server no longer has"
    return AttemptEnded(*attempt.identity, time.time(), Outcome.LOST, message=message)
