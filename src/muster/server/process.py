"""Runs a server until it is told to stop."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from typing import NoReturn, Protocol

from fastapi import FastAPI

from muster import plugins
from muster._version import __version__
from muster.api import Context, LeaderServices, create_app
from muster.api.auth.services import AuthServices
from muster.control.gc_tuning import collect_seldom
from muster.home import Home, ServerRecord
from muster.model.errors import Unavailable
from muster.model.ha import NO_FENCE, Replica
from muster.monitoring import log, metrics
from muster.server import http, simulated
from muster.server.account import owner
from muster.server.leader import LeaderConfig, leading
from muster.server.options import Replicated, Shared
from muster.server.tls import Tls
from muster.store import Store

_HOST = "127.0.0.1"

logger = logging.getLogger("muster.server")


class _Role(Protocol):
    @property
    def replica_id(self) -> str: ...

    async def step_down(self) -> None: ...

    def leader_elsewhere(self) -> Replica | None: ...


@dataclass(frozen=True, slots=True)
class _Sole:
    """The role of a server that has its database to itself."""

    lead: LeaderServices
    replica_id: str = ""

    async def step_down(self) -> None:
        self.lead.updates.close()

    def leader_elsewhere(self) -> None:
        return None


def serve(
    home: Home,
    port: int,
    on_ready: Callable[[str], None],
    shared: Shared | None = None,
    replicated: Replicated | None = None,
) -> NoReturn:
    """With port 0, it takes the port of the server before it, or else any."""
    metrics.count_records(log.configure(os.environ))
    # FastAPI silences this for its own use of Pydantic, except for models that are built late.
    warnings.filterwarnings("ignore", "The 'alias' attribute")
    sys.setswitchinterval(0.001)  # each row that is read gives up the interpreter's lock
    collect_seldom()
    plugins.load_frameworks()
    leader_config = LeaderConfig.read(home, os.environ, shared, replicated is not None)
    home.create()
    try:
        asyncio.run(run(leader_config, port, on_ready, shared, replicated))
    except OSError as error:
        raise Unavailable(f"cannot run a server in {home.path}: {error.strerror}") from error
    # Python's own way out would free every job, under the feet of chores that were cut short.
    logging.shutdown()
    os._exit(0)


async def run(
    leader_config: LeaderConfig,
    port: int,
    on_ready: Callable[[str], None],
    shared: Shared | None = None,
    replicated: Replicated | None = None,
) -> None:
    home, host = leader_config.home, shared.address if shared else _HOST
    tls = shared.tls if shared else None
    async with AsyncExitStack() as stack:
        if replicated:  # first, so that a wrong address leaves the home as it was
            store = stack.enter_context(closing(Store(replicated.database)))
        home_lock = home.lock_as_replica() if replicated else home.lock()
        home.check_sharing(shared=bool(shared))
        listener = stack.enter_context(http.listen(host, port, home_lock.previous_port))
        port = listener.getsockname()[1]
        if not replicated:
            store = stack.enter_context(closing(Store(home.database)))
        token = shared.token if shared else home.ensure_token()
        auth = AuthServices(
            store, leader_config.access, token, owner(), private=not shared, alone=not replicated
        )
        stack.push_async_callback(auth.recorder.close)
        context = Context(store, simulated=simulated.is_simulated(home))
        app = create_app(context, auth, probed=bool(shared or replicated))
        if replicated:
            url = http.url_of(replicated.advertise or http.advertised_host(host), port, tls)
            role = await _stand(stack, app, leader_config, replicated, url, tls)
        else:
            role = await _lead_alone(stack, app, leader_config)
        if leader_config.links.shared_port:
            from muster.server.link_listener import LinkListener  # only for a shared server

            links = LinkListener(home, leader_config.links.shared_port, role.leader_elsewhere)
            stack.enter_context(closing(await links.listen(host)))

        async def live(stopping: asyncio.Event) -> None:
            url, resources = (
                http.url_of(host, port, tls),
                os.environ.get("MUSTER_LOCAL_RESOURCES", ""),
            )
            record = ServerRecord(os.getpid(), url, __version__, resources, port, role.replica_id)
            home_lock.announce(record)
            logger.info("Muster %s serves %s", __version__, url)
            on_ready(url)
            while not stopping.is_set() and home_lock.is_held():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), home_lock.CHECK_EVERY)
            await role.step_down()

        await http.HttpServer(app, live, tls).serve([listener])
    logger.info("stopped; tasks run on")


async def _lead_alone(stack: AsyncExitStack, app: FastAPI, leader_config: LeaderConfig) -> _Role:
    context: Context = app.state.context
    lead = await stack.enter_async_context(leading(leader_config, context.store, NO_FENCE))
    app.state.context = context.with_lead(lead)
    return _Sole(lead)


async def _stand(
    stack: AsyncExitStack,
    app: FastAPI,
    leader_config: LeaderConfig,
    options: Replicated,
    url: str,
    tls: Tls | None,
) -> _Role:
    # Slow to import, and of no use to a private server.
    from muster.api.ha.leader_forwarding import LeaderForwarding, leader_session
    from muster.server.leader_elector import LeaderElector

    pin = tls.fingerprint if tls else ""
    candidate = LeaderElector(leader_config, app.state.context, options, url, pin)
    session = await stack.enter_async_context(leader_session())
    app.add_middleware(LeaderForwarding, leadership=candidate, session=session)
    await stack.enter_async_context(candidate.taking_part())
    return candidate
