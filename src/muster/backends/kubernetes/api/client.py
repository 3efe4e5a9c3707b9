"""Calls to the API server."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from typing import Any, Self

import aiohttp
import msgspec

from muster._version import __version__
from muster.backends.kubernetes.api.credentials import Access, Credentials
from muster.backends.kubernetes.api.errors import ApiError, NotSent, error_from
from muster.model.errors import Busy
from muster.model.ha import NO_FENCE, Fence

Query = Mapping[str, str | int] | list[tuple[str, str]]
Socket = aiohttp.ClientWebSocketResponse

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1, {JSON}"
IN_FLIGHT = 64  # with more, the API server only queues them
PING_EVERY = 5.0  # as kubectl

_CONNECT_TIMEOUT = 10.0
_CALL = aiohttp.ClientTimeout(total=70, sock_connect=_CONNECT_TIMEOUT)  # the server allows 60s
_UNCHECKED = {"fieldValidation": "Ignore"}
_TRIES_WHEN_THROTTLED = 5
_MAX_BACKOFF = 10.0
_EXEC_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")

_encode = msgspec.json.Encoder().encode


def backoff(failures: int) -> float:
    """Seconds to wait after so many failures in a row, spread so that callers do not bunch."""
    return min(0.1 * 2.0 ** min(failures, 10), _MAX_BACKOFF) * random.uniform(0.7, 1)


class Client:
    """Every failure is an ApiError. Make it and use it on one event loop."""

    def __init__(self, credentials: Credentials) -> None:
        self.fence = NO_FENCE  # checked before each write
        self._credentials = credentials
        self._in_flight = asyncio.Semaphore(IN_FLIGHT)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": f"muster/{__version__}", "Accept": "application/json, */*"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session.closed:  # a timer may start a step while its backend closes
            raise NotSent("the connection to the API server has been closed")
        return self._session

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        retry: bool = True,
    ) -> bytes:
        """A 429 is retried after the time that it asks for, still counted as a call in flight."""
        data = None if body is None else _encode(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        tries = _TRIES_WHEN_THROTTLED if retry else 1
        async with self._in_flight:
            while True:
                try:
                    async with self._send(method, path, query, _CALL, data, headers) as response:
                        return await response.read()
                except ApiError as error:
                    tries -= 1
                    if error.code != HTTPStatus.TOO_MANY_REQUESTS or not tries:
                        raise
                    await asyncio.sleep(error.retry_after or 1)

    async def probe(self, timeout: float) -> str:
        """The server's version. It does not queue behind other calls."""
        limit = aiohttp.ClientTimeout(total=timeout)
        try:
            async with self._send("GET", "/version", None, limit) as response:
                return str(msgspec.json.decode(await response.read())["gitVersion"])
        except (msgspec.DecodeError, LookupError, TypeError):
            raise ApiError("what answers there is not a Kubernetes API server") from None
        except ApiError as error:
            if error.code != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            return ""

    async def context(self) -> str | None:
        """The name of the kubeconfig's context that is in use."""
        return (await self._credentials.get()).context

    async def get(self, path: str, query: Query | None = None) -> Any:
        return msgspec.json.decode(await self.call("GET", path, query=query))

    async def create(self, path: str, manifest: object) -> None:
        """Does nothing if it exists."""
        try:  # both options spare the server work whose result nobody would read
            await self.call("POST", path, manifest, query=_UNCHECKED, accept=METADATA_ONLY)
        except ApiError as error:
            if not error.already_exists:
                raise

    async def delete(self, path: str, uid: str | None = None) -> None:
        """Does nothing if it is gone, or if another object has taken its name."""
        try:
            await self.call("DELETE", path, {"preconditions": {"uid": uid}} if uid else None)
        except ApiError as error:
            if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, silence: float | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A long reply, in chunks. It fails once the server has been quiet for `silence`."""
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=silence)
        async with self._send("GET", path, query, timeout) as response:
            yield response.content.iter_any()

    @asynccontextmanager
    async def socket(self, path: str, query: Query) -> AsyncIterator[Socket]:
        access = await self._credentials.get()
        with _translated():
            try:
                socket = await self._open_session().ws_connect(
                    access.server + path,
                    params=query,
                    protocols=_EXEC_PROTOCOLS,
                    headers=access.headers,
                    **_route(access),
                )
            except aiohttp.WSServerHandshakeError as error:
                # The library drops the reply's body. Asked plainly, the server says it again.
                await self.call("GET", path, query=query)
                raise ApiError(error.message, error.status) from error
            async with socket:
                pinging = asyncio.create_task(_keep_open(socket))
                try:
                    yield socket
                finally:
                    pinging.cancel()

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        access, renewed = await self._credentials.get(), False
        while True:
            with _translated():
                async with self._open_session().request(
                    method,
                    access.server + path,
                    params=query,
                    data=_fenced(method, data, self.fence),
                    headers={**access.headers, **(headers or {})},
                    timeout=timeout,
                    allow_redirects=False,
                    **_route(access),
                ) as response:
                    if response.status < HTTPStatus.MULTIPLE_CHOICES:
                        yield response
                        return
                    body = await response.read()
            if response.status != HTTPStatus.UNAUTHORIZED or renewed:
                raise error_from(body, response.status, response.headers.get("Retry-After", ""))
            self._credentials.refused(access)
            access, renewed = await self._credentials.get(), True


async def _keep_open(socket: Socket) -> None:
    """Load balancers drop idle connections. No answer is awaited, since the reader may be slow."""
    with suppress(ConnectionError, aiohttp.ClientError):
        while True:
            await asyncio.sleep(PING_EVERY)
            await socket.ping()


def _route(access: Access) -> dict[str, Any]:
    return {"ssl": access.tls, "server_hostname": access.tls_name, "proxy": access.proxy}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except aiohttp.ConnectionTimeoutError as error:
        raise NotSent("the API server did not take the connection in time") from error
    except TimeoutError as error:
        raise ApiError("the API server did not answer in time") from error
    except aiohttp.ClientConnectorError as error:
        place = f"{error.host}:{error.port}"
        raise NotSent(f"cannot connect to {place}: {error.os_error}") from error
    except aiohttp.ClientError as error:
        raise ApiError(f"the connection to the API server broke: {error}") from error


def _fenced(method: str, body: bytes | None, fence: Fence) -> bytes | aiohttp.BytesPayload | None:
    """The body to send."""
    if method == "GET" or fence is NO_FENCE:
        return body
    check_fence(fence)
    return _Fenced(body or b"{}", fence)


def check_fence(fence: Fence) -> None:
    """A server that may no longer be the leader gets a retryable error."""
    try:
        fence.check()
    except Busy as error:
        raise NotSent(str(error)) from None


class _Fenced(aiohttp.BytesPayload):
    """A server may be paused while it connects. Nothing is awaited from this check to the write."""

    def __init__(self, body: bytes, fence: Fence) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, *arguments: Any, **options: Any) -> None:
        self._fence.check()
        await super().write_with_length(*arguments, **options)
