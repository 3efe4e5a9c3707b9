"""What this machine offers to tasks: CPUs, memory, GPUs and ports."""

from __future__ import annotations

import os
import platform
import random
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from muster.backends.local import gpus
from muster.backends.local.gpus import Gpu
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.node import ARCH_LABEL, GPU_MODEL_LABEL, Node
from muster.model.resources import CPU, GPU, GPU_MEMORY, MEMORY, Resources
from muster.model.units import MILLI

OVERRIDE = "MUSTER_LOCAL_RESOURCES"
NODE_NAME = "local"  # not the host's name, which changes as a laptop moves between networks
_MAX_GPUS = 1024
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True, slots=True)
class HostResources:
    node: Node
    gpus: list[Gpu]  # the real ones; an override may claim more

    @property
    def has_amd_gpus(self) -> bool:
        return any(gpu.amd_device for gpu in self.gpus)

    def device_id(self, position: int) -> str:
        """Drivers disagree on indexes, so only a GPU that does not exist goes by one."""
        if position < len(self.gpus):
            return self.gpus[position].uuid
        return str(position - len(self.gpus) + max((g.index + 1 for g in self.gpus), default=0))


def detect(environ: Mapping[str, str]) -> HostResources:
    found = gpus.detect(environ)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    amounts = {CPU: (cpus or 1) * MILLI, MEMORY: psutil.virtual_memory().total}
    for name, limit in container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")):
        amounts[name] = min(amounts[name], limit)
    labels = {
        ARCH_LABEL: _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": platform.system().lower(),
    }
    if found:
        amounts[GPU] = len(found) * MILLI
        if smallest := min(gpu.memory for gpu in found):
            amounts[GPU_MEMORY] = smallest
        labels[GPU_MODEL_LABEL] = found[0].model
    amounts |= parse_override(environ.get(OVERRIDE, ""))
    return HostResources(Node(NODE_NAME, Resources(amounts), labels, cluster="local"), found)


def parse_override(text: str) -> Resources:
    written: dict[str, str] = {}
    try:
        for entry in filter(str.strip, text.split(",")):
            name, equals, amount = (part.strip() for part in entry.partition("="))
            if not equals or name in written:
                raise ValueError(f"{quoted(entry)}: give each once, like cpu=64,memory=64Gi,gpu=8")
            written[name] = amount
        resources = Resources.parse(written)
        if resources.get(GPU, 0) not in range(0, _MAX_GPUS * MILLI + 1, MILLI):
            raise ValueError(f"gpu must be a whole number up to {_MAX_GPUS}")
    except ValueError as error:
        raise InvalidInput(Problem(str(error), getattr(error, "path", ()), OVERRIDE)) from None
    return resources


def container_limits(membership: Path, mounts: Path) -> Iterator[tuple[str, int]]:
    """The CPU and memory limits of our control groups and their ancestors, in version 1 or 2."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        path = PurePosixPath(group.lstrip("/"))
        # In a container the mount shows only our own group, at its top: hence the ancestors too.
        for level in (path, *path.parents):
            directory = mounts / controllers / level
            for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                if len(numbers := _numbers(directory, files)) == 2 and min(numbers) > 0:
                    yield CPU, numbers[0] * MILLI // numbers[1]
            for files in (["memory.max"], ["memory.limit_in_bytes"]):
                yield from ((MEMORY, limit) for limit in _numbers(directory, files))


def _numbers(directory: Path, files: list[str]) -> list[int]:
    """Empty if a file is missing or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for name in files for word in (directory / name).read_text().split()]
    return []


# Below the range from which the system picks for outgoing connections, so that none of those takes
# the port before the task binds it; and below 29400 and 29500, which PyTorch uses by default.
_PORTS = range(20000, 29400)


class Ports:
    """Ports stay taken from the choice to the attempt's end, whether or not the task binds them."""

    def __init__(self) -> None:
        self._held: dict[str, list[int]] = {}
        self._taken: set[int] = set()
        self._none_free_until = 0.0  # so that a gang of many tasks does not search for each port
        # Going round in order leaves a port unused for as long as possible after an attempt.
        self._position = random.randrange(len(_PORTS))

    def choose(self, attempt: str, wanted: Mapping[str, int]) -> dict[str, int]:
        """A port is 0 in the result if there is none left."""
        self.hold(attempt, wanted.values())
        chosen = dict(wanted)
        for name in (name for name, fixed in wanted.items() if not fixed):
            chosen[name] = self._next_free()
            self.hold(attempt, [chosen[name]])
        return chosen

    def hold(self, attempt: str, ports: Iterable[int]) -> None:
        for port in filter(None, ports):
            self._held.setdefault(attempt, []).append(port)
            self._taken.add(port)

    def release(self, attempt: str) -> None:
        if ports := self._held.pop(attempt, ()):
            self._taken.difference_update(ports)
            self._none_free_until = 0.0

    def _next_free(self) -> int:
        if time.monotonic() < self._none_free_until:
            return 0
        for _ in _PORTS:
            self._position = (self._position + 1) % len(_PORTS)
            port = _PORTS[self._position]
            if port not in self._taken and _can_bind(port):
                return port
        self._none_free_until = time.monotonic() + 1
        return 0


def _can_bind(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.bind(("", port))  # never listens; finds a user of the port on any address
    except OSError:
        return False
    return True
