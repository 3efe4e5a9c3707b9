"""Sends a client's HTTP request on: from the proxy to a task, or from a follower to the leader.

It does not depend on the server that took the request, which is aiohttp's in the proxy and
uvicorn in a replica.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from muster.model.units import MIB

Headers = CIMultiDict[str]

MAX_BUFFERED_BODY = MIB  # also the most memory that an unauthenticated request can take
MAX_HEADER_SIZE = 1 << 16
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_HOP_BY_HOP = frozenset(
    {
        "connection", "expect", "keep-alive", "proxy-authenticate", "proxy-authorization",
        "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
        "sec-websocket-accept", "sec-websocket-extensions", "sec-websocket-key",
        "sec-websocket-protocol", "sec-websocket-version",
    }
)  # fmt: skip


class UpstreamError(Exception):
    """The upstream gave no response, so the client has been sent nothing yet."""


def describe_error(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorError | ConnectionRefusedError):
        return "nothing listens on its port"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    return "it closed the connection without an answer"


def new_session(connector: aiohttp.BaseConnector, connect_timeout: float) -> aiohttp.ClientSession:
    """A connection pool that adds nothing to requests and changes nothing in responses."""
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=connect_timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=MAX_HEADER_SIZE,
    )


def end_to_end(headers: MultiMapping[str]) -> Headers:
    dropped = _HOP_BY_HOP.union(split_header(headers.get("Connection", "").lower()))
    return Headers((k, v) for k, v in headers.items() if k.lower() not in dropped)


def split_header(value: str) -> list[str]:
    return [item for part in value.split(",") if (item := part.strip())]


@dataclass(slots=True)
class Request:
    """A client's request, which may be tried at one upstream after another."""

    method: str
    target: str  # the path and query, still percent-encoded
    headers: Headers
    idempotent: bool
    body: bytes = b""
    unread: AsyncIterator[bytes] | None = None  # the rest of the body, which is streamed once
    streamed: bool = False
    deliveries: int = 0  # how many upstreams may have acted on it

    @property
    def can_retry(self) -> bool:
        return not self.streamed and (self.idempotent or not self.deliveries)

    async def buffer(self, chunks: AsyncIterator[bytes]) -> None:
        body = bytearray()
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_BUFFERED_BODY:
                self.unread = chunks
                break
        self.body = bytes(body)

    @contextmanager
    def delivering(self) -> Iterator[None]:
        self.deliveries += 1
        try:
            yield
        except aiohttp.ClientError as error:
            if isinstance(error, _NEVER_CONNECTED):
                self.deliveries -= 1
            raise UpstreamError(describe_error(error)) from None

    async def send(
        self, session: aiohttp.ClientSession, origin: str, fingerprint: str = ""
    ) -> aiohttp.ClientResponse:
        """Returns once the headers have come. A `fingerprint` pins the upstream's certificate."""
        with self.delivering():
            return await session.request(
                self.method,
                URL(f"{origin}/{self.target.removeprefix('/')}", encoded=True),
                headers=self.headers,
                data=self._stream(self.unread) if self.unread else self.body or None,
                allow_redirects=False,
                ssl=aiohttp.Fingerprint(bytes.fromhex(fingerprint)) if fingerprint else True,
            )

    async def _stream(self, unread: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        self.streamed = True
        if self.body:
            yield self.body
        async for chunk in unread:
            yield chunk
