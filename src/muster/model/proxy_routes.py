"""What the server and the proxy tell each other. Each message is a full snapshot, not a delta.

A proxy outlives upgrades, so fields may be added, with defaults, but never changed.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

VERSION = 2  # the first knew nothing of `revoked_at`, `public` or `flink`


@dataclass(frozen=True, slots=True)
class PodAddress:
    kubeconfig: str | None
    context: str | None
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Gate:
    """A port on a task's node. After a line with the key and a port, it leads to that port."""

    host: str
    port: int
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Target:
    """One port of one attempt: on this machine's loopback, or on that of its pod or its node."""

    attempt: str
    port: int
    pod: PodAddress | None = None
    command: tuple[str, ...] = ()  # given the port, it connects its input and output to it
    gate: Gate | None = None

    @property
    def is_on_a_node(self) -> bool:
        return bool(self.command or self.gate)


Way = PodAddress | Gate | tuple[str, ...] | None  # to a task; the tuple is such a command


@dataclass(frozen=True, slots=True)
class LinkRoute:
    name: str
    path: str
    app: str | None
    target: Target | None  # None while its task is not running
    revoked_at: float | None = None


@dataclass(frozen=True, slots=True)
class Check:
    path: str | None
    every: float
    timeout: float
    failures: int


@dataclass(frozen=True, slots=True)
class ServiceEndpoint:
    """A running task of a service."""

    target: Target
    check: Check
    healthy: bool  # as last reported; a new proxy starts from this
    draining: bool


@dataclass(frozen=True, slots=True)
class ServiceRoute:
    name: str  # seeds the choice of port, so that a resubmitted job tends to get the same one
    protocol: str
    host: str
    port: int  # 0 lets the proxy choose, once
    members: tuple[ServiceEndpoint, ...]
    public: bool = True
    owner: int | None = None  # the Unix account that needs no key
    revoked_at: float | None = None


@dataclass(frozen=True, slots=True)
class JobRoutes:
    links: tuple[LinkRoute, ...] = ()
    idle: float | None = None
    services: dict[str, ServiceRoute] = field(default_factory=dict)  # by role

    @property
    def suits_first_version(self) -> bool:
        plain_links = not any(link.revoked_at or link.app == "flink" for link in self.links)
        targets = [link.target for link in self.links if link.target]
        targets += [each.target for service in self.services.values() for each in service.members]
        plain_links &= not any(target.is_on_a_node for target in targets)
        return plain_links and all(service.public for service in self.services.values())


@dataclass(frozen=True, slots=True)
class Routes:
    jobs: dict[str, JobRoutes] = field(default_factory=dict)
    links_port: int = 0  # 0 lets the proxy choose, once


class Health(StrEnum):
    HEALTHY = "healthy"
    WAITING = "waiting"  # it has yet to pass a check
    UNHEALTHY = "unhealthy"
    DRAINED = "drained"  # it gets no more requests, and has none in flight


@dataclass(frozen=True, slots=True)
class TaskHealth:
    health: Health
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Listening:
    port: int
    problem: str = ""  # why it cannot listen there now


@dataclass(frozen=True, slots=True)
class JobProxyStatus:
    links: dict[str, str] = field(default_factory=dict)  # each ready link's attempt
    idle: bool = False
    addresses: dict[str, Listening] = field(default_factory=dict)  # by role
    tasks: dict[str, TaskHealth] = field(default_factory=dict)  # by attempt


@dataclass(frozen=True, slots=True)
class ProxyStatus:
    pid: int = 0
    links: Listening = Listening(0)
    jobs: dict[str, JobProxyStatus] = field(default_factory=dict)
    version: int = 1
