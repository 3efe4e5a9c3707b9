"""Starts a step's tasks on one node, and carries their streams and signals to and from `srun`.

Arguments: the host and the port of `srun`, and the node's position in the step. Under `mpirun`
there is no position, and it starts one task.
"""

from __future__ import annotations

import os
import queue
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from .channel import BYTES, KEY, Channel, in_background

_NODES_OWN = re.compile(r"MUSTER_.*|HOSTNAME|TMPDIR|(NVIDIA|HIP)_VISIBLE_DEVICES")
_FROM_MPIRUN = re.compile(r"(OMPI|OPAL|PMIX|PRTE|ORTE)_.*")
_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_WITH_PID = 'SLURM_TASK_PID=$$ exec /usr/bin/env "$@"'
_SAME_STOP = 0.3  # seconds within which two SIGTERMs are taken to have one cause


class _Node:
    def __init__(self, channel: Channel, under_mpirun: bool) -> None:
        self._channel = channel
        self._under_mpirun = under_mpirun
        self._tasks: dict[int, subprocess.Popen[bytes]] = {}
        self._input: queue.Queue[bytes] = queue.Queue()
        self._stopped_at = -1.0

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._note_stop)
        messages = iter(self._channel)
        for _, step, tasks in messages:
            for task in tasks:
                self._start(step, task)
            break
        relays = [in_background(self._relay, *each) for each in self._tasks.items()]
        in_background(self._feed)
        for kind, value in messages:
            if kind == "input":
                self._input.put(value.encode(BYTES))
            else:
                self._signal(value)
        self._signal(signal.SIGKILL)  # `srun` has gone
        for relay in relays:
            relay.join()

    def _note_stop(self, *_: object) -> None:
        self._stopped_at = time.monotonic()

    def _start(self, step: dict[str, Any], task: dict[str, Any]) -> None:
        env, (program, *arguments) = self._environment(step, task), task["command"]
        try:
            os.chdir(step["directory"])
            os.umask(step["umask"])
            if not (found := shutil.which(program, path=f"{env.get('PATH', '')}:.")):
                code = 13 if os.path.lexists(program) else 2
                raise OSError(code, os.strerror(code), program)
            # `env` puts back what a shell drops, such as the functions that bash exports.
            unusual = [f"{name}={value}" for name, value in env.items() if not name.isidentifier()]
            self._tasks[task["rank"]] = subprocess.Popen(
                ["/bin/sh", "-c", _WITH_PID, "srun", *unusual, found, *arguments],
                env=env,
                stdin=subprocess.PIPE if task["reads"] else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            message = f"srun: error: {error.filename}: {error.strerror}\n"
            self._channel.send("output", task["rank"], 2, os.fsencode(message).decode(BYTES))
            self._channel.send("exit", task["rank"], error.errno)

    def _environment(self, step: dict[str, Any], task: dict[str, Any]) -> dict[str, str]:
        env: dict[str, str] = {**step["env"], **task["env"]}
        for name, value in os.environ.items():
            if _NODES_OWN.fullmatch(name) or (self._under_mpirun and _FROM_MPIRUN.fullmatch(name)):
                env[name] = value
        for name in _DEVICE_LISTS if step["has_gpus"] else ():
            listed = os.environ.get(f"MUSTER_{name}")
            if listed or name == _DEVICE_LISTS[0]:  # a pod has only its own, and no list of them
                ids = [listed.split(",")[gpu] if listed else str(gpu) for gpu in task["gpus"]]
                env[name] = ",".join(ids)
        if os.environ.get(f"MUSTER_{_DEVICE_LISTS[1]}"):  # the others count within ROCm's list
            env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(task["gpus"]))))
            env["HIP_VISIBLE_DEVICES"] = env["CUDA_VISIBLE_DEVICES"]
        if step["has_gpus"] and "SLURM_STEP_GPUS" not in env:
            env.pop("SLURM_GPUS_ON_NODE", None)
        return env

    def _relay(self, rank: int, task: subprocess.Popen[bytes]) -> None:
        """What it leaves running may hold its pipes open, so their end is not waited for."""
        assert task.stdout
        assert task.stderr
        streams = {task.stdout.fileno(): 1, task.stderr.fileno(): 2}
        while streams:
            has_exited = task.poll() is not None
            ready = select.select(streams, [], [], 0 if has_exited else 0.2)[0]
            if has_exited and not ready:
                break
            for fd in ready:
                if data := os.read(fd, 1 << 16):
                    self._channel.send("output", rank, streams[fd], data.decode(BYTES))
                else:
                    del streams[fd]
        self._channel.send("exit", rank, task.wait())

    def _feed(self) -> None:
        pipes = [task.stdin for task in self._tasks.values() if task.stdin]
        for data in iter(self._input.get, b""):
            for pipe in pipes:
                with suppress(OSError):
                    pipe.write(data)
                    pipe.flush()
            self._channel.send("fed")
        for pipe in pipes:
            with suppress(OSError):
                pipe.close()

    def _signal(self, number: int) -> None:
        if number == signal.SIGTERM:  # when the job is stopped, every process gets one already
            time.sleep(_SAME_STOP)
            if time.monotonic() - self._stopped_at < 3 * _SAME_STOP:
                return
        ends = number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)
        for task in self._tasks.values():
            if task.returncode is None:
                with suppress(OSError):
                    (os.killpg if ends else os.kill)(task.pid, number)


def main() -> None:
    host, port, *position = sys.argv[1:]
    channel = Channel(socket.create_connection((host, int(port))))
    place = position[0] if position else os.environ["OMPI_COMM_WORLD_RANK"]
    channel.send(os.environ[KEY], int(place))
    _Node(channel, under_mpirun=not position).run()
