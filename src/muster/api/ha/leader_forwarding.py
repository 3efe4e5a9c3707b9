"""Forwards to the leader what a follower cannot answer, so that a client may ask any replica.

A request keeps the client's own credentials, and the leader checks them as for any other.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol

import aiohttp
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.api.auth.middleware import BASIC_AUTH_PATHS
from muster.api.context import CONTEXT, Context, LeaderNeeded
from muster.api.errors import error_response
from muster.model.errors import Busy
from muster.model.ha import ElectionState, Replica
from muster.proxy import relay

_FORWARDED = "muster-forwarded"
_BODY = "http.response.body"
_TIMEOUT = 15.0  # for a leader to be elected, and to catch up
_TIMEOUT_IF_DISPENSABLE = 2.0
_CONNECT_TIMEOUT = 2.0
_RETRY_INTERVAL = 0.25
_EXPECTED_ERRORS = (asyncio.CancelledError, relay.UpstreamError, aiohttp.ClientError, TimeoutError)


class Leadership(Protocol):
    """A replica's view of the leader election."""

    own: Replica
    election_state: ElectionState
    context: Context  # has the leader's services while this replica leads

    def next_change(self) -> asyncio.Event:
        """Set when any of those changes."""

    def nudge(self) -> None: ...


def leader_session() -> aiohttp.ClientSession:
    return relay.new_session(aiohttp.TCPConnector(limit=0), _CONNECT_TIMEOUT)


