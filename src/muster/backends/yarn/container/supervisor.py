"""Runs one task to its end, and leaves its log and its exit code in HDFS. It needs no server."""

from __future__ import annotations

import math
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

from muster.backends.yarn.container.gate import open_gate
from muster.backends.yarn.container.processes import Processes
from muster.backends.yarn.layout import OUT_OF_MEMORY, WRAP_UP, Exit, How, Orders
from muster.backends.yarn.webhdfs import WebHdfs
from muster.model.errors import Unavailable
from muster.staging.plan import Plan
from muster.staging.protocol import Request

if TYPE_CHECKING:
    from muster.backends.yarn.container.data import Data

_LOOK_EVERY = 0.5
_SLOWEST_SHIPPING = 5.0  # seconds between two appends to a long task's log
_LOG_PIECE = 8 << 20
_REFUSALS = 120.0  # for how long to try again when HDFS says no: a broken write's lease lasts 60 s
_SAVING = 600.0  # what a task that was stopped has to store its data, after its grace
_KILLED, _NOT_FOUND, _NOT_EXECUTABLE = 137, 127, 126

T = TypeVar("T")


def persist(action: Callable[[], T]) -> T:
    """Outlasts an outage of HDFS."""
    refused_at = math.inf
    while True:
        try:
            return action()
        except (Unavailable, OSError) as error:
            print(f"muster: HDFS: {error}", file=sys.stderr, flush=True)
            refused_at = (
                min(refused_at, time.monotonic()) if isinstance(error, OSError) else math.inf
            )
            if time.monotonic() > refused_at + _REFUSALS:
                raise
            time.sleep(2)


