"""The values of a queue's `order`. The rest of the scheduler sees only `QueueOrder`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from muster.model.job.resolved import ResolvedJob
from muster.model.queue.spec import Order
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import ResourceVector

DominantShare = Callable[[ResourceVector], float]

_QUANTUM = 600.0  # seconds that `shortest` expects a waiting job to run next
_SERVICE_RATIO = 2.0
_MAX_PREEMPTOR_RUN = 7 * 86400.0  # jobs that have run this long stop preempting each other


class OrderedJob(Protocol):
    """What an order may read of a job."""

    spec: ResolvedJob
    gang: Gang
    run_seconds: float
    started: float | None


class QueueOrder(Protocol):
    """How one queue's jobs compete. The defaults give priority first, then submission time."""

    name: Order
    fair_share: bool = False  # the user with the smallest dominant share goes first
    uses_job_priority: bool = True

    def rank(self, job: OrderedJob, share: DominantShare) -> float:
        """Among jobs of equal priority the lowest rank goes first, and then the oldest."""
        return 0.0

    def preempts_at(self, job: OrderedJob, victim: OrderedJob, share: DominantShare) -> float:
        """From when a waiting job may preempt a checkpointing one of the same priority."""
        return math.inf


class PriorityOrder(QueueOrder):
    name: Order = "priority"


class FairShareOrder(QueueOrder):
    name: Order = "fair"
    fair_share = True


class FifoOrder(QueueOrder):
    name: Order = "fifo"
    uses_job_priority = False


class ShortestOrder(QueueOrder):
    """Least attained service first. A job's service is its dominant share times its run time."""

    name: Order = "shortest"

    def rank(self, job: OrderedJob, share: DominantShare) -> float:
        return share(job.gang.charge) * (job.run_seconds + _QUANTUM)

    def preempts_at(self, job: OrderedJob, victim: OrderedJob, share: DominantShare) -> float:
        """The victim must have had twice the service, so each run is longer than the last."""
        if job.run_seconds > _MAX_PREEMPTOR_RUN:
            return math.inf
        service = _SERVICE_RATIO * self.rank(job, share)
        left = service / (share(victim.gang.charge) or 1.0) - victim.run_seconds
        return (victim.started or 0.0) + max(left, victim.spec.checkpoints or 0.0)


ORDERS: dict[Order | None, QueueOrder] = {
    order.name: order for order in (PriorityOrder(), FairShareOrder(), FifoOrder(), ShortestOrder())
}
