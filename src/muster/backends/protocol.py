"""What a backend is given, and what is asked of it. Every call is safe to repeat."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from muster import log_files
from muster.backends.code import CodeStore
from muster.backends.secrets import Secrets
from muster.home import Home
from muster.model.auth.egress_policy import EgressPolicy
from muster.model.backend import Capabilities
from muster.model.cluster import ClusterSpec, Demand
from muster.model.errors import Conflict, Problem
from muster.model.ha import NO_FENCE, Fence
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node
from muster.model.proxy_routes import Way
from muster.model.queue.spec import QueueConfig
from muster.model.reports import BackendEvent
from muster.model.state.job import Attempt, Bar, Job, Report, Submitter
from muster.model.views.exec import Command, Write
from muster.model.views.jobs import ClusterStatus, Finding
from muster.staging.protocol import Fault

Listener = Callable[[BackendEvent], None]


class LogSource(Protocol):
    """May be used from any thread."""

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        """Output from `offset` on, and where it starts: later, if some of it was dropped."""

    def log_size(self, attempt: Attempt) -> int:
        """The offset just after the last byte that is kept."""

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        """The last bytes of an attempt's output."""


class LogArchive(Protocol):
    """Copies the logs in attempts' directories to where they outlive this server."""

    def take_over(self) -> None:
        """Learn how far other servers got with the logs of live attempts. It reads the store."""

    def watch(self, directory: Path) -> None:
        """The log is about to be written to. It goes on from what is archived of it."""

    def seal(self, directory: Path) -> Future[None]:
        """The log is complete. The future is done once copying it has been tried."""


@dataclass(frozen=True, slots=True)
class BackendServices:
    """What a server gives each backend when it makes it."""

    home: Home
    secrets: Secrets
    code: CodeStore
    log_limit: int = log_files.DEFAULT_LIMIT
    archive: LogArchive | None = None
    fence: Fence = NO_FENCE
    egress: EgressPolicy | None = None  # None on a private server


@dataclass(frozen=True, slots=True)
class StorageProbe:
    """How the server can try a job's inputs and outputs as its tasks would."""

    env: tuple[tuple[str, str], ...]
    refuses: tuple[Fault, ...]  # the faults that a task would be sure to meet too
    locations: re.Pattern[str] | None = None  # those that it may try, if not all
    process: Mapping[str, Any] = field(default_factory=dict, compare=False)  # for `Popen`


