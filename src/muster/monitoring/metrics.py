"""What this process counts as it goes. No label ever takes its value from a user."""

from __future__ import annotations

import logging

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from muster.monitoring.log import LEVELS

_QUICK = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30)
_WAITS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"muster_{name}", meaning, labels, registry=REGISTRY)


def _timer(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _QUICK) -> Histogram:
    return Histogram(f"muster_{name}_seconds", meaning, labels, registry=REGISTRY, buckets=buckets)


JOBS_SUBMITTED = _counter("jobs_submitted", "Jobs that were accepted.", "queue")
JOBS_FINISHED = _counter("jobs_finished", "Jobs that finished.", "queue", "state")
JOB_WAIT = _timer("job_wait", "How long each run waited for capacity.", "queue", buckets=_WAITS)
JOB_WARNINGS = _counter("job_warnings", "Jobs found hung, idle or overdue.", "event")
TASKS_PLACED = _counter("tasks_placed", "Attempts that were given a node.")
TASKS_ENDED = _counter("tasks_ended", "Attempts that ended.", "outcome")
TASKS_PREEMPTED = _counter("tasks_preempted", "Attempts that had to yield their capacity.", "queue")

TURNS = _timer("loop_turn", "How long the control loop took over each iteration.")
COMMITS = _timer("loop_commit", "How long the database took over each iteration's transaction.")
FAILED_TURNS = _counter("loop_failures", "Turns that were undone, and left to a later try.")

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
