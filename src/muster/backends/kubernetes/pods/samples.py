"""Turns what measure.sh prints in a task's container into the task's use."""

from __future__ import annotations

import re

from muster.backends.kubernetes.pods.pod_status import brief
from muster.model.state.job import Usage
from muster.model.units import MIB

_TICKS = 100  # a second, in /proc, on every Linux that runs Kubernetes
# After a process's name: its own time in user and system mode, then that of its ended children.
_TIMES = re.compile(r"^stat (?:\S+ ){11}(\d{1,18}) (\d{1,18}) (\d{1,18}) (\d{1,18}) ", re.M)
_RESIDENT = re.compile(r"^VmRSS:\s*(\d{1,15}) kB", re.M)
_DEVICE = re.compile(r"(\d{1,3}), (?:(\d{1,9})|\[.*\])")  # some share the machine's memory


def read(output: str, before: Usage, seconds: float) -> tuple[Usage, str | None]:
    """The use over the `seconds` since `before`, and why the GPUs are not measured, if so."""
    processes, _, gpus = output.partition("\ngpus\n")
    ticks = sum(int(part) for times in _TIMES.findall(processes) for part in times)
    spent = max(ticks / _TICKS, before.cpu_seconds)
    memory = sum(map(int, _RESIDENT.findall(processes))) * 1024
    cpu, peak = (spent - before.cpu_seconds) / max(seconds, 0.1), max(memory, before.peak_memory)

    lines = gpus.strip().splitlines()
    devices = [found for line in lines if (found := _DEVICE.fullmatch(line.strip()))]
    if not lines or len(devices) < len(lines):
        return Usage(cpu, memory, spent, peak), f"nvidia-smi gave: {brief(gpus) or 'nothing'}"
    busy = sum(int(device[1]) for device in devices) / 100
    held = sum(int(device[2] or 0) for device in devices) * MIB
    return Usage(cpu, memory, spent, peak, busy, held), None
