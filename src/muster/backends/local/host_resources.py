"""What this machine offers to tasks."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from muster.backends.local import gpus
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
    gpus: list[gpus.Gpu]  # the real ones; an override may claim more

    def device_id(self, position: int) -> int:
        """The index by which CUDA knows the node's GPU at this position."""
        if position < len(self.gpus):
            return self.gpus[position].index
        return position - len(self.gpus) + max((gpu.index + 1 for gpu in self.gpus), default=0)


def detect(environ: Mapping[str, str]) -> HostResources:
    found = gpus.detect(environ.get("CUDA_VISIBLE_DEVICES"))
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
            folder = mounts / controllers / level
            for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                if len(numbers := _numbers(folder, files)) == 2 and min(numbers) > 0:
                    yield CPU, numbers[0] * MILLI // numbers[1]
            for files in (["memory.max"], ["memory.limit_in_bytes"]):
                yield from ((MEMORY, limit) for limit in _numbers(folder, files))


def _numbers(folder: Path, files: list[str]) -> list[int]:
    """Empty if a file is missing or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for name in files for word in (folder / name).read_text().split()]
    return []
