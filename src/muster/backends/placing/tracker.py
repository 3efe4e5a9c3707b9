"""Holds a cluster's runs, and reports what becomes of their tasks."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from muster.backends.placing.runs import Ending, LogCopy, Run, Task, name_of, position_of
from muster.backends.protocol import BackendServices, Listener
from muster.model.cluster import ClusterSpec, node_name
from muster.model.launch import Launch
from muster.model.node import CLUSTER_LABEL, named_clusters
from muster.model.reports import (
    AttemptDelayed,
    AttemptMoved,
    AttemptNoticed,
    AttemptReclaimed,
    JobBarred,
)
from muster.model.state.job import Attempt, AttemptEnded, AttemptStarted, Bar, Job, Outcome
from muster.model.units import round_duration

R = TypeVar("R", bound=Run)


class Tracker(Generic[R]):
    """Lives on the cluster's event loop."""

    run_type: type[R]
    first_patience: float  # well above what a start takes on an idle cluster of its kind

    def __init__(self, services: BackendServices, spec: ClusterSpec, emit: Listener) -> None:
        self.runs: dict[str, R] = {}
        self.spec = spec
        self.problem: str | None = None  # why a part of the cluster does not answer
        self._services = services
        self._emit = emit
        self._released: set[str] = set()
        self._may_have_orphans = False

    def adopt(self, live: Sequence[tuple[Job, Attempt, Mapping[str, str]]]) -> None:
        logs = {name: task.log for run in self.runs.values() for name, task in run.tasks.items()}
        # A run that was forgotten in the middle of its submission would be submitted again.
        names = self.runs.keys() & {name_of(attempt) for _, attempt, _ in live}
        self.runs = {name: self.runs[name] for name in names if self.runs[name].is_being_sent}
        self._may_have_orphans = True
        for job, attempt, secrets in live:
            task = self._add(job, attempt, secrets)
            task.has_started = attempt.started_at is not None
            task.log = logs.get(attempt.name, task.log)
            if attempt.stop_cause:
                self.stop(attempt)

    def start(self, launches: Sequence[Launch], secrets: Mapping[str, str]) -> None:
        job = launches[0].job
        for launch in launches:
            self._add(job, launch.attempt, secrets)
        ordered = sorted(launches, key=lambda launch: position_of(job, launch.attempt))
        self.runs[name_of(launches[0].attempt)].launches = ordered

    def refuse(self, launches: Sequence[Launch], why: str) -> None:
        """Unless an earlier server has submitted it."""
        is_new = name_of(launches[0].attempt) not in self.runs
        self.start(launches, {})
        if is_new:
            self._refuse(self.runs[name_of(launches[0].attempt)], f"could not start: {why}")

    def stop(self, attempt: Attempt) -> None:
        if (run := self.runs.get(name_of(attempt))) and (task := run.tasks.get(attempt.name)):
            task.is_stopping, run.stop_at = True, run.stop_at or time.monotonic()
            task.attempt.wraps_up = attempt.wraps_up

    def release(self, attempt: Attempt) -> None:
        if run := self.runs.get(name_of(attempt)):
            run.tasks.pop(attempt.name, None)
            if not run.tasks:
                self._released.add(self.runs.pop(run.name).name)

    @property
    def is_clean(self) -> bool:
        return not (self.runs or self._released)

    def _release_orphans(self, listed: Iterable[str]) -> None:
        self._services.fence.check()  # or some may be a later leader's
        self._released |= set(listed) - self.runs.keys()
        self._may_have_orphans = False

    def _add(self, job: Job, attempt: Attempt, secrets: Mapping[str, str]) -> Task:
        name, services = name_of(attempt), self._services
        run = self.runs.get(name) or self.runs.setdefault(name, self.run_type(name, job))
        run.secrets = run.secrets or secrets
        if attempt.name not in run.tasks:
            directory = services.home.directory_of(attempt)
            if services.archive:
                services.archive.watch(directory)
            log = LogCopy(directory, services.log_limit, secrets.values())
            run.tasks[attempt.name] = Task(attempt, position_of(job, attempt), log)
        return run.tasks[attempt.name]

    def _started(self, task: Task, at: float, node: str, notice: str | None) -> None:
        task.has_started, attempt = True, task.attempt
        self._emit(AttemptMoved(*attempt.identity, node_name(self.spec.name, node)))
        self._emit(AttemptStarted(*attempt.identity, _plausible(at, attempt), ""))
        if notice:
            self._emit(AttemptNoticed(*attempt.identity, notice))

    def _end(self, task: Task, ending: Ending, at: float = math.inf) -> None:
        attempt, outcome = task.attempt, ending.outcome
        if outcome is Outcome.PREEMPTED:
            self._emit(AttemptReclaimed(*attempt.identity, ending.message))
            outcome = Outcome.STOPPED
        task.log.finish()
        at = _plausible(at, attempt)
        task.end = AttemptEnded(*attempt.identity, at, outcome, ending.code, ending.message)
        self._emit(task.end)

    def _refuse(self, run: R, message: str) -> None:
        for task in run.live:
            self._end(task, Ending(Outcome.CANNOT_START, message))

    def _delay(self, run: R, message: str) -> None:
        if message != run.last_delay:
            run.last_delay = message
            for task in run.live:
                self._emit(AttemptDelayed(*task.attempt.identity, message))

    def _patience(self, run: R) -> float:
        """For a job that names other clusters too. It doubles, so that one wait is long enough."""
        job = run.job
        if len(named_clusters(job.spec.select)) < 2 or job.started_at is not None:
            return math.inf
        return self.first_patience * 2.0 ** min(job.losses, 30)

    def _should_try_elsewhere(self, run: R) -> bool:
        waits = not run.has_started and run.stop_at is None and run.over_at is None
        return waits and time.monotonic() > run.known_at + self._patience(run)

    def _send_elsewhere(self, run: R) -> None:
        """Once it can no longer begin here. The job stays away long enough to be placed again."""
        job, name = run.job, self.spec.name
        waited = f"waited for {round_duration(self._patience(run))} in cluster {name}"
        here: dict[str, tuple[str, ...]] = {CLUSTER_LABEL: (name,)}
        avoid = dict.fromkeys(job.spec.roles, here)
        self._emit(JobBarred(job.id, name, Bar(avoid, f"it {waited}", is_total=True)))
        away = self._patience(run) + (job.spec.backoff or 0) * 2.0 ** min(job.losses, 30)
        asyncio.get_running_loop().call_later(away, self._emit, JobBarred(job.id, name, None))
        for task in run.live:
            self._end(task, Ending(Outcome.DEFERRED, f"{waited}, and tries the others"))


def _plausible(at: float, attempt: Attempt) -> float:
    """A node's clock may be off."""
    return min(max(at, attempt.placed_at), time.time())
