"""Runs a server until it is told to stop."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import NoReturn

from muster import plugins
from muster._version import __version__
from muster.api import Context, create_app
from muster.api.auth.services import AuthServices
from muster.control.gc_tuning import collect_seldom
from muster.home import Home, ServerRecord
from muster.model.errors import Unavailable
from muster.model.ha import NO_FENCE
from muster.monitoring import log, metrics
from muster.server import http, simulated
from muster.server.leader import LeaderConfig, leading
from muster.server.options import Replicated, Shared, owner
from muster.store import Store

_HOST = "127.0.0.1"

logger = logging.getLogger("muster.server")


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
    config = LeaderConfig.read(home, os.environ, shared, replicated is not None)
    home.create()
    try:
        asyncio.run(run(config, port, on_ready, replicated))
    except OSError as error:
        raise Unavailable(f"cannot run a server in {home.path}: {error.strerror}") from error
    # Python's own way out would free every job, while workers that were cut short use them.
    logging.shutdown()
    os._exit(0)


async def run(
    config: LeaderConfig, port: int, on_ready: Callable[[str], None], replicated: Replicated | None
) -> None:
    home, shared = config.home, config.shared
    host, tls = (shared.address, shared.tls) if shared else (_HOST, None)
    async with AsyncExitStack() as stack:
        if replicated:  # first, so that a wrong address leaves the home as it was
            store = stack.enter_context(closing(Store(replicated.database)))
        home_lock = home.lock_as_replica() if replicated else home.lock(shared=bool(shared))
        home.check_sharing(shared=bool(shared))
        listener = stack.enter_context(http.listen(host, port, home_lock.previous_port))
        port = listener.getsockname()[1]
        if not replicated:
            store = stack.enter_context(closing(Store(home.database)))
        token = shared.token if shared else home.ensure_token()
        auth = AuthServices(
            store, config.access, token, owner(), private=not shared, alone=not replicated
        )
        stack.push_async_callback(auth.recorder.close)
        context = Context(store, simulated=simulated.is_simulated(home))
        app = create_app(context, auth, probed=bool(shared or replicated))
        elector = None
        if replicated:
            # Slow to import, and of no use to a private server.
            from muster.api.ha.leader_forwarding import LeaderForwarding, leader_session
            from muster.server.leader_elector import LeaderElector

            url = http.url_of(replicated.advertise or http.advertised_host(host), port, tls)
            certificate = tls.fingerprint if tls else ""
            elector = LeaderElector(config, context, replicated, url, certificate)
            session = await stack.enter_async_context(leader_session())
            app.add_middleware(LeaderForwarding, leadership=elector, session=session)
            await stack.enter_async_context(elector.running())
        else:
            leader = await stack.enter_async_context(leading(config, store, NO_FENCE))
            app.state.context = context.with_leader(leader)
        if config.links.shared_port:
            from muster.server.link_listener import LinkListener  # only for a shared server

            elsewhere = elector.leader_elsewhere if elector else lambda: None
            links = LinkListener(home, config.links.shared_port, elsewhere)
            stack.enter_context(closing(await links.listen(host)))

        async def live(stopping: asyncio.Event) -> None:
            url, replica = http.url_of(host, port, tls), elector.own.id if elector else ""
            resources = os.environ.get("MUSTER_LOCAL_RESOURCES", "")
            record = ServerRecord(os.getpid(), url, __version__, resources, port, replica)
            home_lock.announce(record)
            logger.info("Muster %s serves %s", __version__, url)
            on_ready(url)
            while not stopping.is_set() and home_lock.is_held():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), home_lock.CHECK_EVERY)
            if elector:
                await elector.step_down()
            else:
                leader.subscriptions.close()

        await http.HttpServer(app, live, tls).serve([listener])
    logger.info("stopped; tasks run on")
