"""Runs one job step, and exits as Slurm's `srun` would."""

from __future__ import annotations

import hmac
import json
import math
import os
import queue
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

from . import bootstrap, environment, steps, syntax
from .channel import BYTES, KEY, Channel, in_background
from .layout import Layout, Share
from .request import Request, read
from .streams import Output

_FOLDER = Path(__file__).parents[1]
_FORWARDED = ("ALRM", "HUP", "INT", "QUIT", "TERM", "URG", "USR1", "USR2", "XCPU")
_KILL_WAIT = 30.0  # from SIGTERM to SIGKILL, as Slurm's default


class _Step:
    def __init__(self, request: Request, job: Sequence[Share]) -> None:
        self._request = request
        self._first = job[0].node
        self._limit = syntax.seconds(request.options.get("time", ""))
        self._wait = request.number("wait", 0)
        self._number, self._layout = steps.claim(_FOLDER, request, job)
        self._commands = _commands(request, self._layout)
        self._mpi = bootstrap.needs_mpirun(request, self._commands)
        local = self._first.startswith("127.")
        self._listener = socket.create_server(("127.0.0.1" if local else "", 0), backlog=1024)
        self._events: queue.Queue[list[Any]] = queue.Queue(64)
        self._channels: list[Channel] = []
        self._fed = threading.Semaphore(0)
        self._codes: dict[int, int] = {}
        self._stop_at = self._kill_at = math.inf
        self._pending_signals: list[int] = []
        self._step = self._describe(has_gpus=any(share.gpus for share in job))
        self._envs = [environment.of_task(self._layout, task) for task in self._layout.tasks]
        whole = [{**self._step["env"], **env} for env in self._envs]
        self._output = Output(request, whole, self._step["directory"])
        self._source = request.options.get("input", "all")
        is_file = self._source not in ("all", "none") and not self._source.isdecimal()
        self._input = os.open(self._source, os.O_RDONLY) if is_file else 0

    def _describe(self, has_gpus: bool) -> dict[str, Any]:
        os.umask(umask := os.umask(0))
        env = environment.of_step(self._request, self._layout, self._number, os.environ)
        port = str(self._listener.getsockname()[1])
        env.update(SLURM_SRUN_COMM_PORT=port, SLURM_STEP_LAUNCHER_PORT=port)
        env.update(SLURM_SRUN_COMM_HOST=self._first, SLURM_LAUNCH_NODE_IPADDR=self._first)
        env["SLURM_UMASK"] = f"{umask:04o}"
        directory = str(Path.cwd() / self._request.options.get("chdir", ""))
        return {"env": env, "directory": directory, "umask": umask, "has_gpus": has_gpus}

    def run(self) -> int:
        for name in _FORWARDED:
            signal.signal(
                signal.Signals[f"SIG{name}"], lambda n, _: self._pending_signals.append(n)
            )
        port, count = self._listener.getsockname()[1], len(self._layout.tasks)
        starters = bootstrap.start(_FOLDER, self._first, self._layout, port, self._mpi)
        expected = count if self._mpi else len(self._layout.shares)
        in_background(self._accept)
        self._stop_at = time.monotonic() + (self._limit or math.inf)
        while len(self._codes) < count:
            with suppress(queue.Empty):
                self._handle(expected, *self._events.get(timeout=0.1))
            if len(self._channels) == expected:
                self._send_signals()
            elif any(starter.poll() for starter in starters):
                raise ValueError("the step could not be started on all its nodes")
        for channel in self._channels:
            channel.close()
        for starter in starters:
            starter.wait()
        signals = [-code for code in self._codes.values() if code < 0]
        return 128 + max(signals) if signals else max(self._codes.values())

    def _accept(self) -> None:
        while True:
            in_background(self._listen, Channel(self._listener.accept()[0]))

    def _listen(self, channel: Channel) -> None:
        try:
            key, place = json.loads(channel.lines.readline(256))
            is_ours = hmac.compare_digest(key, os.environ[KEY])
        except (OSError, TypeError, ValueError):
            is_ours = False
        if not is_ours:
            channel.close()
            return
        ranks = [place] if self._mpi else self._layout.ranks_on(place)
        channel.send("start", self._step, [self._task(rank) for rank in ranks])
        self._events.put(["joined", channel])
        for message in channel:
            self._events.put(message)
        for rank in ranks:
            self._events.put(["exit", rank, -signal.SIGKILL])

    def _task(self, rank: int) -> dict[str, object]:
        is_chosen = self._source == str(rank) or not self._source.isdecimal()
        return {
            "rank": rank,
            "command": self._commands[rank],
            "env": self._envs[rank],
            "gpus": self._layout.tasks[rank].gpus,
            "reads": is_chosen and self._source != "none",
        }

    def _handle(self, expected: int, kind: str, *values: Any) -> None:
        if kind == "output":
            self._output.write(values[0], values[1], values[2].encode(BYTES))
        elif kind == "fed":
            self._fed.release()
        elif kind == "joined":
            self._channels.append(values[0])
            if len(self._channels) == expected and self._source != "none":
                in_background(self._feed)
        elif values[0] not in self._codes:
            self._note_exit(*values)

    def _note_exit(self, rank: int, code: int) -> None:
        self._codes[rank], now = code, time.monotonic()
        self._output.flush(rank)
        if code:
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            print(
                f"srun: error: {self._envs[rank]['SLURMD_NODENAME']}: task {rank}: {how}",
                file=sys.stderr,
            )
        if code and self._request.flag("kill-on-bad-exit"):
            self._stop_at = min(self._stop_at, now)
        elif self._wait:
            self._stop_at = min(self._stop_at, now + self._wait)

    def _send_signals(self) -> None:
        now = time.monotonic()
        if now >= self._stop_at and self._kill_at == math.inf:
            self._pending_signals.append(signal.SIGTERM)
            self._kill_at = now + _KILL_WAIT
        if now >= self._kill_at:
            self._pending_signals.append(signal.SIGKILL)
        while self._pending_signals:
            number = self._pending_signals.pop(0)
            for channel in self._channels:
                channel.send("signal", number)

    def _feed(self) -> None:
        """The next piece is read once every node has taken the last."""
        data = b"."
        while data:
            try:
                data = os.read(self._input, 1 << 16)
            except OSError:
                data = b""
            for channel in self._channels:
                channel.send("input", data.decode(BYTES))
            for _ in self._channels if data else ():
                self._fed.acquire()


def _commands(request: Request, layout: Layout) -> list[list[str]]:
    if "multi-prog" not in request.typed:
        return [request.command] * len(layout.tasks)
    table, *arguments = request.command
    return environment.programs(Path(table).read_text(), arguments, len(layout.tasks))


def main() -> None:
    try:
        job = [Share(**node) for node in json.loads((_FOLDER / "nodes.json").read_text())]
        code = _Step(read(sys.argv[1:], os.environ), job).run()
    except (OSError, ValueError) as error:
        print(f"srun: error: {error}", file=sys.stderr)
        code = 1
    finally:
        steps.release(_FOLDER)
    sys.exit(code)
