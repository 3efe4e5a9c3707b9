"""The API's listening socket and HTTP server."""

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

_WILDCARD_ADDRESSES = ("0.0.0.0", "::")


class HttpServer(uvicorn.Server):
    """Serves until `main` returns. Unlike uvicorn's own loop, it does not poll while idle."""

    def __init__(
        self, app: ASGIApp, main: Callable[[asyncio.Event], Awaitable[None]], tls: Tls | None = None
    ) -> None:
        """`main` gets an event that is set when the process is told to stop."""
        super().__init__(
            uvicorn.Config(
                _with_503_on_shutdown(app),
                lifespan="off",
                # httptools has no header size limit, and drops a body sent with `Upgrade: h2c`.
                http="h11",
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
        self._main = main

    async def main_loop(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        if self.should_exit:
            stopping.set()
        await self._main(stopping)


def _with_503_on_shutdown(app: ASGIApp) -> ASGIApp:
    """A request that shutdown cancels gets 503, where uvicorn would log a traceback."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def tracking_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await app(scope, receive, tracking_send)
        except asyncio.CancelledError:
            if not started:
                await error_response(Busy("the server is stopping"))(scope, receive, send)

    return wrapped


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


def advertised_host(host: str) -> str:
    """The address by which other machines find a server that listens on this one."""
    if host not in _WILDCARD_ADDRESSES:
        return host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return str(socket.getaddrinfo(socket.gethostname(), None, family)[0][4][0])
    except OSError:
        message = "this machine's name has no address; give the replicas one with --advertise"
        raise Unavailable(message) from None
