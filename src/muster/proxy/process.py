"""The proxy's main loop: it applies routes and reports status, until there is nothing to route."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

from muster.model.proxy_routes import (
    VERSION,
    JobProxyStatus,
    JobRoutes,
    LinkRoute,
    Listening,
    ProxyStatus,
    Routes,
)
from muster.proxy.balancer import Balancer
from muster.proxy.frontend import http_server
from muster.proxy.link import ActiveLink, is_idle
from muster.proxy.link_auth import LinkAuth
from muster.proxy.service_auth import ServiceAuth
from muster.proxy.shared_files import ProxyFiles
from muster.proxy.signed_tokens import SignedTokens
from muster.proxy.tcp import LOOPBACK, Listener
from muster.proxy.upstream import Upstream
from muster.wakeup_pipe import open_fifo

_POLL_INTERVAL = 2.0  # for ports that have come free, idle jobs, and a deleted home
_LINGER = 5.0  # with no routes, before it exits

logger = logging.getLogger(__name__)


class Proxy:
    def __init__(self, files: ProxyFiles, lock: int) -> None:
        self._files = files
        self._lock = lock
        self._tokens = SignedTokens(files.key)
        self._link_auth = LinkAuth(self._tokens)
        self._inherited = self._reported = files.status.read()  # has the last proxy's ports
        self._routes = Routes()
        self._link_listener = Listener(http_server(self._link_auth.handle), 0)
        self._balancers: dict[tuple[str, str], Balancer] = {}  # by job and role
        self._idle: set[str] = set()
        self._wakeup = asyncio.Event()
        self._routes_changed = True
        self._stopping = False

    async def run(self) -> None:
        loop, pipe = asyncio.get_running_loop(), open_fifo(self._files.routes.fifo)
        loop.add_reader(pipe, self._on_new_routes, pipe)
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        idle_checks = asyncio.create_task(self._check_idleness())
        needed_at = time.monotonic()
        while not self._stopping and self._files.is_held_by(self._lock):
            self._wakeup.clear()
            if self._routes_changed:
                self._routes_changed = False
                await self._apply(self._files.routes.read())
            await self._open_listeners()
            self._report()
            if self._routes.jobs:
                needed_at = time.monotonic()
            elif time.monotonic() > needed_at + _LINGER:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wakeup.wait(), _POLL_INTERVAL)
        idle_checks.cancel()
        await self._apply(Routes())

    def _on_new_routes(self, pipe: int) -> None:
        os.read(pipe, 1 << 16)
        self._routes_changed = True
        self._wakeup.set()

    def _stop(self) -> None:
        self._stopping = True
        self._wakeup.set()

    async def _apply(self, routes: Routes) -> None:
        before, self._routes = self._routes.jobs, routes
        for job in before.keys() | routes.jobs.keys():
            old, new = before.get(job, JobRoutes()), routes.jobs.get(job, JobRoutes())
            if old != new:
                self._idle.discard(job)
                for link in set(old.links) - set(new.links):
                    await self._close_link(job, link)
                for link in set(new.links) - set(old.links):
                    await self._open_link(job, link)
                await self._apply_services(job, old, new)

    async def _open_link(self, job: str, route: LinkRoute) -> None:
        secret = self._tokens.secret(job)
        credentials = {"Muster-Link-Secret": secret}
        if route.app == "jupyter":
            credentials["Authorization"] = f"token {secret}"
        tls = None
        if route.app == "flink":
            from muster.proxy.job_certificate import client_context  # slow to import

            tls = client_context(secret)
        upstream = await Upstream.open(route.target, tls) if route.target else None
        link = ActiveLink(job, route, credentials, upstream)
        if upstream:
            link.probe = asyncio.create_task(link.wait_until_ready(upstream))
            link.probe.add_done_callback(lambda _: self._wakeup.set())
        self._link_auth.links[self._tokens.label(job, route.name)] = link

    async def _close_link(self, job: str, route: LinkRoute) -> None:
        link = self._link_auth.links.pop(self._tokens.label(job, route.name))
        if link.upstream and link.probe:
            link.probe.cancel()
            await link.upstream.close()

    async def _apply_services(self, job: str, old: JobRoutes, new: JobRoutes) -> None:
        for role in old.services.keys() - new.services.keys():
            await self._balancers.pop((job, role)).close()
        for role, route in new.services.items():
            if (job, role) not in self._balancers:
                previous = self._inherited.jobs.get(job, JobProxyStatus()).addresses
                port, auth = previous.get(role, Listening(0)).port, ServiceAuth(self._tokens, job)
                self._balancers[job, role] = Balancer(route, port, auth, self._wakeup.set)
            await self._balancers[job, role].update(route)

    async def _open_listeners(self) -> None:
        links, balancers = self._link_listener, self._balancers.values()
        reserved = {links.state.port, *(balancer.listener.state.port for balancer in balancers)}
        for balancer in balancers:
            await balancer.listener.open(balancer.route.host, balancer.route.name, reserved)
        if self._link_auth.links and links.state.problem:
            # Unlike a service's, this port may change: `muster open` prints the new one.
            fixed = self._routes.links_port
            for port in [fixed] if fixed else [self._inherited.links.port, 0]:
                if links.state.problem:
                    links.state = replace(links.state, port=port)
                    await links.open(LOOPBACK, str(self._files.path), reserved)

    def _links_of(self, job: str) -> list[ActiveLink]:
        routes = self._routes.jobs.get(job, JobRoutes()).links
        found = (self._link_auth.links.get(self._tokens.label(job, link.name)) for link in routes)
        return [link for link in found if link]

    async def _check_idleness(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            timeouts = {job: each.idle for job, each in self._routes.jobs.items() if each.idle}
            results = await asyncio.gather(
                *(is_idle(self._links_of(job), timeout) for job, timeout in timeouts.items())
            )
            idle = {job for job, result in zip(timeouts, results, strict=True) if result}
            if idle != self._idle:
                self._idle = idle
                self._wakeup.set()

    def _report(self) -> None:
        links = self._link_listener.state
        links = links if links.port else replace(links, port=self._inherited.links.port)
        jobs = {job: self._job_status(job) for job in self._routes.jobs}
        status = ProxyStatus(os.getpid(), links, jobs, VERSION)
        if status != self._reported:
            try:
                self._files.status.write(status)
                self._reported = status
            except OSError as error:  # such as a full disk, which must not stop requests
                logger.warning("cannot report to the server, and will try again: %s", error)

    def _job_status(self, job: str) -> JobProxyStatus:
        routes = self._routes.jobs[job]
        balancers = {role: self._balancers[job, role] for role in routes.services}
        return JobProxyStatus(
            links={
                link.route.name: link.upstream.target.attempt
                for link in self._links_of(job)
                if link.upstream and link.ready
            },
            idle=job in self._idle,
            addresses={role: balancer.listener.state for role, balancer in balancers.items()},
            tasks={
                attempt: task.status
                for balancer in balancers.values()
                for attempt, task in balancer.tasks.items()
            },
        )
