"""A service's load balancer: a request goes to the healthy task with the fewest in flight."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress

from aiohttp import web

from muster.model.proxy_routes import ServiceRoute
from muster.proxy.frontend import Exchange, http_server, text_response
from muster.proxy.health import CheckedTask
from muster.proxy.relay import UpstreamError
from muster.proxy.service_auth import ServiceAuth
from muster.proxy.tcp import Listener, splice
from muster.proxy.upstream import Upstream

_QUEUE_TIMEOUT = 30.0  # how long a request waits for a healthy task
_RETRY_INTERVAL = 0.25


class Balancer:
    def __init__(
        self, route: ServiceRoute, port: int, auth: ServiceAuth, on_change: Callable[[], None]
    ) -> None:
        self.route = route
        self._auth = auth
        self.tasks: dict[str, CheckedTask] = {}  # by attempt; least recently chosen first
        self._on_change = on_change
        self._changed = asyncio.Event()
        factory = http_server(self._handle_http) if route.protocol == "http" else self._tcp_protocol
        self.listener = Listener(factory, route.port or port)

    async def update(self, route: ServiceRoute) -> None:
        self.route = route
        endpoints = {endpoint.target.attempt: endpoint for endpoint in route.members}
        for name, endpoint in endpoints.items():
            if task := self.tasks.get(name):
                task.endpoint = endpoint
            else:
                upstream = await Upstream.open(endpoint.target)
                self.tasks[name] = CheckedTask(endpoint, upstream, route.protocol, self._notify)
        for name in self.tasks.keys() - endpoints.keys():
            await self.tasks.pop(name).close()
        self._notify()

    async def close(self) -> None:
        self.listener.close()
        while self.tasks:
            await self.tasks.popitem()[1].close()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self._on_change()

    def _choose(self, failed: Collection[CheckedTask]) -> CheckedTask | None:
        candidates = (t for t in self.tasks.values() if t.ready and t not in failed)
        chosen = min(candidates, key=lambda t: (t.suspect, t.upstream.in_flight), default=None)
        if chosen is not None:
            name = chosen.endpoint.target.attempt
            self.tasks[name] = self.tasks.pop(name)
        return chosen

    async def _wait_for_task(self, failed: set[CheckedTask], deadline: float) -> CheckedTask | None:
        """Await nothing between this and the task's use, or it may be reported as drained."""
        while (chosen := self._choose(failed)) is None:
            if (left := deadline - time.monotonic()) <= 0:
                return None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_INTERVAL if failed else left)
            failed.clear()
        return chosen

    def _release(self, task: CheckedTask) -> None:
        if task.endpoint.draining:
            self._on_change()

    async def _handle_http(self, request: web.BaseRequest) -> web.StreamResponse:
        if not self._auth.admits(self.route, request):
            return text_response(401, self._auth.refusal, WWW_Authenticate="Bearer")
        exchange = await Exchange.begin(request)
        self._auth.prepare(self.route, exchange.outgoing.headers)
        deadline, failed = time.monotonic() + _QUEUE_TIMEOUT, set[CheckedTask]()
        while task := await self._wait_for_task(failed, deadline):
            try:
                return await exchange.forward(task.upstream)
            except UpstreamError as error:
                task.suspect = True
                failed.add(task)
                # At most two tasks get it: this request may be what crashes them.
                if not exchange.outgoing.can_retry or exchange.outgoing.deliveries > 1:
                    problem = task.upstream.outage or error
                    return text_response(502, f"a task of {self.route.name} failed: {problem}")
            finally:
                self._release(task)
        return text_response(503, f"no task of {self.route.name} is healthy", Retry_After="5")

    def _tcp_protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._handle_tcp)

    async def _handle_tcp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        deadline, failed = time.monotonic() + _QUEUE_TIMEOUT, set[CheckedTask]()
        with closing(writer):
            if not self._auth.admits_connection(self.route, writer.transport):
                return
            while task := await self._wait_for_task(failed, deadline):
                try:
                    with task.upstream.busy():
                        await splice((reader, writer), await task.upstream.connect())
                        return
                except OSError:
                    task.suspect = True
                    failed.add(task)
                finally:
                    self._release(task)
