"""A run, with what its directory and Slurm last said of it."""

from __future__ import annotations

from dataclasses import dataclass

from muster.backends.placing.runs import Run
from muster.backends.slurm.remote import Queued, Seen


@dataclass(slots=True, eq=False)
class SlurmRun(Run):
    seen: Seen | None = None
    queued: Queued | None = None
    asked_at: float = 0.0  # when Slurm last answered about it
    signal: str | None = None  # the last that was sent
