"""A service's stable address: it hands each request to the healthy task that has the fewest."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from contextlib import closing, suppress

from aiohttp import web

from muster.model.proxy_routes import ServiceRoute
from muster.proxy import listener
from muster.proxy.health import CheckedTask
from muster.proxy.relay import Exchange, NoAnswer, refusal
from muster.proxy.upstream import Upstream

HOLD = 30.0  # how long a request waits for a healthy task
_RETRY_AFTER = 0.25


class Balancer:
    def __init__(self, route: ServiceRoute, port: int, on_change: Callable[[], None]) -> None:
        self.route = route
        self.tasks: dict[str, CheckedTask] = {}  # by attempt; the one chosen longest ago is first
        self._on_change = on_change
        self._changed = asyncio.Event()
        accept = listener.http(self._handle) if route.protocol == "http" else self._streams
        self.door = listener.Listener(accept, route.port or port)

    async def follow(self, route: ServiceRoute) -> None:
        self.route = route
        members = {member.target.attempt: member for member in route.members}
        for name, member in members.items():
            if task := self.tasks.get(name):
                task.member = member
            else:
                upstream = await Upstream.open(member.target)
                self.tasks[name] = CheckedTask(member, upstream, route.protocol, self._note_change)
        for name in self.tasks.keys() - members.keys():
            await self.tasks.pop(name).close()
        self._note_change()

    async def close(self) -> None:
        self.door.close()
        while self.tasks:
            await self.tasks.popitem()[1].close()

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self._on_change()

    def _choose(self, failed: Collection[CheckedTask]) -> CheckedTask | None:
        able = (t for t in self.tasks.values() if t.serves and t not in failed)
        chosen = min(able, key=lambda t: (t.suspect, t.upstream.in_hand), default=None)
        if chosen is not None:
            name = chosen.member.target.attempt
            self.tasks[name] = self.tasks.pop(name)
        return chosen

    async def _next(self, failed: set[CheckedTask], deadline: float) -> CheckedTask | None:
        """Nothing may be awaited between this and its use, or the task might pass for drained."""
        while (chosen := self._choose(failed)) is None:
            left = deadline - asyncio.get_running_loop().time()
            if left <= 0:
                return None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_AFTER if failed else left)
            failed.clear()
        return chosen

    def _done_with(self, task: CheckedTask) -> None:
        if task.member.draining:
            self._on_change()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        exchange = await Exchange.begin(request)
        deadline, failed = asyncio.get_running_loop().time() + HOLD, set[CheckedTask]()
        second_chance = True
        while task := await self._next(failed, deadline):
            try:
                return await exchange.relay(task.upstream)
            except NoAnswer as error:
                task.suspect = True
                failed.add(task)
                # One that was delivered goes to one more task at most: it may be what kills them.
                if error.delivered and not (error.repeatable and second_chance):
                    problem = task.upstream.outage or error
                    return refusal(502, f"a task of {self.route.name} failed: {problem}")
                second_chance &= not error.delivered
            finally:
                self._done_with(task)
        return refusal(503, f"no task of {self.route.name} is healthy", Retry_After="5")

    def _streams(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._connect)

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        deadline, failed = asyncio.get_running_loop().time() + HOLD, set[CheckedTask]()
        with closing(writer):
            while task := await self._next(failed, deadline):
                try:
                    with task.upstream.busy():
                        theirs, ours = await task.upstream.connect()
                        with closing(ours):
                            await asyncio.gather(_copy(reader, ours), _copy(theirs, writer))
                        return
                except OSError:
                    task.suspect = True
                    failed.add(task)
                finally:
                    self._done_with(task)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
