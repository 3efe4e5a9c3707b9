"""The future of a call that runs as a job."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import TypeVar

from muster.model.errors import MusterError

T = TypeVar("T")


class JobFailed(MusterError):
    """A call neither returned nor raised: it was killed, timed out or cancelled, or never began."""


class JobLost(MusterError, BrokenExecutor):
    """The executor can no longer read the state of a call's job."""


class RemoteTraceback(Exception):
    """The `__cause__` of what a call raised, so that Python prints where it happened."""


class JobFuture(Future[T]):
    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__()
        self.job: str | None = None
        """The id of its job, once the server has that."""
        self.killed = False
        self._wake = wake

    def cancel(self) -> bool:
        cancelled = super().cancel()
        self._wake()
        return cancelled

    def kill(self) -> None:
        """Like `cancel`, but it also stops a running call, whose result is then JobFailed."""
        self.killed = True
        self.cancel()
