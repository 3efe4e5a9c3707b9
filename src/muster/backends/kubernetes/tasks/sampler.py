"""Measures what tasks use. A reading is an exec, so it needs no metrics server and sees GPUs.

However many pods there are, the cluster gets only a few readings a second. Readings for a
GPU watchdog are exempt from that limit.
"""

from __future__ import annotations

import asyncio
import re
import time
from dataclasses import dataclass, replace

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import output_of
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.parts import BUSYBOX, script
from muster.backends.kubernetes.pods.pod_status import brief
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.tasks.task import Task
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.reports import AttemptNoticed
from muster.model.state.job import AttemptSampled, Usage
from muster.model.units import MIB

_READINGS_PER_LIMIT = 20
_MIN_INTERVAL, _MAX_INTERVAL = 1.0, 60.0
_FIRST_AFTER = 10.0  # a task that ends sooner costs nothing
_MAX_PER_SECOND = 10
_AT_ONCE = 16
_TIMEOUT = 30.0
_FAILURES_BEFORE_WARNING = 3  # fewer may come from a task that is just ending
_MEASURE = (BUSYBOX, "sh", "-c", script("measure.sh"))
_TICKS = 100  # a second, in /proc, on every Linux that runs Kubernetes
# After a process's name: its own time in user and system mode, then that of its ended children.
_TIMES = re.compile(r"^stat (?:\S+ ){11}(\d{1,18}) (\d{1,18}) (\d{1,18}) (\d{1,18}) ", re.M)
_RESIDENT = re.compile(r"^VmRSS:\s*(\d{1,15}) kB", re.M)
_DEVICE = re.compile(r"(\d{1,3}), (?:(\d{1,9})|\[.*\])")  # some share the machine's memory


@dataclass(slots=True)
class _Gauge:
    every: float
    read_at: float
    usage: Usage
    for_watchdog: bool
    due: float  # on the monotonic clock
    booked: bool = False
    failures: int = 0


class Sampler:
    def __init__(self, view: ClusterView, emit: Listener) -> None:
        self._view = view
        self._emit = emit
        self._gauges: dict[Task, _Gauge] = {}
        self._warned: set[str] = set()  # jobs
        self._reconciler = Reconciler(self._read)
        self._in_flight = asyncio.Semaphore(_AT_ONCE)
        self._next_start = 0.0

    def watch(self, task: Task) -> None:
        """For a task that runs. It does nothing if the task has a gauge."""
        if task in self._gauges:
            return
        rules, every = task.job.spec.watchdog, self._view.spec.measure_every
        if limit := (rules.idle_gpu if rules and task.attempt.devices else None):
            every = min(max(limit / _READINGS_PER_LIMIT, _MIN_INTERVAL), _MAX_INTERVAL)
        if every:
            peak = task.attempt.usage.peak_memory if task.attempt.usage else 0
            since = task.attempt.started_at or time.time()
            due = time.monotonic() + (0 if limit else min(every, _FIRST_AFTER))
            self._gauges[task] = _Gauge(every, since, Usage(peak_memory=peak), bool(limit), due)
            self._reconciler.wake(task)

    def at_end(self, task: Task, at: float) -> Usage | None:
        """Its last reading, with the CPU time carried on at that rate."""
        if (gauge := self._gauges.get(task)) is None or not gauge.usage.memory:
            return None
        spent = gauge.usage.cpu_seconds + gauge.usage.cpu * max(at - gauge.read_at, 0)
        return replace(gauge.usage, cpu_seconds=spent)

    def drop(self, task: Task) -> None:
        if self._gauges.pop(task, None):
            self._warned.discard(task.job.id)
            self._reconciler.wake(task)  # which ends its timer

    def _time_to_wait(self, gauge: _Gauge) -> float:
        now = time.monotonic()
        if now >= gauge.due and not (gauge.booked or gauge.for_watchdog):
            gauge.due, gauge.booked = max(now, self._next_start), True
            self._next_start = gauge.due + 1 / _MAX_PER_SECOND
        return gauge.due - now

    async def _read(self, task: Task) -> float | None:
        if (gauge := self._gauges.get(task)) is None or task.pod is None:
            return None
        if (wait := self._time_to_wait(gauge)) > 0:
            return wait
        gauge.booked, read_before = False, gauge.read_at
        command = (*_MEASURE, "measure", "gpus" if task.attempt.devices else "")
        client, path = self._view.client, task.pod.path
        try:
            async with self._in_flight:
                _, output = await output_of(client, path, names.MAIN, command, timeout=_TIMEOUT)
        except ApiError as error:
            # An old reading must not go on counting as idle time.
            gauge.usage = replace(gauge.usage, gpu=None, gpu_memory=None)
            problem: str | None = str(error)
        else:
            now = time.time()
            usage, problem = parse_usage(output, gauge.usage, now - gauge.read_at)
            if usage.memory:  # or the container had just ended
                gauge.usage, gauge.read_at = usage, now
        if task not in self._gauges or not task.pod.state_of(names.MAIN).running:
            return None
        is_fresh = gauge.for_watchdog or gauge.read_at != read_before
        if is_fresh and gauge.usage.memory:  # zeros would say that its request is unused
            self._emit(AttemptSampled(*task.attempt.identity, gauge.usage))
        gauge.failures = gauge.failures + 1 if problem and gauge.for_watchdog else 0
        if gauge.failures == _FAILURES_BEFORE_WARNING and task.job.id not in self._warned:
            self._warned.add(task.job.id)
            message = f"`watchdog.idle_gpu` cannot see the GPUs of {task.attempt.task}: {problem}"
            self._emit(AttemptNoticed(*task.attempt.identity, message))
        return gauge.every


def parse_usage(output: str, before: Usage, seconds: float) -> tuple[Usage, str | None]:
    """From measure.sh: the usage in the `seconds` since `before`, and why GPUs are missing."""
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
