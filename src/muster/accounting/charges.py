"""What an iteration of the control loop adds to the ledger."""

from __future__ import annotations

from muster.lifecycle import Changes
from muster.model.usage.ledger import Charge


def of(changes: Changes) -> list[Charge]:
    """A task is charged from its placement, so the time to pull an image counts."""
    charges = []
    for job, attempt, request in changes.ended:
        period = attempt.placed_at, attempt.ended_at or attempt.placed_at
        held = request.get("cpu", 0), request.get("memory", 0), request.get("gpu", 0)
        charges.append(Charge(job.submitter.user, job.queue, *period, attempt.node, *held))
    for job in changes.jobs:
        if job.run and (at := job.finished_at) is not None:
            charges.append(Charge(job.submitter.user, job.queue, at, at, jobs=1))
    return charges
