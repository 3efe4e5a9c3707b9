"""Makes the demo's history: the real engine decides it on a virtual clock, and it is stored as a
server would have stored it."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

from muster.accounting import charges, shares
from muster.accounting.pending_demand import PendingDemand
from muster.backends.simulated import Script
from muster.demo import habits, showpieces
from muster.demo.readings import measure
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
)
from muster.model.usage.ledger import DAY, HOUR, Charge
from muster.store import Commit, NewJob, Store
from muster.store.usage.queue_history import Period

_SEED = 7
_IN_DETAIL = 2 * DAY

Step = Callable[[float], None]


class Past:
    def __init__(self, store: Store, cluster: Workload, days: float, now: float) -> None:
        self.jobs: dict[str, Job] = {}
        self._store, self._now, self._start = store, now, now - days * DAY
        self._engine = Engine(self._start)
        for node in cluster.nodes:
            self._engine.set_node(node, self._start)
        self._engine.set_queues(cluster.queues, self._start)
        self._agenda: list[tuple[float, int, Step]] = []
        self._order = itertools.count()
        self._waiting = PendingDemand()
        self._new: list[NewJob] = []
        self._attempts: list[Attempt] = []
        self._events: list[Event] = []
        self._charges: list[Charge] = []
        self._stock: list[Period] = []

    @property
    def nodes(self) -> list[Node]:
        return [*self._engine.nodes.values()]

    def make(self) -> None:
        self._plan()
        engine, agenda, now = self._engine, self._agenda, self._start
        while True:
            upcoming = agenda[0][0] if agenda else math.inf, engine.next_wakeup() or math.inf
            if (now := max(now, min(upcoming))) > self._now:
                break
            while agenda and agenda[0][0] <= now:
                heapq.heappop(agenda)[2](now)
            while changes := engine.decide(now):
                self._obey(changes, now)
        self._save()

    def _plan(self) -> None:
        usual = habits.usual_work(Random(_SEED), self._start, self._now)
        for wish in (*usual, *showpieces.showpieces(self._now)):
            self._at(wish.at, partial(self._submit, wish))
        ago, node = showpieces.FAILS
        self._at(self._now - ago, partial(self._set_ready, node, False))
        self._at(self._now - ago + HOUR, partial(self._set_ready, node, True))
        self._at(
            self._now - showpieces.DOWN[0], partial(self._set_ready, showpieces.DOWN[1], False)
        )
        ago, node = showpieces.DRAINED
        drain = self._engine.maintenance.drain
        self._at(self._now - ago, partial(drain, node, "being drained (new firmware)", None, 0))
        self._at(self._start, self._take_stock)

    def _at(self, at: float, step: Step) -> None:
        heapq.heappush(self._agenda, (at, next(self._order), step))

    def _submit(self, wish: habits.Wish, now: float) -> None:
        spec, submitter = resolve(JobSpec.parse(wish.job)), Submitter(wish.user)
        self._add(NewJob(self._engine.submit(self._store.ids.take(), spec, submitter, now)))

    def _add(self, new: NewJob) -> None:
        self._new.append(new)
        self.jobs[new.job.id] = new.job

    def _set_ready(self, node: str, ready: bool, now: float) -> None:
        self._engine.set_node(replace(self._engine.nodes[node], ready=ready), now)
        for attempt in () if ready else [a for a in self._attempts if a.node == node]:
            self._end(attempt, Outcome.LOST, None, f"was lost when node {node} failed", now)

    def _obey(self, changes: Changes, now: float) -> None:
        for member in changes.members:
            self._add(NewJob(*member))
        self._events += changes.events
        self._charges += charges.of(changes)
        for job in changes.jobs:
            self._waiting.refile(job, now)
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

    def _end(self, a: Attempt, outcome: Outcome, code: int | None, words: str, now: float) -> None:
        if a.outcome is None:
            spec = self.jobs[a.job].spec
            usage = Script.of(spec, a.role).usage(spec.roles[a.role].request, a.length(now))
            identity = a.job, a.role, a.index, a.number
            self._engine.report(
                AttemptEnded(*identity, now, outcome, code, words, usage=usage), now
            )

    def _take_stock(self, now: float) -> None:
        ago = self._now - now
        step = HOUR if ago > _IN_DETAIL + HOUR else 600 if ago > 6 * HOUR + 600 else 180
        until = min((now // step + 1) * step, self._now)
        capacity: Counter[str] = Counter()
        for resources, count in Counter(n.resources for n in self.nodes if n.ready).items():
            capacity.update({name: amount * count for name, amount in resources.items()})
        stock = shares.of_queues(self._engine.scheduler.queues(now), self._waiting.needs, capacity)
        self._stock.append((stock, now, until))
        if until < self._now:
            self._at(until, self._take_stock)

    def _save(self) -> None:
        store, engine = self._store, self._engine
        store.commit(
            Commit(
                new_jobs=self._new,
                new_attempts=self._attempts,
                events=self._events,
                learned=engine.scheduler.learned(everything=True),
                node_orders=engine.maintenance.orders,
                charges=self._charges,
            )
        )
        store.queue_history.add_all(self._stock)
        models = {n.name: model for n in self.nodes if (model := n.labels.get("gpu_model"))}
        store.ledger.note_gpu_models(models)
        store.ledger.settle(self._now)
        store.measurements.add(measure(self.jobs, self._attempts, self._now))
