"""Stops a sweep's members that fall behind, and gives a workflow's job its sweep's best member."""

from __future__ import annotations

import math
from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.control.results import table
from muster.control.results.reader import Curves, MetricReader
from muster.control.workers.worker import TIMEOUT, Ask, BackgroundWorker, drain
from muster.engine import Engine
from muster.model.auth.visibility import Visibility
from muster.model.errors import Conflict, NotFound
from muster.model.job.resolved import ResolvedEarlyStopping
from muster.model.job.search import Pruner
from muster.model.metrics import Objective, split_best
from muster.model.state.job import Job, JobState
from muster.model.units import MIB, counted

_SHORTEST_PAUSE, _PAUSE_PER_MEMBER = 0.2, 0.01
_FIRST_RUNG = 27  # so a whole run has three rungs
_READ_AT_ONCE = 8 * MIB


@dataclass(slots=True)
class _Sweep:
    parent: Job
    rule: ResolvedEarlyStopping
    pruner: Pruner | None = None
    is_loaded: bool = False
    changed: deque[str] = field(default_factory=deque)
    members: dict[str, tuple[Job, Curves]] = field(default_factory=dict)  # those not done with


class EarlyStopping(BackgroundWorker):
    """It stores nothing: after a restart, it reads the members' logs again."""

    def __init__(self, reader: MetricReader, change: Ask) -> None:
        super().__init__()
        self._reader, self._change = reader, change
        self._sweeps: dict[str, _Sweep] = {}

    def notice(self, jobs: Iterable[Job]) -> None:
        """Called by the control loop with the jobs that have changed."""
        for job in jobs:
            if job.member_of in self._sweeps and job.last_attempt:
                self._sweeps[job.member_of].changed.append(job.id)
                self.wake()
            elif (rule := job.spec.array and job.spec.array.stop_early) and not job.spec.schedule:
                if job.state.finished:
                    self._sweeps.pop(job.id, None)
                elif job.id not in self._sweeps:
                    self._sweeps[job.id] = _Sweep(job, rule)
                    self.wake()

    def work(self) -> float | None:
        running = sum(map(self._follow, self._sweeps.copy().values()))
        return max(_SHORTEST_PAUSE, running * _PAUSE_PER_MEMBER) if running else None

    def _follow(self, sweep: _Sweep) -> int:
        """Returns how many of its members are to be read again."""
        objective, store = Objective.parse(sweep.rule.by), self._reader.store
        changed = {member: store.find(member) for member in set(drain(sweep.changed))}
        if not sweep.is_loaded:
            scope = Visibility(sweep.parent.submitter.user)
            study = table.with_reruns(store, sweep.parent, scope)
            changed |= {job.id: job for job in table.members(store, study, scope)}
            sweep.is_loaded = True
        for job in changed.values():
            known = sweep.members.get(job.id)
            sweep.members[job.id] = job, known[1] if known else Curves(objective.metric)
        values = {}
        for job, curves in sorted(sweep.members.values(), key=lambda each: _end_of(each[0])):
            if job.is_active or curves.is_partial or job.id in changed:
                self._reader.follow(job, curves, _READ_AT_ONCE)
            series = curves.series.get(objective.metric)
            values[job.id] = printed = series.values if series else array("d")
            is_whole = job.state is JobState.SUCCEEDED and not curves.is_partial
            if sweep.pruner is None and printed and (sweep.rule.after or is_whole):
                first_rung = sweep.rule.after or max(len(printed) // _FIRST_RUNG, 1)
                sweep.pruner = Pruner(objective, first_rung)
        for member, printed in values.items() if sweep.pruner else ():
            assert sweep.pruner is not None
            job, curves = sweep.members[member]
            rung = sweep.pruner.judge(member, printed)
            if job.state.finished and not curves.is_partial:
                del sweep.members[member]
            elif rung and job.is_active:
                self._stop(member, f"{objective.metric} was {printed[rung - 1]:.4g}", rung)
        return sum(job.is_active or curves.is_partial for job, curves in sweep.members.values())

    def _stop(self, member: str, value: str, rung: int) -> None:
        reason = f"stopped early: after {counted(rung, 'value')} its {value}, behind the others"
        self._change(lambda engine, now: engine.stop_early(member, reason, now)).result(TIMEOUT)


def _end_of(job: Job) -> float:
    return job.finished_at or math.inf


class Winners(BackgroundWorker):
    def __init__(self, reader: MetricReader, change: Ask) -> None:
        super().__init__()
        self._reader, self._change = reader, change
        self._waiting: dict[tuple[str, str], str] = {}  # the owner, by job and reference

    def notice(self, jobs: Iterable[Job]) -> None:
        """Called by the control loop with the jobs that have changed."""
        for job in jobs:
            if job.waits_for and all(map(split_best, job.waits_for)):
                self._waiting |= {(job.id, each): job.submitter.user for each in job.waits_for}
                self.wake()

    def work(self) -> float | None:
        for (job, reference), user in self._waiting.copy().items():
            winner, problem = None, ""
            try:
                winner = table.find(self._reader, reference, Visibility(user)).id
            except (Conflict, NotFound) as error:
                problem = str(error)
            self._give(job, reference, winner, problem)
            del self._waiting[job, reference]
        return None

    def _give(self, job: str, reference: str, winner: str | None, problem: str) -> None:
        def give(engine: Engine, now: float) -> None:
            engine.settle_best(job, reference, winner, problem, now)

        self._change(give).result(TIMEOUT)
