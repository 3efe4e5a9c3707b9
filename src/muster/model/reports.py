"""All that a backend tells the control loop."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.node import Node
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import AttemptReport, AttemptSampled, Report


@dataclass(frozen=True, slots=True)
class NodesChanged:
    changed: tuple[Node, ...]
    gone: tuple[str, ...] = ()


@dataclass(slots=True)
class AttemptDelayed(AttemptReport):
    """Why an attempt is slow to start or to stop, such as an image that cannot be pulled."""

    message: str


@dataclass(slots=True)
class AttemptNoticed(AttemptReport):
    """A line for the job's history, such as that something it asked for cannot be had."""

    message: str


@dataclass(slots=True)
class AttemptReclaimed(AttemptReport):
    """The attempt's node is about to be taken away, so it should be preempted now."""

    reason: str


@dataclass(slots=True)
class AttemptReady(AttemptReport):
    """Its readiness probe has passed. Only for a role that another starts after."""


AttemptEvent = (
    Report | AttemptSampled | AttemptDelayed | AttemptNoticed | AttemptReclaimed | AttemptReady
)
BackendEvent = AttemptEvent | NodesChanged | ExternalPodsChanged
