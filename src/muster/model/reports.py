"""All that a backend tells the control loop."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.node import Node
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import AttemptSampled, Report


@dataclass(frozen=True, slots=True)
class NodesChanged:
    changed: tuple[Node, ...]
    gone: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class AttemptDelayed:
    """Why an attempt is slow to start or to stop, such as an image that cannot be pulled."""

    job: str
    role: str
    index: int
    number: int
    message: str


@dataclass(frozen=True, slots=True)
class AttemptNoticed:
    """A line for the job's history, such as that something it asked for cannot be had."""

    job: str
    role: str
    index: int
    number: int
    message: str


@dataclass(frozen=True, slots=True)
class AttemptReclaimed:
    """The attempt's node is about to be taken away, so it should be preempted now."""

    job: str
    role: str
    index: int
    number: int
    reason: str


AttemptEvent = Report | AttemptSampled | AttemptDelayed | AttemptNoticed | AttemptReclaimed
BackendEvent = AttemptEvent | NodesChanged | ExternalPodsChanged
