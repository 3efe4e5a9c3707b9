"""One such cluster, as the control loop sees it.

The scheduler plans on the cluster's nodes, so that sizes and quotas are checked as anywhere. The
cluster then decides when and where a run starts, and its tasks are moved to those nodes.
"""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import Any, ClassVar, Generic, TypeVar

from muster.backends.placing.runs import host_of
from muster.backends.placing.tracker import Tracker
from muster.backends.protocol import BackendServices, Cluster, Listener
from muster.model.cluster import ClusterSpec, Demand
from muster.model.errors import Conflict, InvalidInput, MusterError, NotFound, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.reports import NodesChanged
from muster.model.state.job import Attempt, Job, Report, Submitter
from muster.model.views.jobs import ClusterStatus, Finding

_FIRST_PORT, _PORTS = 20_000, 12_000  # below those that Linux hands out
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # between two looks at the files
_RETRY_AFTER = 5.0
_NODES_EVERY = 300.0

T = TypeVar("T", bound=Tracker[Any])
logger = logging.getLogger(__name__)


def port_of(attempt: Attempt, position: int) -> int:
    """Nodes are shared and nothing reserves a port, so each is as good as drawn by chance."""
    return _FIRST_PORT + (zlib.crc32(attempt.name.encode()) + position) % _PORTS


