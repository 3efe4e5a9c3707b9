"""HTTP over connections that are kept open. httpx would take a fifth of a short command's time."""

from __future__ import annotations

import base64
import select
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from urllib.parse import SplitResult, unquote, urlsplit

from muster.model.errors import Unavailable

_CONNECT_TIMEOUT = 5.0
_MAX_IDLE = 20
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class TransportError(Exception):
    def __init__(self, cause: Exception, *, was_connected: bool) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.timed_out = isinstance(cause, TimeoutError)
        # As when a server dies, which may have acted on the request. Not for what is not HTTP.
        is_cut = isinstance(cause, OSError | IncompleteRead) and not self.timed_out
        self.disconnected = was_connected and is_cut


class Reply:
    def __init__(self, connection: HTTPConnection, idle: list[HTTPConnection]) -> None:
        self._connection, self._idle = connection, idle
        self._response = response = connection.getresponse()
        self.status, self.reason, self.headers = response.status, response.reason, response.headers
        self.content = b""

    def read(self) -> None:
        self.content = b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        """As they arrive."""
        with _closing_on_error(self._connection):
            while chunk := self._response.read1(1 << 18):
                yield chunk
            if self._response.length:
                raise IncompleteRead(b"", self._response.length)
        self._response.close()
        if len(self._idle) < _MAX_IDLE:
            connection, self._connection = self._connection, HTTPConnection("")
            self._idle.append(connection)
        self.close()

    def close(self) -> None:
        self._response.close()
        self._connection.close()


class Transport:
    """Safe to share between threads."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._idle: dict[str, list[HTTPConnection]] = {}

    def close(self) -> None:
        for idle in self._idle.copy().values():
            while connection := _take(idle):
                connection.close()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> Reply:
        """Returns once the headers have come. `timeout` is for each wait on the socket."""
        parts = urlsplit(url)
        proxy, idle = _proxy_for(parts), self._idle.setdefault(parts.netloc, [])
        connection = _take(idle) or self._connect(parts, proxy)
        if proxy and not self._tls:
            headers = {**headers, **_credentials(proxy)}
        else:
            url = parts._replace(scheme="", netloc="").geturl()
        with _closing_on_error(connection):
            connection.sock.settimeout(timeout)
            with suppress(ConnectionError):  # it may have refused a large body, and said why
                connection.request(method, url, body, headers)
            return Reply(connection, idle)

    def _connect(self, parts: SplitResult, proxy: SplitResult | None) -> HTTPConnection:
        host, port = parts.hostname or "", parts.port or (443 if self._tls else 80)
        first = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        connection = HTTPConnection(*first, timeout=_CONNECT_TIMEOUT)
        if self._tls:
            connection = HTTPSConnection(*first, timeout=_CONNECT_TIMEOUT, context=self._tls)
            if proxy:
                connection.set_tunnel(host, port, _credentials(proxy))
        with _closing_on_error(connection, was_connected=False):
            connection.connect()
        return connection


def _take(idle: list[HTTPConnection]) -> HTTPConnection | None:
    """One that has something to read has been closed by the server."""
    with suppress(IndexError):
        while True:
            if (connection := idle.pop()).sock:
                (watch := select.poll()).register(connection.sock, select.POLLIN)
                if not watch.poll(0):
                    return connection
            connection.close()
    return None


@contextmanager
def _closing_on_error(connection: HTTPConnection, *, was_connected: bool = True) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError | HTTPException):
            raise TransportError(error, was_connected=was_connected) from None
        raise


def _proxy_for(url: SplitResult) -> SplitResult | None:
    if url.hostname in _LOOPBACK:  # a proxy would get the token
        return None
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(url.scheme) or getproxies().get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme != "http":  # its password would go out unencrypted
        fix = f"give an http:// proxy, or add {url.hostname} to NO_PROXY"
        raise Unavailable(f"Muster cannot use a {parts.scheme}:// proxy; {fix}")
    return parts


def _credentials(proxy: SplitResult) -> dict[str, str]:
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return (
        {"Proxy-Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        if proxy.username
        else {}
    )
