"""Checks one task of a service, for as long as it runs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

import aiohttp

from muster.model.proxy_routes import Check, Health, ServiceEndpoint, TaskHealth
from muster.proxy.relay import in_words
from muster.proxy.upstream import Upstream

_EAGERLY, _EAGERLY_IN_PODS = 0.1, 1.0  # between the checks of a task that is still starting
_STAYS_OPEN = 0.5


class CheckedTask:
    def __init__(
        self,
        member: ServiceEndpoint,
        upstream: Upstream,
        protocol: str,
        on_change: Callable[[], None],
    ) -> None:
        self.member = member
        self.upstream = upstream
        self.suspect = False  # its last check or request failed, so others are tried first
        self._condition = TaskHealth(Health.HEALTHY if member.healthy else Health.WAITING)
        self._protocol = protocol
        self._on_change = on_change
        self._watching = asyncio.create_task(self._watch())

    @property
    def serves(self) -> bool:
        return self._condition.health is Health.HEALTHY and not self.member.draining

    @property
    def condition(self) -> TaskHealth:
        drained = self.member.draining and not self.upstream.in_hand
        return TaskHealth(Health.DRAINED) if drained else self._condition

    async def close(self) -> None:
        self._watching.cancel()
        await self.upstream.close()

    async def _watch(self) -> None:
        failures = 0
        while True:
            check = self.member.check
            problem = await self._examine(check)
            self.suspect = problem is not None
            if problem is None:
                failures = 0
                self._become(TaskHealth(Health.HEALTHY))
            elif self._condition.health is Health.WAITING:
                self._become(TaskHealth(Health.WAITING, self.upstream.outage or problem))
            elif not self.upstream.outage and (failures := failures + 1) >= check.failures:
                self._become(TaskHealth(Health.UNHEALTHY, problem))
            eagerly = _EAGERLY_IN_PODS if self.member.target.pod else _EAGERLY
            waiting = self._condition.health is Health.WAITING
            await asyncio.sleep(min(eagerly, check.every) if waiting else check.every)

    def _become(self, condition: TaskHealth) -> None:
        if condition != self._condition:
            self._condition = condition
            self._on_change()

    async def _examine(self, check: Check) -> str | None:
        """What is wrong, if anything."""
        try:
            if check.path is None and self._protocol == "tcp":
                return await self._knock(check)
            async with asyncio.timeout(check.timeout):
                url = self.upstream.url(check.path or "/")
                async with self.upstream.http.get(url, allow_redirects=False) as reply:
                    if check.path is not None and not 200 <= reply.status < 400:
                        return f"GET {check.path} answered {reply.status}"
                    return None
        except (aiohttp.ClientError, OSError) as error:
            return in_words(error)

    async def _knock(self, check: Check) -> str | None:
        """A tunnel takes every connection, and then closes those that the pod refuses."""
        async with asyncio.timeout(check.timeout):
            reader, writer = await self.upstream.connect()
        with closing(writer):
            if self.member.target.pod:
                with suppress(TimeoutError):
                    if not await asyncio.wait_for(reader.read(1), _STAYS_OPEN):
                        return "nothing listens on its port"
            return self.upstream.outage
