"""Carries one request to another replica, and its reply back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Self

import aiohttp
from starlette.types import Message, Receive, Scope, Send
from yarl import URL

from muster.model.ha import Replica
from muster.model.units import MIB

FORWARDED = "muster-forwarded"

_KEPT = MIB  # of a body, to be sent again. A stranger's costs no more than this.
_CONNECT_TIMEOUT = 2.0
_OF_ONE_HOP = (b"connection", b"keep-alive", b"transfer-encoding", b"upgrade", b"expect", b"server")


class CallerLeft(Exception):
    """Before its request was whole."""


class Body:
    """A request's body, which can be read again unless it is large."""

    def __init__(self, receive: Receive) -> None:
        self.is_whole = False
        self.is_spent = False
        self._receive = receive
        self._kept = bytearray()
        self._all_read = asyncio.Event()

    @classmethod
    async def begin(cls, receive: Receive) -> Self:
        body = cls(receive)
        while not body._all_read.is_set() and len(body._kept) < _KEPT:
            body._kept += await body._read()
        body.is_whole = body._all_read.is_set()
        return body

    def replay(self) -> Receive:
        first = [
            {"type": "http.request", "body": bytes(self._kept), "more_body": not self.is_whole}
        ]

        async def receive() -> Message:
            return first.pop() if first else await self._receive()

        return receive

    def content(self) -> bytes | AsyncIterator[bytes] | None:
        return (bytes(self._kept) or None) if self.is_whole else self._pieces()

    async def until_left(self) -> None:
        await self._all_read.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _pieces(self) -> AsyncIterator[bytes]:
        self.is_spent = True
        yield bytes(self._kept)
        while not self._all_read.is_set():
            yield await self._read()

    async def _read(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise CallerLeft
        if not message.get("more_body"):
            self._all_read.set()
        piece: bytes = message.get("body", b"")
        return piece


class Reply:
    def __init__(self, send: Send) -> None:
        self.begun = False
        self._send = send
        self._is_resumable = False

    async def copy(self, answer: aiohttp.ClientResponse) -> None:
        whole = None if answer.content_length is None else await answer.read()
        headers = [(n.lower(), v) for n, v in answer.raw_headers if n.lower() not in _OF_ONE_HOP]
        self.begun = True
        await self._send(
            {"type": "http.response.start", "status": answer.status, "headers": headers}
        )
        if whole is None:
            self._is_resumable = answer.content_type == "application/x-ndjson"
            async for piece in answer.content.iter_any():
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            self._is_resumable = False
        await self._send({"type": "http.response.body", "body": whole or b""})

    async def wind_up(self) -> None:
        """A stream's last record says if it is whole. Any other reply must be seen to break."""
        if self._is_resumable:
            await self._send({"type": "http.response.body"})


class Relay:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=1 << 16,
        )

    async def close(self) -> None:
        await self._session.close()

    async def ask(
        self, leader: Replica, scope: Scope, body: Body, reply: Reply, patience: float | None
    ) -> None:
        """Leaves the reply unbegun if that replica says that it does not lead."""
        target = scope["raw_path"] + (
            b"?" + scope["query_string"] if scope["query_string"] else b""
        )
        headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in scope["headers"]
            if name not in _OF_ONE_HOP
        ]
        # Its certificate names the service and not the replica, so the database vouches for it.
        pinned = leader.certificate and aiohttp.Fingerprint(bytes.fromhex(leader.certificate))
        async with asyncio.timeout(patience):
            answer = await self._session.request(
                scope["method"],
                URL(f"{leader.url}/{target.decode('latin-1').removeprefix('/')}", encoded=True),
                headers=[*headers, (FORWARDED, "1")],
                data=body.content(),
                allow_redirects=False,
                ssl=pinned or True,
            )
        async with answer:
            if answer.status != HTTPStatus.MISDIRECTED_REQUEST:
                await reply.copy(answer)
