"""What the routes work with."""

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

CONTEXT = "muster.context"  # in a request's scope, in place of the application's


class LeaderNeeded(Exception):
    """This replica does not lead, and the request is to be sent on to the one that does."""

    def __init__(self, *, dispensable: bool = False) -> None:
        self.dispensable = dispensable  # the store alone would give a lesser answer


class LeaderServices:
    """What a server has while it leads."""

    def __init__(
        self, control: ControlLoop, backends: BackendRouter, updates: Subscriptions
    ) -> None:
        self.control = control
        self.backends = backends
        self.updates = updates
        self.forecaster = Forecaster(control)
        self.growth = AutoscalerDemand(control, backends)


class Context:
    """A route must touch what only the leader has before it changes anything itself."""

    def __init__(self, store: Store, *, simulated: bool = False) -> None:
        self.store = store
        self.simulated = simulated
        self.settings = Settings.read(os.environ)
        self.gateway = read_settings(self.settings.gateway)
        shelf = BlobStore(self.settings.archive) if self.settings.archive else None
        self.archive = Archive(store.logs, shelf)
        self.started_at = time.time()
        # A replica's elector sets these two.
        self.standing: Callable[[], ElectionState | None] = lambda: None
        self.can_follow: Callable[[], bool] = lambda: False
        self._lead: LeaderServices | None = None
        self._makes_do = False

    def with_lead(self, lead: LeaderServices) -> Self:
        context = copy(self)
        context._lead = lead
        return context

    def making_do(self) -> Self:
        """For a request that no leader has answered."""
        context = copy(self)
        context._makes_do = True
        return context

    @property
    def leads(self) -> bool:
        return self._lead is not None

    @property
    def ready(self) -> bool:
        """Whether it can serve: as a leader that has resumed, or as a follower."""
        if (standing := self.standing()) and (standing.problem or standing.outdated):
            return False
        return self._lead.control.resumed if self._lead else self.can_follow()

    def require_lead(self) -> LeaderServices:
        if self._lead is None:
            raise LeaderNeeded
        return self._lead

    def prefer_lead(self) -> LeaderServices | None:
        """None only while no leader answers, for what a reply can do without."""
        if self._lead is None and not self._makes_do:
            raise LeaderNeeded(dispensable=True)
        return self._lead

    @property
    def control(self) -> ControlLoop:
        return self.require_lead().control

    @property
    def backends(self) -> BackendRouter:
        return self.require_lead().backends

    @property
    def updates(self) -> Subscriptions:
        return self.require_lead().updates

    @property
    def router(self) -> RoutePublisher:
        return self.require_lead().control.router

    def can_ask(self) -> bool:
        """For a reply that the store can give too, with less in it."""
        return (lead := self.prefer_lead()) is not None and lead.control.resumed

    async def ask(self, question: Callable[[Engine, float], T]) -> T:
        return await asyncio.wrap_future(self.control.ask(question))

    async def change(self, change: Callable[[Engine, float], T]) -> T:
        return await asyncio.wrap_future(self.control.change(change))

    async def cancel(self, job_id: str, user: str) -> None:
        await asyncio.wrap_future(self.control.cancel(job_id, f"cancelled by {user}"))


async def _context(request: Request) -> Context:
    context: Context = request.scope.get(CONTEXT) or request.app.state.context
    return context


ContextDep = Annotated[Context, Depends(_context)]
