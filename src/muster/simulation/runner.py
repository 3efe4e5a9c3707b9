"""Plays a workload's arrivals and actions against the production engine."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from muster.engine import Engine
from muster.model.errors import Refused
from muster.model.queue.spec import QueueSpec
from muster.model.simulation.workload import Action, Arrival, TimedAction, Workload
from muster.model.state.job import Job, JobState, Submitter
from muster.model.units import round_duration
from muster.simulation.cluster import INSTANT, VirtualCluster
from muster.simulation.result import REFUSED, Result, collect

Progress = Callable[[float, float], None]
"""Takes the part of the run that is done, from 0 to 1, and the virtual time."""

_PROGRESS_EVERY = 50  # instants
_MAX_STALLED_INSTANTS = 10_000  # with no job nearer its end, after the last arrival or action
_MAX_OWN_REASONS = 500  # after this many, jobs that ask for the same thing share an explanation


def simulate(
    workload: Workload, *, progress: Progress | None = None, explain: bool = True
) -> Result:
    """Run a workload to its end. `explain=False` skips asking why each dropped job had to wait."""
    return _Runner(workload, explain).run(progress)


def start_engine(workload: Workload) -> tuple[Engine, list[str]]:
    """An engine with the workload's nodes and queues, and the warnings about those queues."""
    engine = Engine(0.0)
    for node in workload.nodes:
        engine.set_node(node, 0.0)
    queues = workload.queues
    if workload.origin:
        queues = queues.model_copy(update={"queues": _shifted(queues.queues, workload.origin)})
    return engine, engine.set_queues(queues, 0.0)


def _shifted(queues: tuple[QueueSpec, ...], origin: float) -> tuple[QueueSpec, ...]:
    """Move the dates of advance reservations onto the virtual clock."""
    shifted = []
    for queue in queues:
        bookings = tuple(
            b.model_copy(update={"start": max(b.start - origin, 0.0), "end": b.end - origin})
            for b in queue.bookings
            if b.end > origin
        )
        changes = {"bookings": bookings, "queues": _shifted(queue.queues, origin)}
        shifted.append(queue.model_copy(update=changes))
    return tuple(shifted)


class _Runner:
    def __init__(self, workload: Workload, explain: bool) -> None:
        self._workload = workload
        self._explain = explain
        self._engine, warnings = start_engine(workload)
        self._cluster = VirtualCluster(self._engine, 0.0)
        self._notes = [*workload.notes, *warnings]
        self._arrivals = deque(sorted(workload.arrivals, key=attrgetter("at")))
        self._actions = deque(sorted(workload.actions, key=attrgetter("at")))
        self._jobs: dict[str, Job] = {}
        self._last_scripted = 0.0
        self._explained = 0
        self._shared_reasons: dict[tuple[int, Submitter], str] = {}

    def run(self, progress: Progress | None) -> Result:
        until, cluster = self._workload.until, self._cluster
        steps = sum(1 if arrival.runs is None else 2 for arrival in self._arrivals)
        now, stalled, instants = 0.0, 0, itertools.count()
        while (upcoming := cluster.next_instant(self._next_scripted())) is not None:
            if until is not None and upcoming > until + INSTANT:
                break
            now, progress_count = max(now, upcoming), cluster.progress_count
            self._step(now)
            if progress is not None and next(instants) % _PROGRESS_EVERY == 0:
                progress(min((2 * len(self._jobs) - len(self._engine.jobs)) / (steps or 1), 1), now)
            if until is not None or self._arrivals or self._actions:
                continue
            if cluster.progress_count != progress_count:
                stalled = 0
            elif cluster.last_change == now or cluster.next_ending() is None:
                stalled += 1
            if stalled == _MAX_STALLED_INSTANTS:
                self._notes.append(
                    f"stopped after {round_duration(now)}, since no job was getting nearer its "
                    "end; set `until` to choose the time"
                )
                break
        return self._result(now)

    def _next_scripted(self) -> float | None:
        return min((s[0].at for s in (self._arrivals, self._actions) if s), default=None)

    def _step(self, now: float) -> None:
        """Apply all that happens at this instant, then let the scheduler decide."""
        self._cluster.end_due_tasks(now)
        self._shared_reasons.clear()
        arrived = []
        while self._arrivals and self._arrivals[0].at <= now + INSTANT:
            arrived.append(self._submit(self._arrivals.popleft(), now))
            self._last_scripted = now
        while self._actions and self._actions[0].at <= now + INSTANT:
            self._apply(self._actions.popleft(), now)
            self._last_scripted = now
        self._cluster.settle(now)
        if self._workload.drop_waiting:
            self._drop(arrived, now)

    def _submit(self, arrival: Arrival, now: float) -> Job:
        name, spec, submitter = arrival.name, arrival.spec, arrival.submitter
        after = [self._jobs[other] for other in arrival.after]
        try:
            job = self._engine.submit(name, spec, submitter, now, after)
        except Refused as refusal:
            reason = REFUSED + "; ".join(map(str, refusal.problems))
            job = Job(name, spec, submitter, spec.queue or "", now, state=JobState.FAILED)
            job.reason, job.finished_at = reason, now
        else:
            self._cluster.add(job, arrival.runs, arrival.exit_delay)
        self._jobs[name] = job
        return job

    def _apply(self, timed: TimedAction, now: float) -> None:
        engine, target = self._engine, timed.target
        match timed.action:
            case Action.FAIL:
                self._cluster.fail(target, now)
            case Action.RECOVER:
                engine.set_node(replace(engine.nodes[target], ready=True, cordoned=False), now)
            case Action.DRAIN:
                engine.set_node(replace(engine.nodes[target], cordoned=True), now)
            case Action.CANCEL:
                engine.cancel(target, "cancelled by an event", now)

    def _drop(self, arrived: list[Job], now: float) -> None:
        # One at a time, since a job may be all that holds back the next.
        for job in arrived:
            if job.state is JobState.QUEUED and not job.run:
                reason = "dropped, since it could not start on arrival"
                if self._explain:
                    reason += f": {self._why(job, now)}"
                self._engine.cancel(job.id, reason, now)
                self._cluster.settle(now)

    def _why(self, job: Job, now: float) -> str:
        key = (id(job.spec.roles), job.submitter)
        self._explained += 1
        if self._explained <= _MAX_OWN_REASONS or key not in self._shared_reasons:
            explanation = self._engine.explain(job.id, now, brief=True)
            self._shared_reasons[key] = explanation.reason if explanation else job.reason
        return self._shared_reasons[key]

    def _result(self, now: float) -> Result:
        end = self._workload.until
        if end is None:
            finished = (job.finished_at or 0.0 for job in self._jobs.values())
            end = max(self._last_scripted, self._cluster.last_change, *finished, 0.0)
        if self._arrivals:
            self._notes.append(f"jobs due after `until` are left out: {len(self._arrivals):,}")
        self._shared_reasons.clear()
        reasons = {
            job.id: self._why(job, max(now, end))
            if job.state is JobState.QUEUED
            else job.reason or "still running at the end of the simulation"
            for job in self._engine.jobs.values()
        }
        return collect(self._workload, self._cluster, self._jobs, reasons, end, self._notes)
