"""Health checks of one task of a service, for as long as it runs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

import aiohttp

from muster.model.proxy_routes import Check, Health, ServiceEndpoint, TaskHealth
from muster.proxy.relay import describe_error
from muster.proxy.upstream import Upstream

_STARTUP_INTERVAL, _POD_STARTUP_INTERVAL = 0.1, 1.0  # between checks, until the first passes
_TUNNEL_REFUSAL_TIMEOUT = 0.5


class CheckedTask:
    def __init__(
        self,
        endpoint: ServiceEndpoint,
        upstream: Upstream,
        protocol: str,
        on_change: Callable[[], None],
    ) -> None:
        self.endpoint = endpoint
        self.upstream = upstream
        self.suspect = False  # its last check or request failed, so others are tried first
        self._status = TaskHealth(Health.HEALTHY if endpoint.healthy else Health.WAITING)
        self._protocol = protocol
        self._on_change = on_change
        self._checks = asyncio.create_task(self._run_checks())

    @property
    def ready(self) -> bool:
        return self._status.health is Health.HEALTHY and not self.endpoint.draining

    @property
    def status(self) -> TaskHealth:
        drained = self.endpoint.draining and not self.upstream.in_flight
        return TaskHealth(Health.DRAINED) if drained else self._status

    async def close(self) -> None:
        self._checks.cancel()
        await self.upstream.close()

    async def _run_checks(self) -> None:
        failures = 0
        while True:
            check = self.endpoint.check
            problem = await self._probe(check)
            self.suspect = problem is not None
            if problem is None:
                failures = 0
                self._set_status(TaskHealth(Health.HEALTHY))
            elif self._status.health is Health.WAITING:
                self._set_status(TaskHealth(Health.WAITING, self.upstream.outage or problem))
            elif not self.upstream.outage and (failures := failures + 1) >= check.failures:
                self._set_status(TaskHealth(Health.UNHEALTHY, problem))
            startup = _POD_STARTUP_INTERVAL if self.endpoint.target.pod else _STARTUP_INTERVAL
            waiting = self._status.health is Health.WAITING
            await asyncio.sleep(min(startup, check.every) if waiting else check.every)

    def _set_status(self, status: TaskHealth) -> None:
        if status != self._status:
            self._status = status
            self._on_change()

    async def _probe(self, check: Check) -> str | None:
        """Returns the problem, if there is one."""
        try:
            if check.path is None and self._protocol == "tcp":
                return await self._probe_tcp(check)
            async with asyncio.timeout(check.timeout):
                url = self.upstream.url(check.path or "/")
                async with self.upstream.session.get(url, allow_redirects=False) as response:
                    if check.path is not None and not 200 <= response.status < 400:
                        return f"GET {check.path} answered {response.status}"
                    return None
        except (aiohttp.ClientError, OSError) as error:
            return describe_error(error)

    async def _probe_tcp(self, check: Check) -> str | None:
        """A tunnel accepts every connection, and then closes those that the pod refuses."""
        async with asyncio.timeout(check.timeout):
            reader, writer = await self.upstream.connect()
        with closing(writer):
            if self.endpoint.target.pod or self.endpoint.target.is_on_a_node:
                with suppress(TimeoutError):
                    if not await asyncio.wait_for(reader.read(1), _TUNNEL_REFUSAL_TIMEOUT):
                        return "nothing listens on its port"
            return self.upstream.outage
