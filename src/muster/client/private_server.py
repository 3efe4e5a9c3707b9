"""Starts and stops the private server of a home directory."""

from __future__ import annotations

import fcntl
import math
import operator
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from muster.client.submit_context import LIMITS
from muster.home import Home, ServerRecord, open_private
from muster.model.errors import InvalidInput, Problem, Unavailable

_START_TIMEOUT = 120.0
_STOP_TIMEOUT = 15.0


def ensure_running(home: Home, port: int = 0) -> ServerRecord:
    """However many processes call this at once, one server starts."""
    if record := _serving(home):
        return record
    if _inside_task_of(home):
        # A server started here would descend from the task, and end with it.
        _wait_until(lambda: _serving(home) is not None, 30)
    else:
        with _start_lock(home):
            if _after_startup(home) is None:
                _spawn(home, port)
    if record := _serving(home):
        return record
    raise Unavailable(f"no server runs in {home.path}; see {home.server_log}")


def stop(home: Home) -> ServerRecord | None:
    """Stop the server, if there is one, and return once it is gone. Its tasks keep running."""
    _wait_until(lambda: not (record := home.running_server()) or bool(record.pid), _STOP_TIMEOUT)
    record = home.running_server()
    if record is None or not record.pid:
        return None
    if not home.is_served_by(record.pid) and home.running_server() == record:
        where = f"on {record.host}" if record.host else "on another machine"
        raise Unavailable(f"the server runs {where}, or in another container; stop it there")
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(record.pid, number)
            os.kill(record.pid, signal.SIGCONT)
        if _wait_until(
            lambda: not (c := home.running_server()) or c.pid != record.pid, _STOP_TIMEOUT
        ):
            return record
    raise Unavailable(f"the server (process {record.pid}) does not stop")


def restart_if_confined(home: Home) -> None:
    """A server that a more confined shell has started could not give tasks what this one has.

    It starts again with the settings that it had. Jobs do not notice.
    """
    if sys.platform != "linux" or not (record := _serving(home)) or _inside_task_of(home):
        return
    with suppress(OSError):
        if not (_is_more_confined(record.pid) and home.is_served_by(record.pid)):
            return
        process = Path(f"/proc/{record.pid}")
        if b"muster.server" not in (process / "cmdline").read_bytes().split(b"\0"):
            return  # someone runs it in the foreground
        entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
        env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
        with _start_lock(home):
            if _serving(home) == record:
                stop(home)
                _spawn(home, 0, env)


def _is_more_confined(pid: int) -> bool:
    """In every way, or two shells would take turns at restarting it."""

    def freedoms(of: int) -> list[float]:
        hard = (resource.prlimit(of, kind)[1] for kind in LIMITS.values())
        cpus, nice = len(os.sched_getaffinity(of)), os.getpriority(os.PRIO_PROCESS, of)
        return [cpus, -nice, *(math.inf if n == resource.RLIM_INFINITY else n for n in hard)]

    theirs, ours = freedoms(pid), freedoms(0)
    return theirs != ours and all(map(operator.le, theirs, ours))


def _serving(home: Home) -> ServerRecord | None:
    record = home.running_server()
    return record if record and record.url else None


def _after_startup(home: Home) -> ServerRecord | None:
    """The server, once one that is starting has either come up or given up."""
    _wait_until(lambda: not (record := home.running_server()) or bool(record.url), 60)
    return home.running_server()


@contextmanager
def _start_lock(home: Home) -> Iterator[None]:
    home.create()
    try:
        with open(home.start_lock, "ab", opener=open_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Unavailable(f"cannot start a server in {home.path}: {error.strerror}") from None


def _spawn(home: Home, port: int, env: Mapping[str, str] | None = None) -> None:
    # The server runs elsewhere, so a relative entry would mean another directory.
    path = os.pathsep.join(os.path.abspath(entry) for entry in _python_path())  # noqa: PTH100
    with open(home.server_log, "ab", opener=open_private) as log:
        try:
            answer = subprocess.run(
                [sys.executable, "-P", "-m", "muster.server", str(port)],
                env=env or os.environ | {"MUSTER_HOME": str(home.path), "PYTHONPATH": path},
                cwd=home.path,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                timeout=_START_TIMEOUT,
                check=False,
            ).stdout.decode(errors="replace")
        except subprocess.TimeoutExpired:
            answer = ""
    word, _, problem = answer.partition(" ")
    if word == "invalid":
        raise InvalidInput(Problem(problem))
    if word != "ready" and _after_startup(home) is None:
        raise Unavailable(problem or f"the server did not start; see {home.server_log}")


def _python_path() -> list[str]:
    return [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _inside_task_of(home: Home) -> bool:
    return os.environ.get("MUSTER_CHECKPOINT_DIR", "").startswith(f"{home.jobs}{os.sep}")


def _wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
