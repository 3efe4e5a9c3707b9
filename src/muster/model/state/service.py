"""What Muster knows about a service, beyond what it knows about any job."""

from __future__ import annotations

from dataclasses import dataclass, field

from muster.model.job.resolved import ResolvedJob


@dataclass(slots=True)
class ReplicaHealth:
    """How one live attempt serves."""

    healthy_since: float | None = None
    problem: str = ""  # what its last check found, while it is not healthy
    unwanted: str = ""  # why it is to be moved
    draining_since: float | None = None  # from then on it gets no new requests


@dataclass(slots=True)
class RoleHealth:
    """How a role fares in keeping its tasks."""

    has_served: bool = False
    streak: int = 0  # rounds of failures in a row
    round_of: int = 0  # attempts up to this number were placed before the last round began
    pauses: list[float] = field(default_factory=list)  # until when each failed task's slot is empty
    waiting_since: float | None = None  # for capacity


@dataclass(slots=True)
class ServiceState:
    latest: int = 1  # the highest revision so far; a rollback goes to a lower one
    proven: list[int] = field(default_factory=list)  # revisions that were wholly healthy, in order
    earlier: dict[int, ResolvedJob] = field(default_factory=dict)  # by revision, while of any use
    trial_failures: int = 0  # of the current revision, before it is proven
    setback: str = ""  # why the last update was rolled back, if it was
    request_key: str | None = None  # of the last update, so that repeating it does nothing
    tasks: dict[str, ReplicaHealth] = field(default_factory=dict)  # by attempt
    roles: dict[str, RoleHealth] = field(default_factory=dict)
