"""Has the leader answer what a replica cannot, so that a client may ask any of them.

A request goes on with the caller's own credentials, and the leader judges it as any other.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from enum import Enum, auto
from http import HTTPStatus
from typing import Protocol

import aiohttp
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.api.auth.middleware import TAKES_BASIC
from muster.api.context import CONTEXT, Context, LeaderNeeded
from muster.api.errors import error_response
from muster.api.ha.forward_client import FORWARDED, Body, CallerLeft, Relay, Reply
from muster.model.errors import Busy
from muster.model.ha import ElectionState, Replica

_TIMEOUT = 15.0  # for a leader to be elected, and to catch up
_TIMEOUT_IF_DISPENSABLE = 2.0
_RETRY_AFTER = 0.25


class Leadership(Protocol):
    """A replica's place in the election."""

    own: Replica
    standing: ElectionState
    context: Context  # with the lead, while it has it

    def next_change(self) -> asyncio.Event:
        """Set when any of those changes."""

    def nudge(self) -> None: ...


class _Result(Enum):
    ANSWERED = auto()
    NOT_TAKEN = auto()
    UNKNOWN = auto()  # the leader may have acted on it


class LeaderForwarding:
    def __init__(self, app: ASGIApp, seat: Leadership, relay: Relay) -> None:
        self._app = app
        self._seat = seat
        self._relay = relay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = self._seat.context
        if context.leads:
            await self._answer(context, scope, receive, send)
            return
        with suppress(CallerLeft):
            await self._follow(scope, await Body.begin(receive), send)

    async def _follow(self, scope: Scope, body: Body, send: Send) -> None:
        context, dispensable = self._seat.context, False
        if self._may_try_alone(scope, body):
            try:
                await self._answer(context, scope, body.replay(), _held_back(send))
                return
            except LeaderNeeded as need:
                dispensable = need.dispensable
        if dispensable:
            await self._ask_or_make_do(scope, body, send)
        else:
            await self._insist(scope, body, send)

    async def _answer(self, context: Context, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, CONTEXT: context}, receive, send)

    def _may_try_alone(self, scope: Scope, body: Body) -> bool:
        if self._seat.standing.outdated and scope["path"].startswith(("/v1/", *TAKES_BASIC)):
            return False
        return _only_reads(scope) and body.is_whole and FORWARDED not in Headers(scope=scope)

    async def _ask_or_make_do(self, scope: Scope, body: Body, send: Send) -> None:
        if await self._ask(scope, body, send, _TIMEOUT_IF_DISPENSABLE) is _Result.ANSWERED:
            return
        context = self._seat.context.making_do()
        try:
            await self._answer(context, scope, body.replay(), _held_back(send))
        except LeaderNeeded:
            await self._insist(scope, body, send)

    async def _insist(self, scope: Scope, body: Body, send: Send) -> None:
        seat, deadline = self._seat, time.monotonic() + _TIMEOUT
        forwarded, problem = FORWARDED in Headers(scope=scope), "no replica leads"
        while time.monotonic() < deadline and not seat.standing.problem:
            change = seat.next_change()
            if seat.context.leads:
                await self._answer(seat.context, scope, body.replay(), send)
                return
            if forwarded and seat.standing.leader != seat.own:
                break  # its sender finds the leader, so that no request goes round in a circle
            result = await self._ask(scope, body, send)
            if result is _Result.ANSWERED:
                return
            if leader := seat.standing.leader:
                problem = f"the leader, at {leader.url}, does not answer"
            if body.is_spent or (result is _Result.UNKNOWN and not _is_repeatable(scope)):
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(change.wait(), _RETRY_AFTER)
        refusal = Busy(seat.standing.problem or f"{problem}; try again")
        status = HTTPStatus.MISDIRECTED_REQUEST if forwarded else None
        await error_response(refusal, status=status)(scope, body.replay(), send)

    async def _ask(
        self, scope: Scope, body: Body, send: Send, patience: float | None = None
    ) -> _Result:
        """A paused leader breaks no connection, so this gives up when the leader changes."""
        leader, change = self._seat.standing.leader, self._seat.next_change()
        if leader is None or leader.url == self._seat.own.url:
            return _Result.NOT_TAKEN
        reply = Reply(send)
        asking = asyncio.create_task(self._relay.ask(leader, scope, body, reply, patience))
        left = await _until_first(asking, change.wait(), body.until_left()) == 2
        if reply.begun or left:
            await reply.wind_up()
            return _Result.ANSWERED
        self._seat.nudge()
        error = None if asking.cancelled() else asking.exception()
        if error and not isinstance(error, aiohttp.ClientError | TimeoutError):
            raise error
        unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        refused = not asking.cancelled() and error is None
        return _Result.NOT_TAKEN if unsent or refused else _Result.UNKNOWN


async def _until_first(*waits: Awaitable[object]) -> int:
    """The position of the first to end. All the others have been cancelled."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return min(map(tasks.index, done))


def _only_reads(scope: Scope) -> bool:
    return scope["method"] in ("GET", "HEAD") or scope["path"].endswith("/stream")


def _is_repeatable(scope: Scope) -> bool:
    keyed = "idempotency-key" in Headers(scope=scope)
    return keyed or scope["method"] == "PUT" or _only_reads(scope)


def _held_back(send: Send) -> Send:
    """Sends a reply's head with its first content, since a stream may find it needs the leader."""
    held: list[Message] = []

    async def send_with_content(message: Message) -> None:
        held.append(message)
        while held and message["type"] != "http.response.start":
            await send(held.pop(0))

    return send_with_content
