"""What the control loop asks of a backend. Every call is safe to repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch, SubmitContext
from muster.model.node import Node
from muster.model.reports import BackendEvent
from muster.model.state.job import Attempt, Job, Report
from muster.model.views.exec import Command, Write

Listener = Callable[[BackendEvent], None]


class LogSource(Protocol):
    """May be used from any thread."""

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        """Output from `offset` on, and where it starts: later, if some of it was dropped."""

    def log_size(self, attempt: Attempt) -> int:
        """The offset just after the last byte that is kept."""

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        """The last bytes of an attempt's output."""


class LogKeeper(Protocol):
    """Copies the logs in attempts' folders to where they outlive this server."""

    def take_over(self) -> None:
        """Learn how far other servers got with the logs of live attempts. It reads the store."""

    def watch(self, folder: Path) -> None:
        """The log is about to be written to. It goes on from what is archived of it."""

    def seal(self, folder: Path) -> Future[None]:
        """The log is whole. The future is done once copying it has been tried."""


class Backend(LogSource, Protocol):
    def open(self, listener: Listener) -> None:
        """Begin to report. The listener may be called from any thread."""

    def close(self) -> None:
        """Stop reporting. Tasks run on."""

    def nodes(self) -> list[Node]: ...

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        """Take the unfinished jobs and their live attempts as all there is; say what they did."""

    def admit(self, spec: ResolvedJob) -> ResolvedJob:
        """Fill in the defaults that depend on this backend, or raise Refused."""

    def stage(self, job: str, shell: SubmitContext | None) -> None:
        """Durably keep what a job's tasks will need, before the job is stored."""

    def unstage(self, job: str) -> None:
        """The job has finished. Its logs and checkpoints stay."""

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        """Choose a host, and a number for each port that is 0, before the attempt is stored."""

    def start(self, launches: Sequence[Launch]) -> None:
        """Start these tasks together. One that was ever started or stopped is left alone."""

    def stop(self, attempt: Attempt) -> None:
        """Send TERM, then KILL after the grace period. An ended report follows."""

    def release(self, attempt: Attempt) -> None:
        """The attempt's end has been stored, so what kept its exit code may go."""

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        """Run a command beside a task, on the caller's event loop, and return its exit code."""
