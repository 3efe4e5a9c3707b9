"""Says how a task ended, from what it left and what Slurm still knows."""

from __future__ import annotations

from dataclasses import dataclass

from muster.backends.placing.runs import Ending, own_ending
from muster.backends.slurm.remote import Queued
from muster.model.state.job import Outcome

OVER = frozenset({
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
})  # fmt: skip

_KILLED = 137
_TIMED_OUT = 124


@dataclass(frozen=True, slots=True)
class Exit:
    at: float
    code: int
    was_told: bool  # it got SIGTERM, so even a code of 0 does not mean that its work is done

    @property
    def is_its_own(self) -> bool:
        return not self.was_told and self.code != _KILLED


def outside_ending(
    left: Exit | None, job: Queued | None, *, at_limit: bool, checkpoints: bool
) -> Ending:
    """For a task that did not end by itself, once its allocation is over or forgotten."""
    state, code = job.state if job else "", left.code if left else None
    if state == "PREEMPTED":
        return Ending(Outcome.PREEMPTED, "Slurm preempted it", code)
    if state == "TIMEOUT" or at_limit:
        if checkpoints:
            return Ending(Outcome.PREEMPTED, "it goes on after Slurm's time limit", code)
        fix = "with `checkpoints` it would go on in a new allocation"
        return Ending(Outcome.FAILED, f"reached Slurm's time limit; {fix}", _TIMED_OUT)
    if state == "OUT_OF_MEMORY":
        return Ending(Outcome.OUT_OF_MEMORY, "was killed: it ran out of memory", code)
    if state == "CANCELLED":
        return Ending(Outcome.CANNOT_START, "was cancelled in Slurm, from outside Muster", code)
    if left and not left.was_told:
        return own_ending(left.code)
    said = f"Slurm says {state}" if state else "Slurm has forgotten why"
    return Ending(Outcome.LOST, f"lost its allocation: {said}", code)
