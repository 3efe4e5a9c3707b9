"""The store, settings and leader services that routes use."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from copy import copy
from typing import Annotated, Self, TypeVar

from fastapi import Depends, Request

from muster.api.subscriptions import Subscriptions
from muster.archive.blob_store import BlobStore
from muster.archive.reader import Archive
from muster.backends.router import BackendRouter
from muster.control import ControlLoop
from muster.control.clusters.autoscaling import AutoscalerDemand
from muster.control.forecast.forecaster import Forecaster
from muster.control.proxy.publisher import RoutePublisher
from muster.engine import Engine
from muster.model.ha import ElectionState
from muster.model.server_settings import Settings
from muster.protocols.gateway.settings import read_settings
from muster.store import Store

T = TypeVar("T")

CONTEXT = "muster.context"  # a key of the ASGI scope, which overrides the application's context


class LeaderNeeded(Exception):
    """This replica is a follower, so the request must be forwarded to the leader."""

    def __init__(self, *, optional: bool = False) -> None:
        self.optional = optional  # the store alone can answer, with less detail


class LeaderServices:
    """The services that only the leader runs."""

    def __init__(
        self,
        control: ControlLoop,
        backends: BackendRouter,
        subscriptions: Subscriptions,
        has_queue_file: bool = False,
    ) -> None:
        self._has_queue_file = has_queue_file
        self.control = control
        self.backends = backends
        self.subscriptions = subscriptions
        self.forecaster = Forecaster(control)
        self.autoscaler = AutoscalerDemand(control, backends)

    def queue_cluster(self) -> str | None:
        """The cluster whose objects are the queues."""
        clusters = self.control.backends.clusters
        serving = (name for name, each in clusters.items() if each.spec.serves_queues)
        return None if self._has_queue_file else min(serving, default=None)

    def queue_owner(self) -> str | None:
        """In words, where the queues come from, if not from the API."""
        if self._has_queue_file:
            return "the server's --queues file, which is the chart's `queues`"
        return (cluster := self.queue_cluster()) and f"objects of cluster {cluster}"


class Context:
    """A route uses a leader service before any write, so that a follower forwards in time."""

    def __init__(self, store: Store, *, simulated: bool = False) -> None:
        self.store = store
        self.simulated = simulated
        self.settings = Settings.read(os.environ)
        self.gateway = read_settings(self.settings.gateway)
        blob_store = BlobStore(self.settings.archive) if self.settings.archive else None
        self.archive = Archive(store.logs, blob_store)
        self.started_at = time.time()
        # A replica's elector sets these two.
        self.election_state: Callable[[], ElectionState | None] = lambda: None
        self.can_follow: Callable[[], bool] = lambda: False
        self._leader: LeaderServices | None = None
        self._leaderless = False

    def with_leader(self, leader: LeaderServices) -> Self:
        context = copy(self)
        context._leader = leader
        return context

    def without_leader(self) -> Self:
        """For a request that no leader has answered."""
        context = copy(self)
        context._leaderless = True
        return context

    @property
    def leads(self) -> bool:
        return self._leader is not None

    @property
    def ready(self) -> bool:
        """Whether it can serve: as a leader that has resumed, or as a follower."""
        if (election := self.election_state()) and (election.problem or election.outdated):
            return False
        return self._leader.control.resumed if self._leader else self.can_follow()

    def require_leader(self) -> LeaderServices:
        if self._leader is None:
            raise LeaderNeeded
        return self._leader

    def prefer_leader(self) -> LeaderServices | None:
        """For optional detail in a reply. Returns None only while no leader answers."""
        if self._leader is None and not self._leaderless:
            raise LeaderNeeded(optional=True)
        return self._leader

    @property
    def control(self) -> ControlLoop:
        return self.require_leader().control

    @property
    def backends(self) -> BackendRouter:
        return self.control.backends

    @property
    def subscriptions(self) -> Subscriptions:
        return self.require_leader().subscriptions

    @property
    def proxy(self) -> RoutePublisher:
        return self.require_leader().control.publisher

    def can_query(self) -> bool:
        """Whether the control loop can add detail to a reply that the store could give alone."""
        return (leader := self.prefer_leader()) is not None and leader.control.resumed

    async def ask(self, query: Callable[[Engine, float], T]) -> T:
        return await asyncio.wrap_future(self.control.ask(query))

    async def change(self, change: Callable[[Engine, float], T]) -> T:
        return await asyncio.wrap_future(self.control.change(change))

    async def cancel(self, job_id: str, user: str) -> None:
        await asyncio.wrap_future(self.control.cancel(job_id, f"cancelled by {user}"))


async def _context(request: Request) -> Context:
    context: Context = request.scope.get(CONTEXT) or request.app.state.context
    return context


ContextDep = Annotated[Context, Depends(_context)]
