"""What passes between a backend and the control loop about tasks that others create."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import AttemptEnded, ExternalWorkload, Job, Submitter


def cluster_of(origin: str) -> str:
    """An origin is a cluster's name, a space, and whatever names the group in that cluster."""
    return origin.partition(" ")[0]


@dataclass(frozen=True, slots=True)
class DesiredJob:
    """The job that a group of such tasks amounts to, as the group is now."""

    spec: ResolvedJob  # each role's minimum is what must start together
    submitter: Submitter
    external: ExternalWorkload
    lacks: str | None = None  # why the gang cannot start yet, if some of it does not exist


@dataclass(frozen=True, slots=True)
class ExternalAnswer:
    job: Job | None
    reason: str = ""  # why tasks of the group wait
    cause: str = ""  # a word that stays the same while the reason's numbers change
    refused: bool = False


@dataclass(frozen=True, slots=True)
class ExternalPodsChanged:
    """Ends come with the desired job, so that the freed capacity can pass to its new tasks."""

    origin: str
    desired: DesiredJob | None  # None once no task waits or runs
    ended: tuple[AttemptEnded, ...]
    answer: Callable[[ExternalAnswer], None]
    asks_why: bool = False
    why_none: str = "its pods were deleted"  # if nothing is desired
