"""Starts and stops the private server of a home directory."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(record.pid, number)
        if _wait_until(
            lambda: not (c := home.running_server()) or c.pid != record.pid, _STOP_TIMEOUT
        ):
            return record
    raise Unavailable(f"the server (process {record.pid}) does not stop")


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


def _spawn(home: Home, port: int) -> None:
    # The server runs elsewhere, so a relative entry would mean another directory.
    path = os.pathsep.join(os.path.abspath(entry) for entry in _python_path())  # noqa: PTH100
    with open(home.server_log, "ab", opener=open_private) as log:
        try:
            answer = subprocess.run(
                [sys.executable, "-P", "-m", "muster.server", str(port)],
                env=os.environ | {"MUSTER_HOME": str(home.path), "PYTHONPATH": path},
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
