"""Follows the server's routes and reports what it sees, until there is nothing to route."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

from muster.model.proxy_routes import (
    JobProxyStatus,
    JobRoutes,
    LinkRoute,
    Listening,
    ProxyStatus,
    Routes,
)
from muster.proxy import listener
from muster.proxy.balancer import Balancer
from muster.proxy.idleness import is_idle
from muster.proxy.link_auth import LinkAuth, OpenLink
from muster.proxy.shared_files import ProxyFiles
from muster.proxy.signed_tokens import SignedTokens
from muster.proxy.upstream import Upstream
from muster.wakeup_pipe import open_bell

_LOOK_EVERY = 2.0  # for ports that have come free, idle jobs, and a folder that has gone
_LINGER = 5.0

logger = logging.getLogger(__name__)


class Proxy:
    def __init__(self, folder: ProxyFiles, lock: int) -> None:
        self._folder = folder
        self._lock = lock
        self._passes = SignedTokens(folder.key)
        self._entrance = LinkAuth(self._passes)
        self._inherited = self._posted = folder.sightings.read()  # for the last proxy's ports
        self._routes = Routes()
        self._door = listener.Listener(listener.http(self._entrance.handle), 0)
        self._balancers: dict[tuple[str, str], Balancer] = {}  # by job and role
        self._idle: set[str] = set()
        self._stirred = asyncio.Event()
        self._rung = True
        self._stopping = False

    async def run(self) -> None:
        loop, bell = asyncio.get_running_loop(), open_bell(self._folder.routes.bell)
        loop.add_reader(bell, self._hear, bell)
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        judging = asyncio.create_task(self._judge_idleness())
        needed_at = time.monotonic()
        while not self._stopping and self._folder.is_held_by(self._lock):
            self._stirred.clear()
            if self._rung:
                self._rung = False
                await self._follow(self._folder.routes.read())
            await self._open_doors()
            self._report()
            if self._routes.jobs:
                needed_at = time.monotonic()
            elif time.monotonic() > needed_at + _LINGER:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _LOOK_EVERY)
        judging.cancel()
        await self._follow(Routes())

    def _hear(self, bell: int) -> None:
        os.read(bell, 1 << 16)
        self._rung = True
        self._stirred.set()

    def _stop(self) -> None:
        self._stopping = True
        self._stirred.set()

    async def _follow(self, routes: Routes) -> None:
        before, self._routes = self._routes.jobs, routes
        for job in before.keys() | routes.jobs.keys():
            old, new = before.get(job, JobRoutes()), routes.jobs.get(job, JobRoutes())
            if old != new:
                self._idle.discard(job)
                for link in set(old.links) - set(new.links):
                    await self._close_link(job, link)
                for link in set(new.links) - set(old.links):
                    await self._open_link(job, link)
                await self._follow_services(job, old, new)

    async def _open_link(self, job: str, route: LinkRoute) -> None:
        secret = self._passes.secret(job)
        credentials = {"Muster-Link-Secret": secret}
        if route.app == "jupyter":
            credentials["Authorization"] = f"token {secret}"
        upstream = await Upstream.open(route.target) if route.target else None
        link = OpenLink(job, route, credentials, upstream)
        if upstream:
            link.waiting = asyncio.create_task(link.await_answer(upstream))
            link.waiting.add_done_callback(lambda _: self._stirred.set())
        self._entrance.links[self._passes.label(job, route.name)] = link

    async def _close_link(self, job: str, route: LinkRoute) -> None:
        link = self._entrance.links.pop(self._passes.label(job, route.name))
        if link.upstream and link.waiting:
            link.waiting.cancel()
            await link.upstream.close()

    async def _follow_services(self, job: str, old: JobRoutes, new: JobRoutes) -> None:
        for role in old.services.keys() - new.services.keys():
            await self._balancers.pop((job, role)).close()
        for role, route in new.services.items():
            if (job, role) not in self._balancers:
                had = self._inherited.jobs.get(job, JobProxyStatus()).addresses
                port = had.get(role, Listening(0)).port
                self._balancers[job, role] = Balancer(route, port, self._stirred.set)
            await self._balancers[job, role].follow(route)

    async def _open_doors(self) -> None:
        doors = (self._door, *(balancer.door for balancer in self._balancers.values()))
        spoken_for = {door.state.port for door in doors}
        for balancer in self._balancers.values():
            await balancer.door.open(balancer.route.host, balancer.route.name, spoken_for)
        if self._entrance.links and self._door.state.problem:
            # Unlike a service's, this port may change if it must: `muster open` tells the new one.
            fixed = self._routes.links_port
            for port in [fixed] if fixed else [self._inherited.links.port, 0]:
                if self._door.state.problem:
                    self._door.state = replace(self._door.state, port=port)
                    await self._door.open(listener.LOOPBACK, str(self._folder.path), spoken_for)

    def _links_of(self, job: str) -> list[OpenLink]:
        routes = self._routes.jobs.get(job, JobRoutes()).links
        found = (self._entrance.links.get(self._passes.label(job, link.name)) for link in routes)
        return [link for link in found if link]

    async def _judge_idleness(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            limits = {job: routes.idle for job, routes in self._routes.jobs.items() if routes.idle}
            verdicts = await asyncio.gather(
                *(is_idle(self._links_of(job), limit) for job, limit in limits.items())
            )
            idle = {job for job, verdict in zip(limits, verdicts, strict=True) if verdict}
            if idle != self._idle:
                self._idle = idle
                self._stirred.set()

    def _report(self) -> None:
        links = self._door.state
        links = links if links.port else replace(links, port=self._inherited.links.port)
        sightings = ProxyStatus(os.getpid(), links, {j: self._seen(j) for j in self._routes.jobs})
        if sightings != self._posted:
            try:
                self._folder.sightings.post(sightings)
                self._posted = sightings
            except OSError as error:  # requests go on, as on a full disk
                logger.warning("cannot report to the server, and will try again: %s", error)

    def _seen(self, job: str) -> JobProxyStatus:
        routes = self._routes.jobs[job]
        balancers = {role: self._balancers[job, role] for role in routes.services}
        return JobProxyStatus(
            links={
                link.route.name: link.upstream.target.attempt
                for link in self._links_of(job)
                if link.upstream and link.answered
            },
            idle=job in self._idle,
            addresses={role: balancer.door.state for role, balancer in balancers.items()},
            tasks={
                attempt: task.condition
                for balancer in balancers.values()
                for attempt, task in balancer.tasks.items()
            },
        )
