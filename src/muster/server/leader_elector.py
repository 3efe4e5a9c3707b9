"""One of several servers on a database: it leads for as long as it has the lease."""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from muster._version import __version__
from muster.api import Context
from muster.control.election import Election, Term
from muster.model.errors import MusterError
from muster.model.ha import ElectionState, Replica
from muster.proxy.shared_files import ProxyFiles
from muster.server.leader import LeaderConfig, leading
from muster.server.options import Replicated

logger = logging.getLogger(__name__)


class LeaderElector:
    """Belongs to the event loop that made it."""

    def __init__(
        self, config: LeaderConfig, context: Context, options: Replicated, url: str, cert: str
    ) -> None:
        host, home = socket.gethostname(), config.home.path.resolve()
        self.own = Replica(
            id=f"{host}-{secrets.token_hex(3)}",
            url=url,
            certificate=cert,
            version=__version__,
            pid=os.getpid(),
            home=f"{host}:{home}",
            runs_local=config.machine is not None,
        )
        self.election_state = ElectionState()
        self.context = self._following = context
        self._config = config
        self._change = asyncio.Event()
        self._leaving = False
        self._failed_to_lead = False  # since it last saw another replica lead
        on_change = partial(asyncio.get_running_loop().call_soon_threadsafe, self._on_change)
        self._election = Election(options.database, self.own, options.lease, on_change)
        context.store.transactions.guard = self._election.guard
        context.election_state = lambda: self.election_state
        context.can_follow = self._can_follow

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        dead = self._config.home.dead_server()
        await asyncio.to_thread(self._election.start, dead.replica if dead else "")
        self._on_change()
        self._task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            await self.step_down()

    async def step_down(self) -> None:
        """Hand on the lead for good, and have clients use another replica."""
        self._leaving, self.election_state = True, ElectionState(problem="this replica is stopping")
        self._announce()
        await self._task

    def next_change(self) -> asyncio.Event:
        return self._change

    def nudge(self) -> None:
        self._election.nudge()

    def leader_elsewhere(self) -> Replica | None:
        leader = self.election_state.leader
        return leader if leader and leader.home != self.own.home else None

    def _can_follow(self) -> bool:
        leader = self.election_state.leader
        return not self._failed_to_lead if leader is None else leader != self.own

    async def _run(self) -> None:
        try:
            while not self._leaving:
                if (term := self._election.term) is None or term.resigned:
                    if self.leader_elsewhere():
                        with suppress(OSError):
                            ProxyFiles(self._config.home).stop_proxy()
                    await self._change.wait()
                    continue
                try:
                    await self._lead(term)
                except Exception as error:
                    expected = isinstance(error, MusterError | OSError)
                    logger.error("cannot lead: %s", error, exc_info=not expected)
                    self._failed_to_lead = True
                    self._election.resign(term)
        finally:
            await asyncio.to_thread(self._election.stop)

    async def _lead(self, term: Term) -> None:
        async with leading(self._config, self._following.store, term) as services:
            logger.info("leads, in term %d", term.number)
            self.context = self._following.with_leader(services)
            self._announce()
            while self._election.term is term and not self._leaving:
                await self._change.wait()
            self.context, self._failed_to_lead = self._following, term.resigned
            self._announce()
        logger.info("no longer leads")

    def _on_change(self) -> None:
        if self._leaving:
            return
        before, self.election_state = self.election_state, self._election.state
        if self.election_state.outdated and not before.outdated:
            logger.warning("a newer Muster has migrated the database; upgrade this replica too")
        elif (leader := self.election_state.leader) and leader not in (before.leader, self.own):
            logger.info("follows the replica at %s", leader.url)
            self._failed_to_lead = False
        self._announce()

    def _announce(self) -> None:
        self._change.set()
        self._change = asyncio.Event()
