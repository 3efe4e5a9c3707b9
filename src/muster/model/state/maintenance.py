"""Nodes that are taken out of service, by an operator or for failing jobs."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal


@dataclass(frozen=True, slots=True)
class DrainState:
    state: Literal["draining", "set_aside"]  # the second means quarantined
    reason: str
    deadline: float | None = None  # a drain's tasks are gone by then; a quarantine ends then
    latest: float | None = None  # how far a job may extend a drain's deadline
    extensions: dict[str, float] = field(default_factory=dict)  # by job: its own deadline

    def deadline_for(self, job: str) -> float | None:
        return self.extensions.get(job, self.deadline) if self.state == "draining" else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Downtime:
    """May this machine go down now, and if not, when?"""

    node: str
    may_go_down: bool
    reason: str
    stays_empty: bool  # nothing new will start on it
    free_by: datetime | None  # at the latest, if a drain or timeouts say
    expected: datetime | None  # from how long such jobs have run before
    deadline: datetime | None = None  # of its drain
    jobs: tuple[str, ...]  # ids of those that have tasks on it


@dataclass(frozen=True, slots=True, kw_only=True)
class Extension:
    """What became of a job's request for more time on draining nodes."""

    until: datetime | None  # None if no deadline threatens it
    granted: bool  # in full
