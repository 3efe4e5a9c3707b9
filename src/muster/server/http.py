"""The socket, and the HTTP server on it."""

from __future__ import annotations

import asyncio
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.api.errors import error_response
from muster.model.errors import Busy, Unavailable
from muster.server.tls import Tls

_EVERYWHERE = ("0.0.0.0", "::")


class Http(uvicorn.Server):
    """Serves until `live` returns. It sleeps while idle, where uvicorn wakes ten times a second."""

    def __init__(
        self, app: ASGIApp, live: Callable[[asyncio.Event], Awaitable[None]], tls: Tls | None = None
    ) -> None:
        """`live` gets an event that is set when the process is told to stop."""
        super().__init__(
            uvicorn.Config(
                _excusing(app),
                lifespan="off",
                http="h11",  # httptools limits no head, and drops a body sent with `Upgrade: h2c`
                ws="none",
                log_config=None,
                access_log=False,
                date_header=False,  # only uvicorn's own loop would update it
                proxy_headers=False,
                timeout_keep_alive=60,
                timeout_graceful_shutdown=3,
            )
        )
        self.config.load()
        self.config.ssl = tls.context if tls else None
        self._live = live

    async def main_loop(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        if self.should_exit:
            stopping.set()
        await self._live(stopping)


def _excusing(app: ASGIApp) -> ASGIApp:
    """A request that the server's end cuts short gets a 503, where uvicorn would call it a bug."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def noting(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await app(scope, receive, noting)
        except asyncio.CancelledError:
            if not begun:
                await error_response(Busy("the server is stopping"))(scope, receive, send)

    return answer


def listen(host: str, port: int, previous: int = 0) -> socket.socket:
    if not port and previous:
        with suppress(Unavailable):
            return listen(host, previous)
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener


def url_of(host: str, port: int, tls: Tls | None = None) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def reachable(host: str) -> str:
    """The address by which other machines find a server that listens on this one."""
    if host not in _EVERYWHERE:
        return host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return str(socket.getaddrinfo(socket.gethostname(), None, family)[0][4][0])
    except OSError:
        message = "this machine's name has no address; give the replicas one with --advertise"
        raise Unavailable(message) from None
