"""Runs a forecast in a process of its own, so that it never slows a decision."""

from __future__ import annotations

import asyncio
import logging

from muster.control.forecast import subprocess_call
from muster.control.loop import ControlLoop
from muster.engine import Engine
from muster.model.views.jobs import Forecast

_AT_ONCE = 2
_TIME_LIMIT = 20.0
_MAX_JOBS = 30_000  # copying more would hold up the control loop for seconds

logger = logging.getLogger(__name__)


class Forecaster:
    def __init__(self, control: ControlLoop) -> None:
        self._control = control
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def forecast(self, job_id: str) -> Forecast:
        from muster.simulation.forecast import excerpt, forecast  # or servers would start slower

        def question(engine: Engine, now: float) -> bytes | None:
            snapshot, last = excerpt(engine, job_id)
            if len(snapshot.jobs) > _MAX_JOBS:
                return None
            return subprocess_call.pack(forecast, snapshot, job_id, now, last)

        async with self._slots:
            arguments = await asyncio.wrap_future(self._control.ask(question))
            if arguments is None:
                return Forecast(basis=f"it depends on more than {_MAX_JOBS:,} jobs")
            try:
                answer: Forecast = await subprocess_call.run(arguments, _TIME_LIMIT)
            except TimeoutError:
                return Forecast(basis=f"it took longer than {_TIME_LIMIT:.0f}s to work out")
            except ChildProcessError as error:
                logger.error("a forecast failed with %s", error)
                return Forecast(basis="it could not be worked out; the server's log has the error")
            return answer
