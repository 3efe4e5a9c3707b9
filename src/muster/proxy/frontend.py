"""The proxy's HTTP server, which streams responses and WebSockets between a client and a task."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

from muster.model.units import MIB
from muster.proxy import relay
from muster.proxy.upstream import Upstream

_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_MAX_MESSAGE_SIZE = 256 * MIB
_IDEMPOTENT_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_SEND_METHODS = {
    WSMsgType.TEXT: "send_str",
    WSMsgType.BINARY: "send_bytes",
    WSMsgType.PING: "ping",
    WSMsgType.PONG: "pong",
}


def http_server(handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.Server:
    return web.Server(
        handler,
        handler_cancellation=True,  # a client that disconnects frees the task's connection
        auto_decompress=False,
        access_log=None,
        max_line_size=relay.MAX_HEADER_SIZE,
        max_field_size=relay.MAX_HEADER_SIZE,
    )


def text_response(status: int, text: str, **headers: str) -> web.Response:
    """A response of the proxy's own. Never HTML, since it may quote user input."""
    fixed = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.Response(status=status, text=f"muster: {text}\n", headers=fixed | named)


@dataclass(slots=True)
class Exchange:
    incoming: web.BaseRequest
    outgoing: relay.Request
    edit_response: Callable[[relay.Headers], None] = lambda _: None
    on_traffic: Callable[[], None] = lambda: None

    @classmethod
    async def begin(cls, request: web.BaseRequest) -> Self:
        headers = relay.end_to_end(request.headers)
        headers.add("X-Forwarded-For", request.remote or "")
        headers.setdefault("X-Forwarded-Host", request.host)
        headers.setdefault("X-Forwarded-Proto", request.scheme)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        method, target = request.method, request.rel_url.raw_path_qs
        outgoing = relay.Request(method, target, headers, method in _IDEMPOTENT_METHODS)
        size = request.content_length if request.body_exists else 0
        if size is None or size > relay.MAX_BUFFERED_BODY:
            outgoing.unread = request.content.iter_any()
        else:
            outgoing.body = await request.content.read()
        return cls(request, outgoing)

    async def forward(self, upstream: Upstream) -> web.StreamResponse:
        """Raises UpstreamError."""
        self.on_traffic()
        with upstream.busy():
            if self.incoming.headers.get("Upgrade", "").lower() == "websocket":
                return await self._forward_websocket(upstream)
            return await self._forward_request(upstream)

    async def _forward_request(self, upstream: Upstream) -> web.StreamResponse:
        async with await self.outgoing.send(upstream.session, upstream.origin) as source:
            self.edit_response(headers := relay.end_to_end(source.headers))
            sink = web.StreamResponse(status=source.status, reason=source.reason, headers=headers)
            try:
                await sink.prepare(self.incoming)
                async for chunk in source.content.iter_any():
                    self.on_traffic()
                    await sink.write(chunk)
            except (aiohttp.ClientError, ConnectionError):
                if self.incoming.transport:  # or a truncated response would look complete
                    self.incoming.transport.close()
        return sink

    async def _forward_websocket(self, upstream: Upstream) -> web.StreamResponse:
        protocols = self.incoming.headers.get("Sec-WebSocket-Protocol", "")
        with self.outgoing.delivering():
            try:
                task = await upstream.session.ws_connect(
                    upstream.url(self.outgoing.target),
                    headers=self.outgoing.headers,
                    protocols=relay.split_header(protocols),
                    max_msg_size=_MAX_MESSAGE_SIZE,
                    autoping=False,
                )
            except aiohttp.WSServerHandshakeError as error:
                problem = f"the task refused the WebSocket with status {error.status}"
                return text_response(error.status if error.status >= 400 else 502, problem)
        client = web.WebSocketResponse(
            protocols=[task.protocol] if task.protocol else (),
            max_msg_size=_MAX_MESSAGE_SIZE,
            autoping=False,
            compress=False,
        )
        async with task:
            await client.prepare(self.incoming)
            await asyncio.gather(self._pump(client, task), self._pump(task, client))
        return client

    async def _pump(self, source: _WebSocket, sink: _WebSocket) -> None:
        code, reason = int(WSCloseCode.GOING_AWAY), ""
        with suppress(ConnectionError):
            while (message := await source.receive()).type in _SEND_METHODS:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self.on_traffic()
                await getattr(sink, _SEND_METHODS[message.type])(message.data)
            if message.type is WSMsgType.CLOSE:
                code, reason = message.data or WSCloseCode.OK, message.extra or ""
        # A client's disconnect cancels the handler, but the task must still get the close code.
        await asyncio.shield(sink.close(code=code, message=reason.encode()))
