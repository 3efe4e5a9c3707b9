"""What passes between the server and supervisors: orders one way, a doorbell the other."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from muster.backends.local.accounts import UnixAccount

# Not TERM: `pkill muster` is aimed at the server, and must not stop tasks.
STOP_SIGNAL = signal.SIGUSR1


@dataclass(frozen=True, slots=True)
class ContainerOrder:
    engine: str
    image: str
    writable: list[str]  # paths of this machine, which the container has under the same names
    readable: list[str]
    gpus: list[int]


@dataclass(frozen=True, slots=True)
class Order:
    """One task to run. The submitter's environment is in a file that it names."""

    attempt: str
    folder: str
    doorbell: str
    shell_file: str
    argv: list[str]
    env: dict[str, str]
    memory_limit: int | None
    timeout: float | None
    grace: float
    log_limit: int
    plan: dict[str, Any] | None = None  # the fields of a `Plan`, if it has data to stage
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    container: ContainerOrder | None = None
    work: str = ""  # a folder that the task may write to, if it has provisions
    account: UnixAccount | None = None  # None is the server's own
    refusal: str = ""  # why it cannot start, unless an earlier order has started it

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        container, account = fields["container"], fields["account"]
        nested: dict[str, Any] = {
            "container": container and ContainerOrder(**container),
            "account": account and UnixAccount(**account),
        }
        return cls(**fields | nested)

    @property
    def is_plain(self) -> bool:
        """Any other needs a supervisor of its own, which does not yet adopt orphans."""
        return self.plan is None and self.container is None

    @property
    def cause(self) -> str:
        """Where Muster's wrappers around the command leave the reason for which they gave up."""
        return f"{self.work}/cause"


def ring(doorbell: str, attempt: str) -> None:
    """Tell the server, if one is listening, to read an attempt's record again."""
    with suppress(OSError):
        fd = os.open(doorbell, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(fd, f"{attempt}\n".encode())
        finally:
            os.close(fd)
