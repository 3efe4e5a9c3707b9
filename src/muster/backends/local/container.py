"""Runs a task's image with Docker or Podman, through their command lines."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from muster.backends.local.accounts import UnixAccount, acting_as, switching_to
from muster.backends.local.messages import ContainerOrder, Order
from muster.backends.local.processes import Descendants, marked, with_descendants
from muster.home import write_private

_ENGINES = ("podman", "docker")  # Podman first: its being installed means that it can run
_TIMEOUT = 20.0
_SEARCH_EVERY = 1.0
_HANDLE = "container"  # in the attempt's folder, for as long as the container may exist
_FIRST_PROCESS = Path(__file__).with_suffix(".sh").read_text()


def find_engine(wanted: str, path: str | None) -> str:
    """The program, or a ValueError that says what to do."""
    names = _ENGINES if wanted == "auto" else (wanted,)
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return found
    raise ValueError(f"there is no {' or '.join(names)} on the PATH; install it, or run without")


def arguments(
    order: Order,
    wanted: ContainerOrder,
    directory: str,
    umask: int,
    secrets: Collection[str],
    *,
    podman: bool,
    rootless: bool,
) -> list[str]:
    """What follows the engine's name. Secrets go by name: anyone can read a command line."""
    words = ["run", "--name", _name(order), "--workdir", directory, "--entrypoint", "/bin/sh"]
    # As for a plain task: peers meet on loopback, /dev/shm is large, and files keep their labels.
    words += ["--network", "host", "--ipc", "host", "--security-opt", "label=disable"]
    words += ["--log-driver", "none"]
    if not rootless:  # where it is, the container's root is the user already
        words += ["--user", "{}:{}".format(*_ids(order))]
    mounts = dict.fromkeys(wanted.readable, False) | dict.fromkeys(wanted.writable, True)
    for path, writable in sorted((mounts | {directory: True}).items()):
        words += ["--mount", _bind(path, writable)]
    if order.memory_limit:
        words += ["--memory", str(order.memory_limit), "--memory-swap", str(order.memory_limit)]
    env = {"HOME": f"{order.work}/home"} | order.env
    env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(wanted.gpus))))
    if not wanted.gpus:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images would otherwise see them all
    elif podman:
        words += [f"--device=nvidia.com/gpu={gpu}" for gpu in wanted.gpus]
    else:
        words += ["--gpus", _csv(f"device={','.join(map(str, wanted.gpus))}")]
    words += [f"--env={name}={value}" for name, value in env.items() if name not in secrets]
    words += [f"--env={name}" for name in secrets]
    settings = order.work, f"{umask:03o}", str(math.ceil(order.grace * 10))
    return [*words, "--", wanted.image, "-c", _FIRST_PROCESS, "sh", *settings, *order.argv]


class Container(Descendants):
    """Its processes are the engine's children, so it is stopped through the engine."""

    def __init__(self, order: Order, wanted: ContainerOrder) -> None:
        super().__init__(order.attempt, reaps_orphans=False)
        self._order = order
        self._wanted = wanted
        self._folder = Path(order.folder)
        self._search_at = 0.0

    def command(
        self, env: Mapping[str, str], directory: str, umask: int, secrets: Collection[str]
    ) -> list[str]:
        """`env` is for the engine's client."""
        account = self._order.account
        with acting_as(account):
            program = find_engine(self._wanted.engine, env.get("PATH"))
            Path(self._order.work, "home").mkdir(exist_ok=True)
        podman = Path(program).name == "podman"
        handle = {"program": program, "env": env, "name": _name(self._order)}
        whose = {"account": account and asdict(account)}
        write_private(self._folder / _HANDLE, json.dumps(handle | whose).encode())
        rootless = _ids(self._order)[0] != 0 and (
            podman or "rootless" in _ask(self._folder, "info", "--format", "{{.SecurityOptions}}")
        )
        kind = {"podman": podman, "rootless": rootless}
        return [program, *arguments(self._order, self._wanted, directory, umask, secrets, **kind)]

    @property
    def began(self) -> bool:
        return os.path.lexists(f"{self._order.work}/began")

    def was_out_of_memory(self) -> bool:
        question = "inspect", "--format", "{{.State.OOMKilled}}", _name(self._order)
        return _ask(self._folder, *question) == "true"

    def terminate(self, client: int | None) -> None:
        if client is not None:
            os.kill(client, signal.SIGTERM)  # which passes it on

    def kill(self, client: int | None) -> None:
        _ask(self._folder, "kill", _name(self._order))
        if client is not None:
            os.kill(client, signal.SIGKILL)

    def any_left(self, *, has_children: bool) -> bool:
        return False  # they end with its first process, and `remove` makes sure

    def _roots(self) -> list[int]:
        if not self._members and self.began and time.monotonic() >= self._search_at:
            self._search_at = time.monotonic() + _SEARCH_EVERY
            self._members = {p.pid: p for p in with_descendants(marked(self._order.attempt))}
        return list(self._members)


def entering(folder: Path, argv: Sequence[str], tty: bool) -> Sequence[str]:
    """What runs a command in the container of the attempt in this folder, if it has one."""
    try:
        handle = json.loads((folder / _HANDLE).read_bytes())
    except FileNotFoundError:
        return argv
    flags = ["--interactive", *(["--tty"] if tty else [])]
    return [handle["program"], "exec", *flags, handle["name"], *argv]


def remove(folder: Path) -> None:
    """Remove the container of the attempt in this folder, running or not, if it has one."""
    with suppress(FileNotFoundError):
        name = json.loads((folder / _HANDLE).read_bytes())["name"]
        _ask(folder, "kill", name)  # Podman's `rm` would wait for it first
        _ask(folder, "rm", "--force", "--volumes", name)
        (folder / _HANDLE).unlink()


def _ask(folder: Path, *words: str) -> str:
    """What the engine prints, which is nothing if it fails."""
    try:
        handle = json.loads((folder / _HANDLE).read_bytes())
        done: subprocess.CompletedProcess[bytes] = subprocess.run(
            [handle["program"], *words],
            cwd="/",
            env=handle["env"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            start_new_session=True,
            **switching_to(UnixAccount(**fields) if (fields := handle.get("account")) else None),
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _ids(order: Order) -> tuple[int, int]:
    return (order.account.uid, order.account.gid) if order.account else (os.getuid(), os.getgid())


def _name(order: Order) -> str:
    return f"muster-{order.attempt}"


def _bind(path: str, writable: bool) -> str:
    access = () if writable else ("readonly",)
    return _csv("type=bind", f"source={path}", f"target={path}", *access)


def _csv(*fields: str) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
