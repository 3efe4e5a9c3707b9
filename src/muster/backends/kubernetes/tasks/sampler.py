"""Measures what tasks use. A reading is an exec, so it needs no metrics server and sees GPUs.

However many pods there are, the cluster gets only a few readings a second. Those of GPUs that a
watchdog minds come on top.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, replace

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.exec import output_of
from muster.backends.kubernetes.pods import names, samples
from muster.backends.kubernetes.pods.paths import BUSYBOX
from muster.backends.kubernetes.pods.scripting import source
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.tasks.task import Task
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.reports import AttemptNoticed
from muster.model.state.job import AttemptSampled, Usage

_READINGS_PER_LIMIT = 20
_QUICKEST, _SLOWEST = 1.0, 60.0
_FIRST_AFTER = 10.0  # a task that ends sooner costs nothing
_MAX_PER_SECOND = 10
_AT_ONCE = 16
_TIMEOUT = 30.0
_FAILURES_TOLD = 3  # fewer may come from a task that is just ending
_MEASURE = (BUSYBOX, "sh", "-c", source("measure.sh"))


@dataclass(slots=True)
class _Gauge:
    every: float
    read_at: float
    usage: Usage
    minded: bool  # by a watchdog
    due: float  # on the monotonic clock
    has_turn: bool = False
    failures: int = 0


class Sampler:
    def __init__(self, view: ClusterView, tell: Listener) -> None:
        self._view = view
        self._tell = tell
        self._gauges: dict[Task, _Gauge] = {}
        self._warned: set[str] = set()  # jobs
        self._reconciler = Reconciler(self._read)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._next_turn = 0.0

    def watch(self, task: Task) -> None:
        """For a task that runs. It does nothing if the task has a gauge."""
        if task in self._gauges:
            return
        rules, every = task.job.spec.watchdog, self._view.spec.measure_every
        if limit := (rules.idle_gpu if rules and task.attempt.devices else None):
            every = min(max(limit / _READINGS_PER_LIMIT, _QUICKEST), _SLOWEST)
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
        if now >= gauge.due and not (gauge.has_turn or gauge.minded):
            gauge.due, gauge.has_turn = max(now, self._next_turn), True
            self._next_turn = gauge.due + 1 / _MAX_PER_SECOND
        return gauge.due - now

    async def _read(self, task: Task) -> float | None:
        if (gauge := self._gauges.get(task)) is None or task.pod is None:
            return None
        if (wait := self._time_to_wait(gauge)) > 0:
            return wait
        gauge.has_turn, read_before = False, gauge.read_at
        command = (*_MEASURE, "measure", "gpus" if task.attempt.devices else "")
        try:
            async with self._slots:
                _, output = await output_of(
                    self._view.client, task.pod.path, names.MAIN, command, patience=_TIMEOUT
                )
        except ApiError as error:
            # An old reading must not go on counting as idle time.
            gauge.usage = replace(gauge.usage, gpu=None, gpu_memory=None)
            problem: str | None = str(error)
        else:
            now = time.time()
            usage, problem = samples.read(output, gauge.usage, now - gauge.read_at)
            if usage.memory:  # or the container had just ended
                gauge.usage, gauge.read_at = usage, now
        if task not in self._gauges or not task.pod.state_of(names.MAIN).running:
            return None
        is_news = gauge.minded or gauge.read_at != read_before
        if is_news and gauge.usage.memory:  # zeros would say that its room may be lent out
            self._tell(AttemptSampled(*task.attempt.identity, gauge.usage))
        gauge.failures = gauge.failures + 1 if problem and gauge.minded else 0
        if gauge.failures == _FAILURES_TOLD and task.job.id not in self._warned:
            self._warned.add(task.job.id)
            message = f"`watchdog.idle_gpu` cannot see the GPUs of {task.attempt.task}: {problem}"
            self._tell(AttemptNoticed(*task.attempt.identity, message))
        return gauge.every
