"""How the nodes are allocated, compactly enough to draw 10,000 of them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from muster.model.node import Node
from muster.model.views.jobs import JobSummary
from muster.model.views.scheduler import NodeStatus, View


class Gpu(StrEnum):
    """A device's state, as one letter."""

    BUSY = "b"
    IDLE = "i"  # allocated, and measured to do next to nothing
    SHARED = "s"  # a fraction of it is allocated
    RESERVED = "r"  # free, but reserved for a waiting job
    FREE = "f"


class Occupancy(NamedTuple):
    node: Node
    gpus: str  # a letter for each
    idle_cpu: int  # thousandths
    held: bool  # it has capacity reserved for a waiting job


@dataclass(frozen=True, slots=True, kw_only=True)
class Rack:
    """Nodes with one value of a label. The lists have an entry for each node."""

    cluster: str
    name: str  # empty for nodes without the label
    nodes: list[str]
    states: list[str]
    gpus: list[str]  # a letter a device: busy, idle, shared, reserved or free
    cpu: list[int]  # the percentage that is allocated
    held: list[int]  # positions of the nodes with capacity reserved for a waiting job
    gpu_models: list[str]  # all that it has


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeMap:
    by: str  # the label
    labels: list[str]  # others that would group the nodes
    racks: list[Rack]


@dataclass(frozen=True, slots=True)
class IdleJob:
    job: JobSummary
    gpus: float  # that its idle tasks hold
    nodes: tuple[str, ...]


class NodeDetail(View):
    node: NodeStatus
    gpus: str
    jobs: tuple[JobSummary, ...]
    """Those with tasks on it that the caller may see."""
    held_for: tuple[JobSummary, ...]
