"""API replies about links and services. Plain dataclasses, as in `jobs`."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from muster.model.state.job import JobState


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkStatus:
    name: str
    task: str
    port: str
    url: str | None  # for a browser that has signed in
    ready: bool  # its task has answered


@dataclass(frozen=True, slots=True, kw_only=True)
class Ticket:
    job: str
    link: str
    url: str  # signs in the first browser that opens it
    expires_at: datetime
    ready: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceTask:
    name: str
    attempt: int
    revision: int
    node: str
    state: str  # starting, healthy, draining or stopping
    reason: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceRole:
    name: str
    address: str | None  # on the server's machine
    cluster_address: str | None  # for other pods
    problem: str = ""  # why it has no address
    replicas: int
    healthy: int
    min_available: int
    tasks: tuple[ServiceTask, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceStatus:
    id: str
    name: str
    state: JobState
    reason: str
    revision: int
    earlier_revisions: tuple[int, ...]  # those that it can go back to, oldest first
    settled: bool  # it has all its tasks, healthy and of this revision, and no others
    setback: str  # why the last update was rolled back, if it was
    roles: tuple[ServiceRole, ...]

    @property
    def address(self) -> str | None:
        """That of the first role that has one."""
        return next((role.address for role in self.roles if role.address), None)