class Backend(LogSource, Protocol):
    """A backend inherits from this, and keeps the methods that have a body if they suit it."""

    name: str  # as its nodes and attempts give it
    capabilities: Capabilities
    _home: Home  # logs lie there in one layout, so they can be read after their backend has gone

    def open(self, listener: Listener) -> None:
        """Begin to report. The listener may be called from any thread."""

    def close(self) -> None:
        """Stop reporting. Tasks run on."""

    def nodes(self) -> list[Node]: ...

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        """Track exactly these unfinished jobs and live attempts, and report what they did."""

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
        """Complete a job for all the backends that may get it, this one too, or raise Refused."""
        return spec

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        """Choose a host, and a number for each port that is 0, before the attempt is stored."""

    def start(self, launches: Sequence[Launch]) -> None:
        """Start these tasks together. One that was ever started or stopped is left alone."""

    def stop(self, attempt: Attempt) -> None:
        """Send SIGTERM, then SIGKILL after the grace period. An ended report follows."""

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        """Run a command beside a task, on the caller's event loop, and return its exit code."""

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        return log_files.read(self._home.directory_of(attempt), offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        return log_files.size(self._home.directory_of(attempt))

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        return log_files.tail(self._home.directory_of(attempt), limit)

    def pack_checkpoints(self, job: Job) -> AsyncIterator[bytes]:
        """Its checkpoint directory as a tar archive, or nothing if it has none."""
        raise Conflict(f"only a job can read the checkpoints of {job.spec.name} ({job.id})")

    def release(self, attempt: Attempt) -> None:
        """The attempt's end has been stored, so what kept its exit code may go."""
        return

    def check_update(self, job: Job, updated: Job, live: Sequence[Attempt]) -> None:
        """Raise unless the job and its live tasks can take this timeout, priority and queue."""
        return

    def set_timeout(self, attempts: Sequence[Attempt], timeout: float | None) -> None:
        """Replace the timeout that these tasks keep by themselves, for when no server runs."""
        return

    def permit(self, spec: ResolvedJob, queue: str, submitter: Submitter) -> None:
        """Raise Refused unless this user and this queue may run the job here."""
        return

    def bar(self, job: Job) -> Bar | None:
        """Where a new job cannot run for now. Changes to that are reported."""
        return None

    def preflight(
        self, spec: ResolvedJob, context: SubmitContext | None, waits: bool
    ) -> Iterable[Problem]:
        """What its tasks are known to lack. If the job `waits`, files may yet be made."""
        return ()

    def storage_probe(
        self, spec: ResolvedJob, context: SubmitContext | None, user: str, env: Mapping[str, str]
    ) -> StorageProbe | None:
        """None if only a task can tell. `env` has the job's variables and secrets."""
        return None

    def stage(self, job: str, context: SubmitContext | None) -> None:
        """Durably keep what a job's tasks will need, before the job is stored."""
        return

    def staged(self, job: str) -> SubmitContext | None:
        """What `stage` kept of the submit context."""
        return None

    def unstage(self, job: str, *, may_rerun: bool = False) -> None:
        """The job has finished. Its logs and checkpoints stay, and what a rerun would need."""
        return

    def uid_of(self, user: str) -> int | None:
        """The account on the server's machine that the user's tasks run under, if it is theirs."""
        return None

    def is_connecting(self) -> bool:
        """It has neither listed its nodes yet, nor failed to."""
        return False

    def outage(self) -> str | None:
        """Why it is unreachable, if it is."""
        return None

    def is_log_reachable(self, attempt: Attempt) -> bool:
        """Whether the task's output would reach the server now."""
        return True

    def has_log(self, attempt: Attempt) -> bool:
        """Whether the task has a log to archive. An external workload keeps its own."""
        return not attempt.adopted

    def tunnel_address(self, job: Job, attempt: Attempt) -> Way:
        """How the proxy connects to the task. None if on the server's loopback."""
        return None

    def service_address(self, job: Job, attempt: Attempt) -> str | None:
        """Where tasks on the backend's own network find the attempt's role."""
        return None


class Cluster(Backend, Protocol):
    """A backend that an operator adds and removes while the server runs."""

    spec: ClusterSpec

    def __init__(self, services: BackendServices, spec: ClusterSpec, installation: str) -> None: ...

    @staticmethod
    def check_settings(spec: ClusterSpec) -> None:
        """Raise InvalidInput for what is wrong without asking the cluster."""

    @staticmethod
    async def check_access(spec: ClusterSpec, known: Sequence[Cluster]) -> ClusterSpec:
        """Raise InvalidInput unless the cluster answers and is new. Returns it as to be stored."""

    def configure(self, spec: ClusterSpec) -> None: ...

    def set_queues(self, config: QueueConfig) -> None: ...

    def status(self) -> ClusterStatus: ...

    async def diagnose(self) -> list[Finding]:
        """Whether it answers, and allows all that Muster needs of it."""

    def set_demand(self, demand: list[Demand]) -> None:
        """Show the cluster's autoscaler this demand, and no other."""

    def is_open_to(self, namespace: str, queue: str) -> bool:
        """Whether external workloads in this namespace may name this queue."""

    def is_idle(self) -> bool:
        """Whether it has no task. It may be called from any thread."""

    def is_clean(self) -> bool:
        """Whether nothing of Muster's is left that the cluster would not remove by itself."""
