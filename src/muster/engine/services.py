"""Applies updates, rollbacks and health reports to services."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from muster.lifecycle import Lifecycle
from muster.model.job.resolved import ResolvedJob
from muster.model.proxy_routes import TaskHealth
from muster.model.state.job import Job


class ServiceCommands:
    def __init__(self, lifecycle: Lifecycle, follow: Callable[[Job, float], None]) -> None:
        self._lifecycle = lifecycle
        self._follow = follow

    def report_health(self, job: Job, health: Mapping[str, TaskHealth], now: float) -> None:
        """`health` is by attempt."""
        for attempt in list(job.attempts.values()):
            if seen := health.get(attempt.name):
                self._lifecycle.services.report_health(job, attempt, seen, now)
        self._follow(job, now)

    def update(self, job: Job, spec: ResolvedJob, by: str, now: float) -> None:
        self._lifecycle.services.update(job, spec, by, now)
        self._follow(job, now)

    def resize(self, job: Job, spec: ResolvedJob, by: str, now: float) -> None:
        """For a spec that differs only in how many tasks there are to be."""
        self._lifecycle.respecify(job, spec, f"its numbers of tasks were changed {by}", now)
        self._follow(job, now)

    def roll_back(self, job: Job, to: int, why: str, now: float) -> None:
        self._lifecycle.services.roll_back(job, to, why, now)
        self._follow(job, now)