class PlacingBackend(Cluster, Generic[T]):
    """Calls return at once. The work is done on an event loop that this cluster has to itself."""

    tracker_type: type[T]
    remedy: ClassVar[str]  # if it does not answer

    def __init__(self, services: BackendServices, spec: ClusterSpec, installation: str) -> None:
        self.name, self.spec = spec.name, spec
        self._services, self._home = services, services.home
        self._installation = installation
        self._nodes: dict[str, Node] = {}  # replaced, never changed: any thread may read it
        self._version = ""
        self._problem: str | None = None
        self._lost_at: float | None = None
        self._looked_at = -math.inf
        self._is_adopted = False

    @abstractmethod
    async def _connect(self, spec: ClusterSpec) -> tuple[str, Sequence[Node]]:
        """Its version and its nodes. Raises Unavailable."""

    @abstractmethod
    async def _follow(self) -> bool:
        """Take each run a step further. True if anything happened. Raises Unavailable."""

    async def _disconnect(self) -> None:
        return

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._tracker = self.tracker_type(self._services, self.spec, listener)
        ready: Future[None] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run(ready)), name=f"cluster-{self.name}", daemon=True
        )
        self._thread.start()
        ready.result()

    def close(self) -> None:
        with suppress(RuntimeError):
            self._soon(self._work.cancel)
        self._thread.join()

    def configure(self, spec: ClusterSpec) -> None:
        def apply() -> None:
            self._tracker.spec, self._looked_at = spec, -math.inf

        self.spec = spec
        self._soon(apply)

    def set_queues(self, config: QueueConfig) -> None:
        return

    def set_demand(self, demand: list[Demand]) -> None:
        return

    @staticmethod
    def check_settings(spec: ClusterSpec) -> None:
        return

    async def diagnose(self) -> list[Finding]:
        problem = self._problem or self._tracker.problem
        return [Finding(cluster=self.name, check="answers", problem=problem, remedy=self.remedy)]

    def is_connecting(self) -> bool:
        return not (self._nodes or self._problem)

    def outage(self) -> str | None:
        if self._problem:
            return f"cluster {self.name} is unreachable: {self._problem}"
        return f"cluster {self.name} has not answered yet" if self.is_connecting() else None

    def is_open_to(self, namespace: str, queue: str) -> bool:
        return False

    def is_idle(self) -> bool:
        return not self._tracker.runs

    def is_clean(self) -> bool:
        return self._tracker.is_clean

    def is_log_reachable(self, attempt: Attempt) -> bool:
        return self._problem is None

    def status(self) -> ClusterStatus:
        state = "drained" if self.spec.drained else "ready"
        if self.outage():
            state = "unreachable" if self._problem else "connecting"
        return ClusterStatus(
            name=self.name,
            state=state,
            reason=self._problem or "",
            since=datetime.fromtimestamp(self._lost_at, UTC) if self._lost_at else None,
            version=self._version,
            nodes=len(self._nodes),
            ready_nodes=sum(node.ready for node in self.nodes()),
            tasks=sum(len(run.tasks) for run in [*self._tracker.runs.values()]),
            spec=self.spec.dump(),
        )

    def nodes(self) -> list[Node]:
        return [*self._nodes.values()]

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        """Returns no reports: they go to the listener, once the cluster has answered."""

        def apply() -> None:
            self._tracker.adopt(live)
            self._is_adopted = True

        live = [(jobs[a.job], copy(a), self._secrets_of(jobs[a.job])) for a in attempts]
        self._soon(apply)
        return []

    def permit(self, spec: ResolvedJob, queue: str, submitter: Submitter) -> None:
        assert self.spec.account is not None
        shared = self._services.egress
        if shared and submitter.user != (owner := self.spec.account.user or shared.operator):
            problem = f"cluster {self.name} runs jobs under the account of {owner}"
            raise Refused.at(("select",), f"{problem}; an operator can add it with yours")

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        free = (port_of(attempt, position) for position in count())
        return host_of(attempt), {name: port or next(free) for name, port in ports.items()}

    def start(self, launches: Sequence[Launch]) -> None:
        job = launches[0].job
        try:
            self.permit(job.spec, job.queue, job.submitter)
            self._soon(self._tracker.start, launches, self._services.secrets.of_job(job))
        except (InvalidInput, NotFound) as error:
            self._soon(self._tracker.refuse, launches, str(error))

    def stop(self, attempt: Attempt) -> None:
        self._soon(self._tracker.stop, attempt)

    def release(self, attempt: Attempt) -> None:
        self._soon(self._tracker.release, attempt)

    def check_update(self, job: Job, updated: Job, live: Sequence[Attempt]) -> None:
        if live and (updated.spec.timeout or math.inf) > (job.spec.timeout or math.inf):
            fix = "suspend the job, change its timeout, and resume it"
            raise Conflict(f"cluster {self.name} cannot raise a running job's time limit; {fix}")

    def _secrets_of(self, job: Job) -> Mapping[str, str]:
        with suppress(NotFound):
            return self._services.secrets.of_job(job)
        return {}

    def _soon(self, function: Callable[..., object], *arguments: Any) -> None:
        def call() -> None:
            function(*arguments)
            self._woken.set()

        self._loop.call_soon_threadsafe(call)

    async def _run(self, ready: Future[None]) -> None:
        self._loop, self._woken = asyncio.get_running_loop(), asyncio.Event()
        self._work = asyncio.create_task(self._keep_up())
        ready.set_result(None)
        await asyncio.wait([self._work])
        await self._disconnect()

    async def _keep_up(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            self._woken.clear()
            try:
                is_busy = await self._step()
                pause = _SHORTEST_PAUSE if is_busy else min(pause * 1.3, _LONGEST_PAUSE)
            except Exception as error:
                if str(error) != self._problem:
                    is_bug = not isinstance(error, MusterError)
                    logger.warning("cluster %s: %s", self.name, error, exc_info=is_bug)
                self._problem, self._lost_at = str(error), self._lost_at or time.time()
                self._publish([replace(node, ready=False) for node in self.nodes()])
                await asyncio.sleep(_RETRY_AFTER)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()
                pause = _SHORTEST_PAUSE

    async def _step(self) -> bool:
        if self._problem or time.monotonic() > self._looked_at + _NODES_EVERY:
            self._looked_at = time.monotonic()
            self._version, nodes = await self._connect(self._tracker.spec)
            self._publish(nodes)
            self._problem = self._lost_at = None
        self._services.fence.check()
        return self._is_adopted and await self._follow()

    def _publish(self, nodes: Sequence[Node]) -> None:
        before, self._nodes = self._nodes, {node.name: node for node in nodes}
        changed = tuple(node for node in nodes if node != before.get(node.name))
        if (gone := tuple(before.keys() - self._nodes.keys())) or changed:
            self._listener(NodesChanged(changed, gone))
