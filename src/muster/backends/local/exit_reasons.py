"""How a local attempt ended: its outcome, exit code and message."""

from __future__ import annotations

import errno
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from muster import log_files
from muster.backends.local.accounts import acting_as
from muster.backends.local.container import Container
from muster.backends.local.messages import TaskConfig
from muster.model.errors import quoted
from muster.staging.protocol import FAILURE_CODE, Reply

_SHUTDOWN_WINDOW = 30.0
_MAX_CAUSE_LENGTH = 4096
_REFUSED = "muster-refused: "  # begins a cause that a retry would not fix

Verdict = tuple[str, str]  # an outcome and a message


class End(NamedTuple):
    at: float
    outcome: str
    exit_code: int | None
    message: str


def of_exit(at: float, status: int, verdict: Verdict | None, sigterm_at: float | None) -> End:
    """`sigterm_at` is when something else sent the supervisor SIGTERM."""
    outcome, message = verdict or _describe_exit(at, status, sigterm_at)
    exit_code = status if status >= 0 else 128 - status
    return End(at, outcome, exit_code or (FAILURE_CODE if outcome == "failed" else 0), message)


def of_staging(at: float, reply: Reply, problem: str) -> End:
    if reply is Reply.REFUSED:
        return End(at, "cannot_start", FAILURE_CODE, f"could not start: {problem}")
    return End(at, "failed", FAILURE_CODE, f"failed: {problem}")


def of_spawn_error(at: float, error: OSError | ValueError, exit_code: int, problem: str) -> End:
    transient = getattr(error, "errno", None) in (errno.EAGAIN, errno.ENOMEM, errno.ENFILE)
    return End(
        at, "lost" if transient else "cannot_start", exit_code, f"could not start: {problem}"
    )


def wrapper_failure(config: TaskConfig, container: Container | None) -> Verdict | None:
    """The verdict, if what failed was a wrapper around the command, or its container."""
    if cause := _cause(config):
        if cause.startswith(_REFUSED):
            return "cannot_start", f"could not start: {cause.removeprefix(_REFUSED)}"
        return "failed", f"failed: {cause}"
    if container and not container.began:
        lines = log_files.tail(Path(config.folder), 1024).decode(errors="replace").splitlines()
        # Docker ends its errors with a pointer to its help.
        errors = [line for line in lines if line and not line.startswith(("See '", "Run '"))]
        return "cannot_start", ": ".join(["could not start its container", *errors[-1:]])
    if container and container.was_out_of_memory():
        return "out_of_memory", "was killed: it ran out of memory"
    return None


def explain_spawn_error(error: OSError | ValueError, config: TaskConfig) -> tuple[int, str]:
    """The exit code that a shell would give, and the problem in words."""
    program = config.argv[0]
    if not isinstance(error, OSError):
        return 126, str(error)
    if error.filename not in (None, program):
        return 126, f"cannot use {str(error.filename)!r}: {error.strerror}"
    if error.errno == errno.ENOENT:
        hint = "; a list or `--` runs no shell, so split it into words" if " " in program else ""
        return 127, f"command not found: {quoted(program)}{hint}"
    hints = {errno.EACCES: "; is it executable?", errno.ENOEXEC: "; does it start with `#!`?"}
    return 126, f"cannot run {quoted(program)}: {error.strerror}{hints.get(error.errno or 0, '')}"


def _cause(config: TaskConfig) -> str:
    """The task could have put anything in the file's place, such as a link or a pipe."""
    if config.work:
        with suppress(OSError), acting_as(config.account):
            fd = os.open(config.cause, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                return os.read(fd, _MAX_CAUSE_LENGTH).decode(errors="replace").strip()
            finally:
                os.close(fd)
    return ""


def _describe_exit(at: float, status: int, sigterm_at: float | None) -> Verdict:
    if status >= 0:
        return "failed" if status else "succeeded", f"exited with code {status}"
    shutting_down = sigterm_at and at - sigterm_at < _SHUTDOWN_WINDOW
    if status == -signal.SIGTERM and shutting_down:
        return "lost", "was sent SIGTERM along with its supervisor, as when a machine shuts down"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else str(-status)
    return "failed", f"was killed by signal {name}"