class Supervisor:
    def __init__(self, hdfs: WebHdfs, path: str, orders: Orders) -> None:
        """The names of the task's files in HDFS begin with `path`."""
        self._hdfs, self._path, self._orders = hdfs, path, orders
        self._log_file = Path("task.log").absolute()
        self._log = self._log_file.open("ab", buffering=0)
        self._processes = Processes()
        self._memory: deque[int] = deque([0], maxlen=4)
        self._began = time.monotonic()
        self._shipped: int | None = None  # unknown at first, and after a failure
        self._shipping, self._deciding = threading.Lock(), threading.Lock()
        self._has_begun = self._has_ended = self._wraps_up = False
        self._stop: How | None = None
        self._kill_at = math.inf

    def run(self, file_system: str, identity: Mapping[str, str]) -> NoReturn:
        signal.signal(signal.SIGTERM, self._on_kill)
        for work in (self._keep_time, self._keep_in_touch):
            threading.Thread(target=work, daemon=True).start()
        os.environ.update(self._orders.env)  # fsspec reads it when it is imported
        from muster.backends.yarn.container import storage
        from muster.backends.yarn.container.data import Data

        storage.register(self._hdfs, file_system, identity)
        data = Data(Plan.from_fields(self._orders.plan), self._orders.followed, self._say)
        self._leave(self._check_node() or data.prepare() or self._run_command(data))

    def _check_node(self) -> Exit | None:
        orders = self._orders
        if orders.needs_docker and not any(
            map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))
        ):
            problem = "YARN ran it outside its image, since Docker is off there; leave out `image`"
            return Exit(How.CANNOT_START, None, f"could not start: {problem}")
        try:
            for port in orders.ports:
                socket.create_server(("", port)).close()
            if orders.gate:
                open_gate(*orders.gate, orders.ports)
        except OSError as error:
            return Exit(How.LOST, None, f"found one of its ports taken: {error.strerror}")
        Path(os.environ["MUSTER_CHECKPOINT_DIR"]).parent.mkdir(parents=True, exist_ok=True)
        return None

    def _run_command(self, data: Data) -> Exit:
        argv = self._orders.argv
        Path(os.environ["MUSTER_CHECKPOINT_DIR"]).mkdir(exist_ok=True)
        os.chdir("work")
        os.environ["MUSTER_STARTED_AT"] = str(int(time.time() - time.monotonic() + self._began))
        try:
            with self._deciding:
                self._has_begun = True
                command = self._processes.start(
                    argv, os.environ | {"PWD": str(Path.cwd())}, self._log
                )
        except OSError as error:
            data.ask(Request.LEAVE)
            is_missing = isinstance(error, FileNotFoundError)
            problem = "command not found" if is_missing else str(error.strerror).lower()
            code = _NOT_FOUND if is_missing else _NOT_EXECUTABLE
            return Exit(How.CANNOT_START, code, f"could not start: {problem}: {argv[0]!r}")
        status = command.wait()
        with self._deciding:
            self._has_ended, stop = True, self._stop
        if stop is None:
            self._processes.signal(signal.SIGTERM)
        self._processes.end(min(self._kill_at, time.monotonic() + self._orders.grace))
        code = 128 - status if status < 0 else status
        if self._wraps_up if stop is How.STOPPED else stop is None and code == 0:
            return data.ask(Request.FINISH) or Exit(stop or How.OWN, code)
        data.ask(Request.ABANDON if code == _KILLED else Request.LEAVE)
        # Where YARN uses cgroups the kernel kills it, and other pages count towards the limit too.
        if (stop, code) == (None, _KILLED) and self._most_memory() > 0.9 * self._orders.memory:
            return Exit(How.OUT_OF_MEMORY, code, "was killed: it ran out of memory")
        return Exit(stop or How.OWN, code)

    def _leave(self, end: Exit) -> NoReturn:
        with suppress(OSError):  # the exit code matters more
            persist(self._ship)
        persist(lambda: self._hdfs.publish(f"{self._path}.exit", end.encode()))
        os._exit(int(end.how is not How.STOPPED and end.code != 0))

    def _keep_time(self) -> None:
        """Apart from all that may wait for HDFS."""
        while True:
            self._memory.append(self._processes.memory())
            now = time.monotonic()
            if now > self._began + (self._orders.timeout or math.inf):
                self._tell(How.TIMED_OUT)
            if now > self._kill_at:
                self._processes.signal(signal.SIGKILL)
            if now > self._kill_at + _SAVING:
                self._leave(Exit(How.LOST, None, "was stopped before its data was stored"))
            time.sleep(_LOOK_EVERY)

    def _keep_in_touch(self) -> None:
        ship_at = 0.0
        while True:
            age = time.monotonic() - self._began
            with suppress(Unavailable, OSError):
                if not self._stop and (why := self._hdfs.listing(f"{self._path}.stop")):
                    self._wraps_up = WRAP_UP in why
                    self._tell(How.STOPPED)
                if age >= ship_at:
                    ship_at = age + min(age / 60, _SLOWEST_SHIPPING)
                    self._ship()
            time.sleep(min(_LOOK_EVERY + age / 600, 2))

    def _tell(self, how: How) -> None:
        with self._deciding:
            if self._stop or self._has_ended:
                return
            self._stop, self._kill_at = how, time.monotonic() + self._orders.grace
            if not self._has_begun:
                self._leave(Exit(how, 128 + signal.SIGTERM))
            self._processes.signal(signal.SIGTERM)

    def _on_kill(self, *_: object) -> None:
        """YARN's SIGKILL follows in a quarter of a second. It does not say why."""
        used = self._most_memory()
        self._processes.signal(signal.SIGKILL)
        why = OUT_OF_MEMORY if used > self._orders.memory else "other"
        with suppress(Unavailable, OSError):
            self._hdfs.make_directory(f"{self._path},killed,{why}")
            self._ship()
        os._exit(128 + signal.SIGTERM)

    def _most_memory(self) -> int:
        return max(*self._memory, self._processes.memory())

    def _ship(self) -> None:
        remote = f"{self._path}.log"
        with self._shipping, self._log_file.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while (self._shipped or 0) < size:
                offset, self._shipped = self._shipped, None
                if offset is None:
                    offset = self._hdfs.status(remote)["length"] if self._hdfs.exists(remote) else 0
                piece = os.pread(file.fileno(), _LOG_PIECE, offset)
                (self._hdfs.append if offset else self._hdfs.write)(remote, piece)
                self._shipped = offset + len(piece)

    def _say(self, text: str) -> None:
        self._log.write(f"muster: {text}\n".encode(errors="backslashreplace"))