class _Exchange:
    """An ASGI request that may be tried several times, here or at a leader, and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.send, self._receive = scope, send, receive
        self.response_started = False
        self.in_record_stream = False
        self._received = asyncio.Event()
        headers = relay.Headers(
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in scope["headers"]
        )
        self.was_forwarded = _FORWARDED in headers
        self.only_reads = scope["method"] in ("GET", "HEAD") or scope["path"].endswith("/stream")
        idempotent = self.only_reads or scope["method"] == "PUT" or "idempotency-key" in headers
        query = scope["query_string"]
        target = (scope["raw_path"] + (b"?" + query if query else b"")).decode("latin-1")
        self.request = relay.Request(scope["method"], target, relay.end_to_end(headers), idempotent)
        self.request.headers[_FORWARDED] = "1"

    async def chunks(self) -> AsyncIterator[bytes]:
        while not self._received.is_set():
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            if not message.get("more_body"):
                self._received.set()
            yield message.get("body", b"")

    def replay(self) -> Receive:
        body, more = self.request.body, not self._received.is_set()
        first = [{"type": "http.request", "body": body, "more_body": more}]

        async def receive() -> Message:
            return first.pop() if first else await self._receive()

        return receive

    async def wait_for_disconnect(self) -> None:
        await self._received.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def forward(
        self, session: aiohttp.ClientSession, leader: Replica, timeout: float | None
    ) -> None:
        """Starts no response if that replica says that it does not lead."""
        async with asyncio.timeout(timeout):
            # Its certificate names the service, not the replica, so the database pins it.
            source = await self.request.send(session, leader.url, leader.certificate)
        async with source:
            if source.status == HTTPStatus.MISDIRECTED_REQUEST:
                self.request.deliveries -= 1
                return
            # Buffered if its length is known, so that a failure halfway can still be retried.
            body = None if source.content_length is None else await source.read()
            headers = [
                (name.lower().encode(), value.encode(errors="surrogateescape"))
                for name, value in relay.end_to_end(source.headers).items()
                if name.lower() != "server"  # uvicorn adds its own
            ]
            self.response_started = True
            await self.send(
                {"type": "http.response.start", "status": source.status, "headers": headers}
            )
            if body is None:
                self.in_record_stream = source.content_type == "application/x-ndjson"
                async for chunk in source.content.iter_any():
                    await self.send({"type": _BODY, "body": chunk, "more_body": True})
                self.in_record_stream = False
            await self.send({"type": _BODY, "body": body or b""})


class LeaderForwarding:
    def __init__(
        self, app: ASGIApp, leadership: Leadership, session: aiohttp.ClientSession
    ) -> None:
        self._app = app
        self._leadership = leadership
        self._session = session

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (context := self._leadership.context).leads:
            await self._app({**scope, CONTEXT: context}, receive, send)
            return
        exchange = _Exchange(scope, receive, send)
        with suppress(ClientDisconnect):
            await exchange.request.buffer(exchange.chunks())
            try:
                await self._serve_as_follower(exchange)
            except LeaderNeeded:
                await self._serve_by_leader(exchange)

    async def _serve(self, context: Context, exchange: _Exchange) -> None:
        send = exchange.send if context.leads else _deferring_headers(exchange.send)
        await self._app({**exchange.scope, CONTEXT: context}, exchange.replay(), send)

    async def _serve_as_follower(self, exchange: _Exchange) -> None:
        """Raises LeaderNeeded unless this is a read for which the store will do."""
        is_api = exchange.scope["path"].startswith(("/v1/", *BASIC_AUTH_PATHS))
        outdated = is_api and self._leadership.election_state.outdated
        if outdated or not exchange.only_reads or exchange.request.unread or exchange.was_forwarded:
            raise LeaderNeeded
        try:
            await self._serve(self._leadership.context, exchange)
        except LeaderNeeded as need:
            if not need.optional:
                raise
            if not await self._forward(exchange, _TIMEOUT_IF_DISPENSABLE):
                await self._serve(self._leadership.context.without_leader(), exchange)

    async def _serve_by_leader(self, exchange: _Exchange) -> None:
        leadership, deadline = self._leadership, time.monotonic() + _TIMEOUT
        problem = "no replica leads"
        while time.monotonic() < deadline and not leadership.election_state.problem:
            change = leadership.next_change()
            if leadership.context.leads:
                await self._serve(leadership.context, exchange)
                return
            if exchange.was_forwarded and leadership.election_state.leader != leadership.own:
                break  # its sender looks for the leader, so that no request loops
            if await self._forward(exchange):
                return
            if leader := leadership.election_state.leader:
                problem = f"the leader, at {leader.url}, does not answer"
            if not exchange.request.can_retry:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(change.wait(), _RETRY_INTERVAL)
        error = Busy(leadership.election_state.problem or f"{problem}; try again")
        status = HTTPStatus.MISDIRECTED_REQUEST if exchange.was_forwarded else None
        await error_response(error, status=status)(exchange.scope, exchange.replay(), exchange.send)

    async def _forward(self, exchange: _Exchange, timeout: float | None = None) -> bool:
        """Returns False if the client still waits for a response."""
        leader, change = self._leadership.election_state.leader, self._leadership.next_change()
        if leader is None or leader.url == self._leadership.own.url:
            return False
        call = asyncio.create_task(exchange.forward(self._session, leader, timeout))
        disconnect = asyncio.create_task(exchange.wait_for_disconnect())
        # A paused leader breaks no connection, so give up when the leader changes.
        await _race(call, disconnect, asyncio.create_task(change.wait()))
        # A stream's last record says whether it is complete. Any other response must visibly break.
        if exchange.in_record_stream:
            await exchange.send({"type": _BODY})
        if exchange.response_started or not disconnect.cancelled():
            return True
        self._leadership.nudge()
        with suppress(*_EXPECTED_ERRORS):
            call.result()  # any other error is a bug
        return False


async def _race(*tasks: asyncio.Task[object]) -> None:
    """Waits for the first to end, and cancels the others."""
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _deferring_headers(send: Send) -> Send:
    """Sends the headers with the first chunk, since a stream may yet find it needs the leader."""
    pending: list[Message] = []

    async def deferred_send(message: Message) -> None:
        pending.append(message)
        while pending and message["type"] == _BODY:
            await send(pending.pop(0))

    return deferred_send
