"""Counts what happens to jobs, once it has been committed."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable

from muster.accounting.pending_demand import wait_start, waits_for_capacity
from muster.lifecycle import Changes
from muster.model.queue.spec import QueueConfig, QueueSpec
from muster.model.state.job import Event, Job, JobState, Outcome
from muster.monitoring import metrics

_FINISHED = tuple(state.value for state in JobState if state.finished)
_WARNINGS = ("hung", "idle_gpu", "overdue")
_COUNTED = frozenset({"submitted", "placed", *_FINISHED, *_WARNINGS})
_BY_QUEUE = (
    metrics.JOBS_SUBMITTED,
    metrics.JOBS_FINISHED,
    metrics.JOB_WAIT,
    metrics.TASKS_PREEMPTED,
)

logger = logging.getLogger("muster.jobs")


class JobMeter:
    """Belongs to the control loop. Series begin at 0, or `increase` would miss the first count."""

    def __init__(self) -> None:
        self._config: QueueConfig | None = None
        self._named: dict[str, QueueSpec] = {}
        self._waiting_since: dict[str, float] = {}
        for outcome in Outcome:
            metrics.TASKS_ENDED.labels(outcome)
        for event in _WARNINGS:
            metrics.JOB_WARNINGS.labels(event)

    def start_over(self, jobs: Iterable[Job], now: float) -> None:
        self._waiting_since = {j.id: wait_start(j, now) for j in jobs if waits_for_capacity(j)}

    def count(self, changes: Changes, config: QueueConfig, now: float) -> None:
        if config is not self._config:
            self._relabel(config)
        jobs = {job.id: job for job in changes.jobs}
        self._count_events(changes.events, jobs, now)
        self._count_tasks(changes)
        for job in changes.jobs:
            if waits_for_capacity(job):
                self._waiting_since.setdefault(job.id, now)
            else:
                self._waiting_since.pop(job.id, None)
        if logger.isEnabledFor(logging.DEBUG):
            for event in changes.events:
                _log(event, jobs[event.job])

    def _count_events(self, events: Iterable[Event], jobs: dict[str, Job], now: float) -> None:
        counts: Counter[tuple[str, str]] = Counter()
        for event in events:
            if event.kind not in _COUNTED:
                continue
            job = jobs[event.job]
            if event.kind in _WARNINGS:
                metrics.JOB_WARNINGS.labels(event.kind).inc()
            elif event.kind == "placed":
                waited = max(now - self._waiting_since.pop(job.id, now), 0)
                metrics.JOB_WAIT.labels(self._label(job.queue)).observe(waited)
            elif job.progress is None:  # of an array or a workflow, the members count
                counts[job.queue, event.kind] += 1
        for (queue, kind), count in counts.items():
            if kind == "submitted":
                metrics.JOBS_SUBMITTED.labels(self._label(queue)).inc(count)
            else:
                metrics.JOBS_FINISHED.labels(self._label(queue), kind).inc(count)

    def _count_tasks(self, changes: Changes) -> None:
        if changes.starts:
            metrics.TASKS_PLACED.inc(sum(len(attempts) for _, attempts in changes.starts))
        for outcome, count in Counter(attempt.outcome for _, attempt, _ in changes.ended).items():
            metrics.TASKS_ENDED.labels(outcome).inc(count)
        for job, attempt, _ in changes.ended:
            if attempt.stop_cause is Outcome.PREEMPTED:
                metrics.TASKS_PREEMPTED.labels(self._label(job.queue)).inc()

    def _label(self, queue: str) -> str:
        return metrics.label_of(queue, self._named)

    def _relabel(self, config: QueueConfig) -> None:
        self._config, self._named = config, metrics.labelled_queues(config)
        wanted = {*self._named, metrics.OTHER}
        # Remove stale series, including those from an earlier term as leader.
        samples = (s for family in metrics.JOBS_SUBMITTED.collect() for s in family.samples)
        for gone in {sample.labels["queue"] for sample in samples} - wanted:
            for metric in _BY_QUEUE:
                metric.remove_by_labels({"queue": gone})
        for queue in wanted:
            for metric in (metrics.JOBS_SUBMITTED, metrics.JOB_WAIT, metrics.TASKS_PREEMPTED):
                metric.labels(queue)
            for state in _FINISHED:
                metrics.JOBS_FINISHED.labels(queue, state)


def _log(event: Event, job: Job) -> None:
    fields = {"job": job.id, "event": event.kind, "user": job.submitter.user, "queue": job.queue}
    logger.debug("%s (%s) %s: %s", job.spec.name, job.id, event.kind, event.message, extra=fields)
