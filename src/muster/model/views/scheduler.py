"""API replies about queues, nodes and waiting jobs."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from muster.model.resources import Resources


class View(BaseModel):
    """A reply. Unknown fields are ignored, so that an older client can read a newer server."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)


class QueueStatus(View):
    name: str
    """The full path, such as `research.vision`."""
    state: str = "open"
    order: str = "fair"
    weight: float = 1
    guaranteed: Resources = Field(default_factory=Resources)
    max: Resources = Field(default_factory=Resources)
    used: Resources = Field(default_factory=Resources)
    running: int = 0
    waiting: int = 0
    share: float = 0
    """Its dominant share: its largest fraction of any one resource, from 0 to 1."""


class NodeStatus(View):
    name: str
    cluster: str
    state: str
    """`ready`, `cordoned`, `draining`, `set_aside` or `down`."""
    reason: str = ""
    """Why it is draining or quarantined."""
    resources: Resources
    used: Resources
    tasks: int
    labels: dict[str, str]
    taints: tuple[str, ...] = ()
    held_for: tuple[str, ...] = ()
    """Ids of the waiting jobs for which capacity on it is reserved."""


class Explanation(View):
    cause: str
    """A short, stable word for programs, such as `room` or `quota`."""
    reason: str
    """The binding cause, with numbers."""
    remedy: str | None = None
    """A change that would start the job now."""
    ahead: tuple[str, ...] = ()
    """Ids of the first few jobs that go before this one."""
