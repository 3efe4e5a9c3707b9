"""Samples the queues, for their history and for whoever asks."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from muster.accounting import shares
from muster.accounting.pending_demand import PendingDemand
from muster.control.workers.worker import TIMEOUT, Ask, PacedWorker, drain
from muster.engine import Engine
from muster.model.cluster import POSSIBLE_LABEL
from muster.model.node import Node
from muster.model.state.job import Job
from muster.model.views.scheduler import QueueStatus
from muster.model.views.usage import QueueShare
from muster.store import Store

_FIRST_PAUSE, _USUAL_PAUSE, _MAX_PAUSE = 1.0, 15.0, 60.0
_PAUSE_PER_QUEUE = 0.05
_CATCH_UP_EVERY = 5.0  # until then it keeps finished jobs in memory
_MAX_PERIOD = 2 * _MAX_PAUSE  # of a longer one, such as a laptop's sleep, it knows nothing


@dataclass(frozen=True, slots=True)
class QueueStats:
    taken_at: float
    shares: list[QueueShare]
    waiting_since: dict[str, float]  # by queue, without those below it: of its longest wait
    nodes: list[Node]


class QueueStatsRecorder(PacedWorker):
    def __init__(self, store: Store, ask: Ask) -> None:
        super().__init__(ask, _FIRST_PAUSE)
        self._history = store.queue_history
        self._changed: deque[Job | None] = deque()  # None: forget all that came before
        self._waiting = PendingDemand()
        self._lock = threading.Lock()  # over `_waiting`
        self._recorded: QueueStats | None = None
        self._pause = _FIRST_PAUSE

    def reset(self, jobs: Iterable[Job]) -> None:
        self._changed.append(None)
        self.notice(jobs)

    def notice(self, jobs: Iterable[Job]) -> None:
        self._changed.extend(jobs)
        if self._changed:
            self.nudge()

    def take(self, timeout: float = TIMEOUT) -> QueueStats:
        """From any thread but the control loop's."""

        def question(engine: Engine, now: float) -> tuple[float, list[QueueStatus], list[Node]]:
            return now, engine.scheduler.queues(now), [*engine.nodes.values()]

        now, queues, nodes = self.ask(question, timeout)
        nodes = [node for node in nodes if POSSIBLE_LABEL not in node.labels]
        capacity: Counter[str] = Counter()
        for resources, count in Counter(node.resources for node in nodes if node.ready).items():
            capacity.update({name: amount * count for name, amount in resources.items()})
        with self._lock:
            self._catch_up(now)
            found = shares.of_queues(queues, self._waiting.needs, capacity)
            return QueueStats(now, found, self._waiting.oldest(), nodes)

    def tick(self) -> float | None:
        before, now = self._recorded, time.time()
        if before and 0 < (left := before.taken_at + self._pause - now) <= self._pause:
            with self._lock:
                self._catch_up(now)
            return min(left, _CATCH_UP_EVERY)
        stats = self._recorded = self.take()  # first: a period that cannot be stored is left out
        if before and stats.taken_at - before.taken_at <= _MAX_PERIOD:
            self._history.add(before.shares, before.taken_at, stats.taken_at)
        if not (stats.shares[0].running or stats.shares[0].waiting_jobs):
            self._recorded, self._pause = None, _FIRST_PAUSE
            return None
        slowest = min(max(len(stats.shares) * _PAUSE_PER_QUEUE, _USUAL_PAUSE), _MAX_PAUSE)
        self._pause = min(self._pause * 2, slowest)
        return min(self._pause, _CATCH_UP_EVERY)

    def _catch_up(self, now: float) -> None:
        """The loop may be changing a job just now. If so, it will report the job again."""
        changed: dict[Job, None] = {}
        for job in drain(self._changed):
            if job is None:
                changed, self._waiting = {}, PendingDemand()
            else:
                changed[job] = None
        for job in changed:
            self._waiting.update(job, now)
