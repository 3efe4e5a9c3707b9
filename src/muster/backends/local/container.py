"""Runs a task's image with Docker or Podman, through their command lines."""

from __future__ import annotations

import csv
import getpass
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

from muster.backends.local.accounts import UnixAccount, acting_as, popen_options
from muster.backends.local.messages import ContainerConfig, TaskConfig
from muster.backends.local.processes import Descendants, marked, with_descendants
from muster.home import write_private

_ENGINES = ("podman", "docker")  # Podman first: its being installed means that it can run
_TIMEOUT = 20.0
_SEARCH_EVERY = 1.0
_HANDLE = "container"  # in the attempt's directory, for as long as the container may exist
_FIRST_PROCESS = Path(__file__).with_suffix(".sh").read_text()


def find_engine(wanted: str, path: str | None) -> str:
    """The program, or a ValueError that says what to do."""
    names = _ENGINES if wanted == "auto" else (wanted,)
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return found
    raise ValueError(f"there is no {' or '.join(names)} on the PATH; install it, or run without")


class Container(Descendants):
    """Its processes are the engine's children, so it is stopped through the engine."""

    def __init__(self, config: TaskConfig, spec: ContainerConfig) -> None:
        super().__init__(config.attempt, reaps_orphans=False)
        self._config = config
        self._spec = spec
        self._attempt_dir = Path(config.folder)
        self._name = f"muster-{config.attempt}"
        account = config.account
        self._uid, self._gid = (account.uid, account.gid) if account else (os.getuid(), os.getgid())
        self._search_at = 0.0

    def command(
        self, env: Mapping[str, str], directory: str, umask: int, secrets: Collection[str]
    ) -> list[str]:
        """`env` is for the engine's client."""
        account = self._config.account
        with acting_as(account):
            program = find_engine(self._spec.engine, env.get("PATH"))
            Path(self._config.work, "home").mkdir(exist_ok=True)
        podman = Path(program).name == "podman"
        handle = {"program": program, "env": env, "name": self._name}
        owner = {"account": account and asdict(account)}
        write_private(self._attempt_dir / _HANDLE, json.dumps(handle | owner).encode())
        query = "info", "--format", "{{.SecurityOptions}}"
        rootless = self._uid != 0 and (podman or "rootless" in _engine(self._attempt_dir, *query))
        words = self.arguments(directory, umask, secrets, podman=podman, rootless=rootless)
        return [program, *words]

    def arguments(
        self, directory: str, umask: int, secrets: Collection[str], *, podman: bool, rootless: bool
    ) -> list[str]:
        """What follows the engine's name. Secrets go by name: anyone can read a command line."""
        config, spec = self._config, self._spec
        words = ["run", "--name", self._name, "--workdir", directory, "--entrypoint", "/bin/sh"]
        # As for a plain task: peers meet on loopback, /dev/shm is large, and files keep labels.
        words += ["--network", "host", "--ipc", "host", "--security-opt", "label=disable"]
        words += ["--log-driver", "none"]
        if not rootless:  # in a rootless container, root is already the user
            words += ["--user", f"{self._uid}:{self._gid}"]
        mounts = dict.fromkeys(spec.readable, False) | dict.fromkeys(spec.writable, True)
        for path, writable in sorted((mounts | {directory: True}).items()):
            access = () if writable else ("readonly",)
            words += ["--mount", _csv("type=bind", f"source={path}", f"target={path}", *access)]
        if limit := config.memory_limit:
            words += ["--memory", str(limit), "--memory-swap", str(limit)]
        # The image has no name for the id, and PyTorch asks for one unless a variable gives it.
        user = config.account.name if config.account else getpass.getuser()
        env = {"HOME": f"{config.work}/home", "USER": user, "LOGNAME": user} | config.env
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(spec.gpus))))
        if not spec.gpus:
            env["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images would otherwise see them all
        elif "ROCR_VISIBLE_DEVICES" in env:
            words += ["--device=/dev/kfd", "--device=/dev/dri"]
            groups = {path.stat().st_gid for path in Path("/dev").glob("kfd")}
            words += [f"--group-add={group}" for group in groups]
        elif podman:
            words += [f"--device=nvidia.com/gpu={gpu}" for gpu in spec.gpus]
        else:
            words += ["--gpus", _csv(f"device={','.join(spec.gpus)}")]
        words += [f"--env={name}={value}" for name, value in env.items() if name not in secrets]
        words += [f"--env={name}" for name in secrets]
        settings = config.work, f"{umask:03o}", str(math.ceil(config.grace * 10))
        return [*words, "--", spec.image, "-c", _FIRST_PROCESS, "sh", *settings, *config.argv]

    @property
    def began(self) -> bool:
        return os.path.lexists(f"{self._config.work}/began")

    def image(self) -> str:
        """With the digest that its registry knows, or else its id."""
        own = _engine(self._attempt_dir, "inspect", "--format", "{{.Image}}", self._name)
        query = "image", "inspect", "--format", "{{index .RepoDigests 0}}", own
        return own and (_engine(self._attempt_dir, *query) or own)

    def was_out_of_memory(self) -> bool:
        query = "inspect", "--format", "{{.State.OOMKilled}}", self._name
        return _engine(self._attempt_dir, *query) == "true"

    def terminate(self, client: int | None) -> None:
        if client is not None:
            os.kill(client, signal.SIGTERM)  # which passes it on

    def kill(self, client: int | None) -> None:
        _engine(self._attempt_dir, "kill", self._name)
        if client is not None:
            os.kill(client, signal.SIGKILL)

    def any_left(self, *, has_children: bool) -> bool:
        return False  # they end with its first process, and `remove` makes sure

    def _roots(self) -> list[int]:
        if not self._known and self.began and time.monotonic() >= self._search_at:
            self._search_at = time.monotonic() + _SEARCH_EVERY
            self._known = {p.pid: p for p in with_descendants(marked(self._config.attempt))}
        return list(self._known)


def exec_command(attempt_dir: Path, argv: Sequence[str], tty: bool) -> Sequence[str]:
    """Wraps a command so that it runs in the attempt's container, if there is one."""
    try:
        handle = json.loads((attempt_dir / _HANDLE).read_bytes())
    except FileNotFoundError:
        return argv
    flags = ["--interactive", *(["--tty"] if tty else [])]
    return [handle["program"], "exec", *flags, handle["name"], *argv]


def remove(attempt_dir: Path) -> None:
    """Remove the attempt's container, running or not, if there is one."""
    with suppress(FileNotFoundError):
        name = json.loads((attempt_dir / _HANDLE).read_bytes())["name"]
        _engine(attempt_dir, "kill", name)  # Podman's `rm` would wait for it first
        _engine(attempt_dir, "rm", "--force", "--volumes", name)
        (attempt_dir / _HANDLE).unlink()


def _engine(attempt_dir: Path, *words: str) -> str:
    """Run the engine's client and return its output, which is empty if it fails."""
    try:
        handle = json.loads((attempt_dir / _HANDLE).read_bytes())
        done: subprocess.CompletedProcess[bytes] = subprocess.run(
            [handle["program"], *words],
            cwd="/",
            env=handle["env"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            start_new_session=True,
            **popen_options(UnixAccount(**fields) if (fields := handle.get("account")) else None),
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _csv(*fields: str) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
