"""Replays an installation's history under its queue file and under another."""

from __future__ import annotations

from dataclasses import dataclass, replace

from muster.formats.traces.history import replay
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.history import History
from muster.simulation.comparison import Comparison, compare
from muster.simulation.runner import simulate


@dataclass(frozen=True, slots=True)
class Trial:
    comparison: Comparison
    notes: list[str]


def try_out(history: History, proposed: QueueConfig) -> Trial:
    workload = replay(history)
    before = simulate(workload, explain=False)
    after = simulate(replace(workload, queues=proposed), explain=False)
    return Trial(compare(before, after), list(after.notes))
