"""Which queues have series of their own. There may be one queue for each of 10,000 users."""

from __future__ import annotations

from muster.model.queue.spec import QueueConfig, QueueSpec

MAX_QUEUES = 200
OTHER = "(other)"  # no queue can have this name


def labelled(config: QueueConfig) -> dict[str, QueueSpec]:
    """Those that the queue file names, and if they are too many, the highest."""
    queues = [(path, queue) for path, _, queue in config.walk()]
    return dict(sorted(queues, key=lambda each: each[0].count("."))[:MAX_QUEUES])


def label_of(queue: str, named: dict[str, QueueSpec]) -> str:
    while queue and queue not in named:
        queue = parent_of(queue)
    return queue or OTHER


def parent_of(queue: str) -> str:
    return queue.rpartition(".")[0]
