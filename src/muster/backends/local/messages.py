"""What the server sends to supervisors, and how they wake the server."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from muster.backends.local.accounts import UnixAccount

# Not SIGTERM: `pkill muster` is aimed at the server, and must not stop tasks.
STOP_SIGNAL = signal.SIGUSR1


@dataclass(frozen=True, slots=True)
class ContainerConfig:
    engine: str
    image: str
    writable: list[str]  # paths of this machine, which the container has under the same names
    readable: list[str]
    gpus: list[str]


@dataclass(frozen=True, slots=True)
class CodeConfig:
    snapshot: str | None  # of the code that was submitted
    taken: str | None  # failing that, where the first task to start keeps the code that it finds
    overlay: str  # a directory to make, if the code has changed since
    words: int  # how many at the end of `argv` are the user's command


@dataclass(frozen=True, slots=True)
class TaskConfig:
    """One task to run. It is sent as JSON, maybe by an older server, so fields keep their names."""

    attempt: str
    folder: str  # the attempt's directory
    doorbell: str  # the server's wake-up pipe
    shell_file: str  # holds the submit context
    argv: list[str]
    env: dict[str, str]
    memory_limit: int | None
    timeout: float | None
    grace: float
    log_limit: int
    plan: dict[str, Any] | None = None  # the fields of a `Plan`, if it has data to stage
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    container: ContainerConfig | None = None
    work: str = ""  # a directory for the task, if it has data, packages or a container
    account: UnixAccount | None = None  # None is the server's own
    refusal: str = ""  # why it cannot start, unless an earlier message has started it
    code: CodeConfig | None = None  # None runs whatever is on disk
    script_words: int = 0  # how many at the end of `argv` are a command that begins with <script>
    stops_itself: bool = False  # its first process passes SIGTERM on, after the pod's hooks
    is_first: bool = False  # of its job's tasks, so that it is observed
    is_later_member: bool = False  # of an array, whose quick tasks must stay cheap

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        container, account = fields["container"], fields["account"]
        nested: dict[str, Any] = {
            "container": container and ContainerConfig(**container),
            "code": (code := fields.get("code")) and CodeConfig(**code),
            "account": account and UnixAccount(**account),
        }
        return cls(**fields | nested)

    @property
    def is_plain(self) -> bool:
        """Any other needs a supervisor of its own, which does not yet adopt orphans."""
        return self.plan is None and self.container is None

    @property
    def cause(self) -> str:
        """The file in which Muster's wrappers around the command write why they failed."""
        return f"{self.work}/cause"


def wake_server(pipe: str, attempt: str) -> None:
    """Tell the server, if one is listening, to read an attempt's record again."""
    with suppress(OSError):
        fd = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(fd, f"{attempt}\n".encode())
        finally:
            os.close(fd)
