"""This process's counters and histograms. No label ever takes its value from a user."""

from __future__ import annotations

import logging

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from muster.accounting.shares import parent_of
from muster.model.queue.spec import QueueConfig, QueueSpec
from muster.monitoring.log import LEVELS

MAX_QUEUES = 200  # with series of their own; there may be a queue for each of 10,000 users
OTHER = "(other)"  # no queue can have this name

_LATENCIES = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30)
_WAITS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, doc: str, *labels: str) -> Counter:
    return Counter(f"muster_{name}", doc, labels, registry=REGISTRY)


def _timer(name: str, doc: str, *labels: str, buckets: tuple[float, ...] = _LATENCIES) -> Histogram:
    return Histogram(f"muster_{name}_seconds", doc, labels, registry=REGISTRY, buckets=buckets)


JOBS_SUBMITTED = _counter("jobs_submitted", "Jobs that were accepted.", "queue")
JOBS_FINISHED = _counter("jobs_finished", "Jobs that finished.", "queue", "state")
JOB_WAIT = _timer("job_wait", "How long each run waited for capacity.", "queue", buckets=_WAITS)
JOB_WARNINGS = _counter("job_warnings", "Jobs found hung, idle or overdue.", "event")
TASKS_PLACED = _counter("tasks_placed", "Attempts that were given a node.")
TASKS_ENDED = _counter("tasks_ended", "Attempts that ended.", "outcome")
TASKS_PREEMPTED = _counter("tasks_preempted", "Attempts that had to yield their capacity.", "queue")

ITERATIONS = _timer("loop_turn", "How long the control loop took over each iteration.")
COMMITS = _timer("loop_commit", "How long the database took over each iteration's transaction.")
FAILED_ITERATIONS = _counter("loop_failures", "Iterations that were rolled back, to be retried.")

REQUESTS = _counter("http_requests", "Requests that this replica answered.", "route", "status")
REPLY_TIME = _timer("http_reply", "How long it took to begin each reply.", "route")

LOG_RECORDS = _counter("log_records", "Lines in the server's own log.", "level")


def count_records(handler: logging.Handler) -> None:
    def count(record: logging.LogRecord) -> bool:
        LOG_RECORDS.labels(record.levelname.lower()).inc()
        return True

    for level in LEVELS:
        LOG_RECORDS.labels(level)
    handler.addFilter(count)


def labelled_queues(config: QueueConfig) -> dict[str, QueueSpec]:
    """The queues of the queue file. If there are too many, those nearest the root."""
    queues = [(path, queue) for path, _, queue in config.walk()]
    return dict(sorted(queues, key=lambda each: each[0].count("."))[:MAX_QUEUES])


def label_of(queue: str, named: dict[str, QueueSpec]) -> str:
    while queue and queue not in named:
        queue = parent_of(queue)
    return queue or OTHER
