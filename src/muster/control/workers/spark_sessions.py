"""Asks each Spark job with a range of workers how many it needs, and tells the engine."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from muster.backends.router import BackendRouter
from muster.control.workers.worker import Ask, BackgroundWorker
from muster.engine import Engine
from muster.frameworks import spark_demand
from muster.frameworks.spark import Spark
from muster.model.errors import MusterError
from muster.model.state.job import Attempt, AttemptState, Job
from muster.model.units import MIB
from muster.model.views.exec import STDOUT, Command

_EVERY, _TIMEOUT = 2.0, 20.0
_LINGER = 20.0  # for how long a demand counts, so that a worker lives to get its executor
_AT_ONCE = 16


@dataclass(slots=True)
class _Session:
    driver: Attempt
    recent: deque[tuple[float, float]] = field(default_factory=deque)  # when, and how many

    def most_executors(self, wanted: float) -> float:
        """At first it may have all, since its application is still starting."""
        now = time.monotonic()
        self.recent.append((now, wanted if self.recent else math.inf))
        while self.recent[0][0] < now - _LINGER:
            self.recent.popleft()
        return max(count for _, count in self.recent)


class SparkSessions(BackgroundWorker):
    def __init__(self, backends: BackendRouter, change: Ask) -> None:
        super().__init__()
        self._backends = backends
        self._change = change
        self._sessions: dict[str, _Session] = {}

    def notice(self, jobs: Iterable[Job]) -> None:
        """Called by the control loop with the jobs that have changed."""
        for job in jobs:
            if not (job.spec.framework and spark_demand.follows_demand(job.spec)):
                continue
            driver = job.attempts.get((Spark.lead, 0))
            if driver is None or not job.is_active:
                self._sessions.pop(job.id, None)
            elif (known := self._sessions.get(job.id)) is None or known.driver is not driver:
                self._sessions[job.id] = _Session(driver)
                self.wake()

    def work(self) -> float | None:
        async def follow_all() -> None:
            turn = asyncio.Semaphore(_AT_ONCE)
            await asyncio.gather(*(self._follow(session, turn) for session in sessions))

        if not (sessions := [*self._sessions.copy().values()]):
            return None
        asyncio.run(follow_all())
        return _EVERY

    async def _follow(self, session: _Session, turn: asyncio.Semaphore) -> None:
        driver, answer = session.driver, bytearray()

        async def write(stream: int, data: bytes) -> None:
            answer.extend(data[: 8 * MIB - len(answer)] if stream == STDOUT else b"")

        if driver.state is not AttemptState.RUNNING:
            return
        code, question = None, Command(spark_demand.QUESTION)
        with suppress(MusterError, OSError):
            async with turn, asyncio.timeout(_TIMEOUT):
                code = await self._backends.of(driver).execute(driver, question, write)
        if code != 0 or not (demand := spark_demand.read(answer.decode(errors="replace"))):
            return  # its workers stay as they are
        executors = session.most_executors(demand.executors)

        def apply(engine: Engine, now: float) -> None:
            if (job := engine.jobs.get(driver.job)) and job.run == driver.run:
                engine.withhold(job, spark_demand.unwanted(job, executors, demand.busy), now)

        self._change(apply)
