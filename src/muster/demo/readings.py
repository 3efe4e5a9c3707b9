"""What the tasks of the demo's past were measured to use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from random import Random

from muster.backends.simulated import Script
from muster.model.state.job import Attempt, Job, Usage
from muster.model.usage.ledger import DAY, amounts
from muster.model.usage.measurements import Measurements
from muster.model.views.usage import Amounts

_SAMPLES, _SAMPLES_IF_OLD = 60, 4


def measure(
    jobs: Mapping[str, Job], attempts: Iterable[Attempt], now: float
) -> dict[str, Measurements]:
    runs: dict[tuple[str, int], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        runs[attempt.job, attempt.run].append(attempt)
    found: dict[str, Measurements] = defaultdict(Measurements)
    for (job, _), run in runs.items():
        _note_run(found[job], jobs[job], run, now)
    return found


def _note_run(measured: Measurements, job: Job, run: list[Attempt], now: float) -> None:
    start, end = min(a.placed_at for a in run), max(a.ended_at or now for a in run)
    samples = _SAMPLES if now - end < DAY / 2 else _SAMPLES_IF_OLD
    random, step = Random(job.id), (end - start) / samples
    for sample in range(samples if step else 0):
        at, roles = start + sample * step, {}
        for role in job.spec.roles:
            live = (a for a in run if a.placed_at <= at + step / 2 < (a.ended_at or now))
            if tasks := sum(a.role == role for a in live):
                roles[role] = [_reading(job, role, sample / samples, random)] * tasks
        if roles:
            measured.note(at, at + step, roles)


def _reading(job: Job, role: str, progress: float, random: Random) -> tuple[Amounts, Usage]:
    """Memory fills up early on, and now and then the GPUs wait for a checkpoint."""
    request = job.spec.roles[role].request
    usual = Script.of(job.spec, role).usage(request, 0)
    memory = int(usual.memory * min(0.55 + progress * 3, 1) * random.uniform(0.98, 1))
    pace = 0.55 if random.random() < 0.06 else random.uniform(0.95, 1.04)
    gpu = usual.gpu and usual.gpu * pace
    return amounts(request), Usage(usual.cpu * random.uniform(0.85, 1.1), memory, 0, memory, gpu)
