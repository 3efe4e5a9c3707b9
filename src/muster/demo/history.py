"""Builds the demo's history: runs the real engine on a virtual clock, and stores the result."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from random import Random

from muster.accounting import charges, shares
from muster.accounting.pending_demand import PendingDemand
from muster.backends.simulated import Script
from muster.demo import submissions
from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.job.resolve import resolve
from muster.model.job.spec import JobSpec
from muster.model.node import Node
from muster.model.simulation.workload import Workload
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Event,
    Job,
    Outcome,
    Submitter,
    Usage,
)
from muster.model.usage.ledger import DAY, HOUR, Charge, amounts
from muster.model.usage.measurements import Measurements
from muster.model.views.usage import Amounts
from muster.store import Commit, NewJob, Store
from muster.store.usage.queue_history import Period

_SEED = 7
_DETAILED_PERIOD = 2 * DAY

Step = Callable[[float], None]


class HistoryBuilder:
    def __init__(self, store: Store, cluster: Workload, days: float, now: float) -> None:
        self.jobs: dict[str, Job] = {}
        self._store, self._now, self._start = store, now, now - days * DAY
        self._engine = Engine(self._start)
        for node in cluster.nodes:
            self._engine.set_node(node, self._start)
        self._engine.set_queues(cluster.queues, self._start)
        self._timers: list[tuple[float, int, Step]] = []
        self._order = itertools.count()
        self._waiting = PendingDemand()
        self._new: list[NewJob] = []
        self._attempts: list[Attempt] = []
        self._events: list[Event] = []
        self._charges: list[Charge] = []
        self._queue_samples: list[Period] = []

    @property
    def nodes(self) -> list[Node]:
        return [*self._engine.nodes.values()]

    def build(self) -> None:
        self._plan()
        engine, timers, now = self._engine, self._timers, self._start
        while True:
            upcoming = timers[0][0] if timers else math.inf, engine.next_wakeup() or math.inf
            if (now := max(now, min(upcoming))) > self._now:
                break
            while timers and timers[0][0] <= now:
                heapq.heappop(timers)[2](now)
            while changes := engine.decide(now):
                self._apply(changes, now)
        self._save()

    def _plan(self) -> None:
        regular = submissions.regular_jobs(Random(_SEED), self._start, self._now)
        for submission in (*regular, *submissions.featured_jobs(self._now)):
            self._at(submission.at, partial(self._submit, submission))
        ago, node = submissions.NODE_OUTAGE
        self._at(self._now - ago, partial(self._set_ready, node, False))
        self._at(self._now - ago + HOUR, partial(self._set_ready, node, True))
        ago, node = submissions.NODE_DOWN
        self._at(self._now - ago, partial(self._set_ready, node, False))
        ago, node = submissions.NODE_DRAIN
        drain = self._engine.maintenance.drain
        self._at(self._now - ago, partial(drain, node, "being drained (new firmware)", None, 0))
        self._at(self._start, self._sample_queues)

    def _at(self, at: float, step: Step) -> None:
        heapq.heappush(self._timers, (at, next(self._order), step))

    def _submit(self, submission: submissions.Submission, now: float) -> None:
        spec, submitter = resolve(JobSpec.parse(submission.job)), Submitter(submission.user)
        self._add(NewJob(self._engine.submit(self._store.ids.take(), spec, submitter, now)))

    def _add(self, new: NewJob) -> None:
        self._new.append(new)
        self.jobs[new.job.id] = new.job

    def _set_ready(self, node: str, ready: bool, now: float) -> None:
        self._engine.set_node(replace(self._engine.nodes[node], ready=ready), now)
        for attempt in () if ready else [a for a in self._attempts if a.node == node]:
            self._end(attempt, Outcome.LOST, None, f"was lost when node {node} failed", now)

    def _apply(self, changes: Changes, now: float) -> None:
        for member in changes.members:
            self._add(NewJob(*member))
        self._events += changes.events
        self._charges += charges.of(changes)
        for job in changes.jobs:
            self._waiting.update(job, now)
        for job, attempts in changes.starts:
            self._attempts += attempts
            for a in attempts:
                a.host = a.node
                self._engine.report(AttemptStarted(a.job, a.role, a.index, a.number, now), now)
                script = Script.of(job.spec, a.role)
                code = script.exit_code
                ending = (Outcome.FAILED, f"exited with code {code}") if code else None
                outcome, message = ending or (Outcome.SUCCEEDED, "")
                self._at(now + script.runs, partial(self._end, a, outcome, code, message))
        for attempt in changes.stops:
            self._end(attempt, Outcome.STOPPED, 143, "", now)

    def _end(self, a: Attempt, outcome: Outcome, code: int | None, reason: str, now: float) -> None:
        if a.outcome is None:
            spec = self.jobs[a.job].spec
            usage = Script.of(spec, a.role).usage(spec.roles[a.role].request, a.length(now))
            identity = a.job, a.role, a.index, a.number
            ended = AttemptEnded(*identity, now, outcome, code, reason, usage=usage)
            self._engine.report(ended, now)

    def _sample_queues(self, now: float) -> None:
        ago = self._now - now
        step = HOUR if ago > _DETAILED_PERIOD + HOUR else 600 if ago > 6 * HOUR + 600 else 180
        until = min((now // step + 1) * step, self._now)
        capacity: Counter[str] = Counter()
        for resources, count in Counter(n.resources for n in self.nodes if n.ready).items():
            capacity.update({name: amount * count for name, amount in resources.items()})
        sample = shares.of_queues(self._engine.scheduler.queues(now), self._waiting.needs, capacity)
        self._queue_samples.append((sample, now, until))
        if until < self._now:
            self._at(until, self._sample_queues)

    def _save(self) -> None:
        store, engine = self._store, self._engine
        store.commit(
            Commit(
                new_jobs=self._new,
                new_attempts=self._attempts,
                events=self._events,
                estimates=engine.scheduler.estimates(everything=True),
                drain_states=engine.maintenance.drain_states,
                charges=self._charges,
            )
        )
        store.queue_history.add_all(self._queue_samples)
        models = {n.name: model for n in self.nodes if (model := n.labels.get("gpu_model"))}
        store.ledger.note_gpu_models(models)
        store.ledger.settle(self._now)
        store.measurements.add(_measure(self.jobs, self._attempts, self._now))


_SAMPLES, _SAMPLES_IF_OLD = 60, 4


def _measure(
    jobs: Mapping[str, Job], attempts: Iterable[Attempt], now: float
) -> dict[str, Measurements]:
    runs: dict[tuple[str, int], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        runs[attempt.job, attempt.run].append(attempt)
    found: dict[str, Measurements] = defaultdict(Measurements)
    for (job, _), run in runs.items():
        _measure_run(found[job], jobs[job], run, now)
    return found


def _measure_run(measured: Measurements, job: Job, run: list[Attempt], now: float) -> None:
    start, end = min(a.placed_at for a in run), max(a.ended_at or now for a in run)
    samples = _SAMPLES if now - end < DAY / 2 else _SAMPLES_IF_OLD
    random, step = Random(job.id), (end - start) / samples
    for sample in range(samples if step else 0):
        at, roles = start + sample * step, {}
        for role in job.spec.roles:
            live = (a for a in run if a.placed_at <= at + step / 2 < (a.ended_at or now))
            if tasks := sum(a.role == role for a in live):
                roles[role] = [_usage_sample(job, role, sample / samples, random)] * tasks
        if roles:
            measured.add_sample(at, at + step, roles)


def _usage_sample(job: Job, role: str, progress: float, random: Random) -> tuple[Amounts, Usage]:
    """Memory fills up early on, and now and then the GPUs wait for a checkpoint."""
    request = job.spec.roles[role].request
    mean = Script.of(job.spec, role).usage(request, 0)
    memory = int(mean.memory * min(0.55 + progress * 3, 1) * random.uniform(0.98, 1))
    pace = 0.55 if random.random() < 0.06 else random.uniform(0.95, 1.04)
    gpu = mean.gpu and mean.gpu * pace
    return amounts(request), Usage(mean.cpu * random.uniform(0.85, 1.1), memory, 0, memory, gpu)
