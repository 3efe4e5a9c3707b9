"""When a waiting job will start, found by running the production engine forward.

A job is taken to last as long as jobs like it have, or else until its timeout. Where neither is
known nothing is guessed: the job never ends, and the answer says so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from operator import attrgetter

from muster.engine import Engine, Snapshot
from muster.model.state.job import Job, JobState
from muster.model.units import counted, round_duration
from muster.model.views.jobs import Forecast
from muster.simulation.cluster import VirtualCluster

HORIZON = 14 * 86400.0
MAX_WAITING = 4000
_MAX_INSTANTS = 20_000  # a few seconds of work


class _Evidence(Enum):
    HISTORY = "after the usual run time"
    TIMEOUT = "at the timeout"


def excerpt(
    engine: Engine, job_id: str, max_waiting: int = MAX_WAITING
) -> tuple[Snapshot, list[str]]:
    """The state that `forecast` needs. From a long backlog it takes only each user's first jobs,
    and also returns the last job taken from each."""
    if len(engine.jobs) <= max_waiting or job_id not in engine.jobs:
        return engine.snapshot(None if job_id in engine.jobs else ()), []
    forecast_set = engine.scheduler.forecast_set(job_id, max_waiting)
    needed = {job_id: None}
    for job in (pending := [engine.jobs[job_id]]):
        for other in job.waits_for:
            if other in engine.jobs and other not in needed:
                needed[other] = None
                pending.append(engine.jobs[other])
    jobs = [engine.jobs[name] for name in dict.fromkeys(forecast_set.jobs) | needed]
    jobs.sort(key=attrgetter("submitted_at"))
    return engine.snapshot(jobs), [name for name in forecast_set.last if name != job_id]


def forecast(
    snapshot: Snapshot, job_id: str, now: float, last: Sequence[str] = (), horizon: float = HORIZON
) -> Forecast:
    """Looks `horizon` seconds ahead, or until one of the `last` jobs starts, since jobs that were
    left out could start next. Modifies the snapshot's jobs."""
    job = next((job for job in snapshot.jobs if job.id == job_id), None)
    if job is None or job.state is not JobState.QUEUED:
        return Forecast(basis="it is not waiting")
    if not set(job.waits_for) <= {other.id for other in snapshot.jobs}:
        return Forecast(basis="the end of an array or a workflow is not forecast")
    projection, run, at = _Projection(snapshot, now), job.run, now
    edge, seen = set(last), len(projection.cluster.attempts)
    for _ in range(_MAX_INSTANTS):
        projection.cluster.settle(at)
        if edge and any(attempt.job in edge for attempt in projection.cluster.attempts[seen:]):
            basis = f"not in the next {round_duration(at - now)}; too many jobs wait to see further"
            return Forecast(basis=basis)
        seen = len(projection.cluster.attempts)
        if job.run > run:
            return Forecast(
                start=at, basis=projection.assumptions(job) if at > now else "it has capacity"
            )
        if job.state.finished:
            return Forecast(basis=f"it is not expected to run: {job.reason}")
        upcoming = projection.cluster.next_instant()
        if upcoming is None or upcoming > now + horizon:
            looked = None if upcoming is None else horizon
            return Forecast(basis=projection.blocker(job, at, looked))
        at = upcoming
    return Forecast(basis=projection.blocker(job, at, at - now))


class _Projection:
    """The cluster as it would go on if no job arrived and no node changed."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._engine = Engine.restore(snapshot, now)
        self._evidence: dict[Job, _Evidence] = {}
        self.cluster = VirtualCluster(self._engine, now)
        for job in snapshot.jobs:
            self.cluster.add(job, self._work(job, now), exit_delay=job.spec.grace)
            self.cluster.adopt(job, now)

    def _work(self, job: Job, now: float) -> float | None:
        """How long the job's current or next run lasts, from its start."""
        usual, timeout = self._engine.scheduler.usual_run_time(job), job.spec.timeout
        if usual is not None:
            left = usual - job.run_seconds if job.spec.checkpoints else usual
            elapsed = 0.0 if job.run_started_at is None else now - job.run_started_at
            # History says nothing about a job that has outlasted the usual run time.
            if elapsed < left and (timeout is None or left < timeout):
                self._evidence[job] = _Evidence.HISTORY
                return left
        if timeout is not None:
            self._evidence[job] = _Evidence.TIMEOUT
        return timeout

    def assumptions(self, waiting: Job) -> str:
        """The assumptions behind the job's forecast start."""
        ended = Counter(e for job, e in self._evidence.items() if job.state is JobState.SUCCEEDED)
        conditions = [
            f"{counted(count, 'job ends', 'jobs end')} {evidence.value}"
            for evidence in _Evidence
            if (count := ended[evidence])
        ]
        text = "if " + " and ".join([*conditions, "nothing new goes first"])
        if unknown := self._running_without_end(waiting):
            text += f"; {counted(len(unknown), 'job')} of unknown length may free capacity sooner"
        return text

    def blocker(self, waiting: Job, at: float, looked: float | None) -> str:
        """Why it has not started in the `looked` seconds, or ever if that is None."""
        if not self._starts_alone(waiting, at):
            return "it would wait even if every other job ended"
        unknown = self._running_without_end(waiting)
        if unknown and (looked is None or self.cluster.next_ending() is None):
            first = min(unknown, key=lambda job: job.id not in waiting.waits_for)
            named = f"{first.spec.name} ({first.id})"
            if len(unknown) > 1:
                named += f" or {counted(len(unknown) - 1, 'other job')}"
            return f"no timeout or past run tells when {named} will end"
        if looked is None:
            return "nothing that is due to happen lets it start"
        return f"not in the next {round_duration(looked)}, which is as far as the forecast looks"

    def _running_without_end(self, waiting: Job) -> list[Job]:
        others = (job for job in self._engine.jobs.values() if job is not waiting)
        return [job for job in others if job.live and job not in self._evidence]

    def _starts_alone(self, job: Job, at: float) -> bool:
        if any(part.affinity for part in (job.spec, *job.spec.roles.values())):
            return True  # it may need other jobs, so a trial alone would prove nothing
        alone = replace(job, waits_for=(), not_before=None, attempts={})
        return bool(Engine.restore(replace(self._snapshot, jobs=[alone]), at).decide(at).starts)
