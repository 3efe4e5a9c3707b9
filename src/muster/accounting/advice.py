"""Points out requests that are far above what a job was measured to use."""

from __future__ import annotations

import math
from collections.abc import Iterator

from muster.model.state.job import Job
from muster.model.units import MIB, MILLI, counted, round_bytes
from muster.model.usage.measurements import Measurements, UsageStats
from muster.model.views.usage import Amounts, RoleUsage

MIN_RUNTIME = 60.0  # seconds; a job that has ended has shown all its needs
MIN_RUNTIME_UNFINISHED = 600.0  # one that runs may still be loading its data
_OVERSIZE_FACTOR = 4
_HEADROOM = 1.5
_MEMORY_STEP = 256 * MIB
_MIN_MEMORY_SAVING = 1024 * MIB
_IDLE_GPU = 0.1


def roles(measurements: Measurements) -> tuple[RoleUsage, ...]:
    return tuple(_role(name, stats) for name, stats in measurements.roles.items())


def is_old_enough(job: Job, now: float) -> bool:
    return job.started_at is not None and (job.finished_at or now) - job.started_at >= MIN_RUNTIME


def advise(job: Job, measurements: Measurements) -> tuple[str, ...]:
    """A job that failed or was cancelled early may never have reached its real work."""
    min_seconds = MIN_RUNTIME if job.state == "succeeded" else MIN_RUNTIME_UNFINISHED
    judged = (role for role in roles(measurements) if role.measured_for >= min_seconds)
    return tuple(line for role in judged for line in _about(job, role))


def _about(job: Job, role: RoleUsage) -> Iterator[str]:
    if (spec := job.spec.roles.get(role.name)) is None:
        return
    who = f"role {role.name}" if len(job.spec.roles) > 1 else "it"
    each = " a task" if spec.replicas.max > 1 else ""
    cpu, memory = spec.resources.get("cpu", 0) / MILLI, spec.resources.get("memory", 0)
    enough = max(math.ceil(role.busiest_cpu * _HEADROOM), 1)
    if cpu >= role.busiest_cpu * _OVERSIZE_FACTOR and cpu > enough:
        yield (
            f"{who} asks for {cpu:g} CPUs{each}, and used {role.busiest_cpu:.1f} on average; "
            f"try cpu: {enough}"
        )
    enough = math.ceil(role.peak_memory * _HEADROOM / _MEMORY_STEP) * _MEMORY_STEP
    if 0 < role.peak_memory * _OVERSIZE_FACTOR <= memory and memory - enough >= _MIN_MEMORY_SAVING:
        yield (
            f"{who} asks for {round_bytes(memory)} of memory{each}, and used at most "
            f"{round_bytes(role.peak_memory)}; try memory: {round_bytes(enough)}"
        )
    if role.gpu is not None and role.gpu < role.requested.gpu * _IDLE_GPU:
        gpus = round(role.requested.gpu, 3)
        held = counted(int(gpus) if gpus.is_integer() else gpus, "GPU")
        yield f"{who} asks for {held}{each}, {role.gpu / gpus:.0%} busy on average"


def _role(name: str, stats: UsageStats) -> RoleUsage:
    time = stats.task_seconds
    totals = stats.cpu_requested, stats.memory_requested, stats.gpu_requested
    asked = Amounts(*(total / time for total in totals))
    return RoleUsage(
        name=name,
        measured_for=stats.seconds,
        requested=asked,
        cpu=stats.cpu / time,
        busiest_cpu=stats.busiest_cpu / stats.seconds,
        memory=stats.memory / time,
        peak_memory=stats.peak_memory,
        gpu=asked.gpu * stats.gpu / stats.gpu_measured if stats.gpu_measured else None,
        peak_gpu_memory=stats.peak_gpu_memory if stats.gpu_measured else None,
    )
