"""All that a backend tells the control loop."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import AttemptReport, AttemptSampled, Bar, Guard, Report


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


@dataclass(slots=True)
class AttemptMoved(AttemptReport):
    """The cluster's own scheduler has put the task on another node than the one planned."""

    node: str


@dataclass(slots=True)
class AttemptKept(AttemptReport):
    """A disruption budget has refused its eviction. The backend tries again only if told to."""

    guard: Guard


@dataclass(frozen=True, slots=True)
class JobBarred:
    job: str
    backend: str
    bar: Bar | None


@dataclass(frozen=True, slots=True)
class JobGuarded:
    job: str
    guard: Guard


@dataclass(frozen=True, slots=True)
class ForeignUse:
    """What other schedulers' pods take in the namespaces of queues."""

    backend: str
    by_queue: dict[str, Resources]


AttemptEvent = (
    Report
    | AttemptSampled
    | AttemptDelayed
    | AttemptNoticed
    | AttemptReclaimed
    | AttemptReady
    | AttemptMoved
    | AttemptKept
)
ClusterEvent = NodesChanged | JobBarred | JobGuarded | ForeignUse
BackendEvent = AttemptEvent | ClusterEvent | ExternalPodsChanged
