"""Who gains and who loses when one workload runs under another queue file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from muster.formats.traces.history import replay
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.history import History
from muster.simulation.result import JobResult, Result
from muster.simulation.runner import simulate
from muster.simulation.summary import grouped

Verdict = Literal["gains", "loses", "same"]

# A smaller change of delay than either of these is no change.
_MIN_CHANGE_SECONDS = 1.0
_MIN_CHANGE_FRACTION = 0.02


@dataclass(frozen=True, slots=True)
class Change:
    """For the jobs of one queue or user. Delays are means over the jobs that start both times."""

    name: str
    verdict: Verdict
    jobs: int
    delay_before: float
    delay_after: float
    sooner: int  # jobs
    later: int
    unstarted_before: int  # refused, dropped, cancelled or still waiting at the end
    unstarted_after: int


@dataclass(frozen=True, slots=True)
class Comparison:
    """Jobs stay grouped by their current queue, even if the proposal sends them elsewhere."""

    queues: list[Change]
    users: list[Change]


def compare(current: Result, proposed: Result) -> Comparison:
    """Those who lose most come first."""

    def changes(by: str) -> list[Change]:
        groups = grouped(current.jobs, by).items()
        return sorted((_change(name, jobs, proposed) for name, jobs in groups), key=_gain)

    return Comparison(changes("queue"), changes("user"))


def _change(name: str, jobs: Sequence[JobResult], proposed: Result) -> Change:
    pairs = [(job, proposed.job(job.name)) for job in jobs]
    delays = [(old.delay, new.delay) for old, new in pairs if old.runs and new.runs]
    before, after = map(fmean, zip(*delays, strict=True)) if delays else (0.0, 0.0)
    unstarted_before = sum(not old.runs for old, _ in pairs)
    unstarted_after = sum(not new.runs for _, new in pairs)
    # A job that no longer starts outweighs any change of delay.
    worse = unstarted_after - unstarted_before or _direction(before, after)
    directions = [_direction(old, new) for old, new in delays]
    return Change(
        name,
        "loses" if worse > 0 else "gains" if worse < 0 else "same",
        len(jobs),
        before,
        after,
        directions.count(-1),
        directions.count(1),
        unstarted_before,
        unstarted_after,
    )


def _direction(before: float, after: float) -> int:
    if abs(after - before) < max(_MIN_CHANGE_SECONDS, _MIN_CHANGE_FRACTION * before):
        return 0
    return 1 if after > before else -1


def _gain(change: Change) -> tuple[int, float]:
    started = change.unstarted_before - change.unstarted_after
    return started, 0.0 if change.verdict == "same" else change.delay_before - change.delay_after


@dataclass(frozen=True, slots=True)
class Replay:
    comparison: Comparison
    notes: list[str]


def replay_under(history: History, proposed: QueueConfig) -> Replay:
    workload = replay(history)
    before = simulate(workload, explain=False)
    after = simulate(replace(workload, queues=proposed), explain=False)
    return Replay(compare(before, after), list(after.notes))
