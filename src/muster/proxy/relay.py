"""Passes one HTTP request to a task and its reply back, as they come. WebSockets too."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict, CIMultiDictProxy

from muster.model.units import MIB
from muster.proxy.upstream import Upstream

Headers = CIMultiDict[str]
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_MAX_KEPT = MIB  # a body up to this size can be sent again, to another task
_MAX_MESSAGE_SIZE = 256 * MIB
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_REPEATABLE = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_OF_ONE_HOP = frozenset(
    {
        "connection", "expect", "keep-alive", "proxy-authenticate", "proxy-authorization",
        "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
        "sec-websocket-accept", "sec-websocket-extensions", "sec-websocket-key",
        "sec-websocket-protocol", "sec-websocket-version",
    }
)  # fmt: skip


class NoAnswer(Exception):
    """Nothing has been sent to the client yet."""

    def __init__(self, cause: Exception, *, repeatable: bool) -> None:
        super().__init__(in_words(cause))
        self.delivered = not isinstance(cause, _NEVER_CONNECTED)  # or may have been
        self.repeatable = repeatable  # even if it was


def in_words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorError | ConnectionRefusedError):
        return "nothing listens on its port"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    return "it closed the connection without an answer"


def refusal(status: int, text: str, **headers: str) -> web.Response:
    """The proxy's own words: always plain text, since they may quote a user's."""
    fixed = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.Response(status=status, text=f"muster: {text}\n", headers=fixed | named)


def end_to_end(headers: CIMultiDictProxy[str]) -> Headers:
    dropped = _OF_ONE_HOP | set(_listed(headers.get("Connection", "").lower()))
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in dropped)


@dataclass(slots=True)
class Exchange:
    request: web.BaseRequest
    headers: Headers  # for the task
    body: bytes | aiohttp.StreamReader | None
    edit_reply: Callable[[Headers], None] = lambda _: None
    on_traffic: Callable[[], None] = lambda: None

    @classmethod
    async def begin(cls, request: web.BaseRequest) -> Self:
        headers = end_to_end(request.headers)
        headers.add("X-Forwarded-For", request.remote or "")
        headers.setdefault("X-Forwarded-Host", request.host)
        headers.setdefault("X-Forwarded-Proto", request.scheme)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not request.body_exists:
            return cls(request, headers, None)
        small = request.content_length is not None and request.content_length <= _MAX_KEPT
        return cls(request, headers, await request.content.read() if small else request.content)

    async def relay(self, upstream: Upstream) -> web.StreamResponse:
        """Raises NoAnswer if the task gave none."""
        self.on_traffic()
        with upstream.busy():
            if self.request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._relay_socket(upstream)
            return await self._relay_request(upstream)

    async def _relay_request(self, upstream: Upstream) -> web.StreamResponse:
        request = self.request
        try:
            reply = await upstream.http.request(
                request.method,
                upstream.url(request.rel_url.raw_path_qs),
                headers=self.headers,
                data=self.body,
                allow_redirects=False,
            )
        except aiohttp.ClientError as error:
            kept = not isinstance(self.body, aiohttp.StreamReader)
            raise NoAnswer(error, repeatable=kept and request.method in _REPEATABLE) from None
        async with reply:
            headers = end_to_end(reply.headers)
            self.edit_reply(headers)
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
            try:
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    self.on_traffic()
                    await response.write(chunk)
            except (aiohttp.ClientError, ConnectionError):
                if request.transport:  # or half a reply would pass for a whole one
                    request.transport.close()
        return response

    async def _relay_socket(self, upstream: Upstream) -> web.StreamResponse:
        request = self.request
        try:
            task = await upstream.http.ws_connect(
                upstream.url(request.rel_url.raw_path_qs),
                headers=self.headers,
                protocols=_listed(request.headers.get("Sec-WebSocket-Protocol", "")),
                max_msg_size=_MAX_MESSAGE_SIZE,
                autoping=False,
            )
        except aiohttp.WSServerHandshakeError as error:
            status = error.status if error.status >= 400 else 502
            return refusal(status, f"the task refused the WebSocket with status {error.status}")
        except aiohttp.ClientError as error:
            raise NoAnswer(error, repeatable=True) from None
        client = web.WebSocketResponse(
            protocols=[task.protocol] if task.protocol else (),
            max_msg_size=_MAX_MESSAGE_SIZE,
            autoping=False,
            compress=False,
        )
        async with task:
            await client.prepare(request)
            await asyncio.gather(self._pump(client, task), self._pump(task, client))
        return client

    async def _pump(self, source: _Socket, sink: _Socket) -> None:
        code, reason = int(WSCloseCode.GOING_AWAY), ""
        with suppress(ConnectionError):
            while (message := await source.receive()).type in _SEND:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self.on_traffic()
                await getattr(sink, _SEND[message.type])(message.data)
            if message.type is WSMsgType.CLOSE:
                code, reason = message.data or WSCloseCode.OK, message.extra or ""
        # The client's leaving cancels the handler, and the task should still hear why.
        await asyncio.shield(sink.close(code=code, message=reason.encode()))


_SEND = {
    WSMsgType.TEXT: "send_str",
    WSMsgType.BINARY: "send_bytes",
    WSMsgType.PING: "ping",
    WSMsgType.PONG: "pong",
}


def _listed(header: str) -> list[str]:
    return [word for part in header.split(",") if (word := part.strip())]
