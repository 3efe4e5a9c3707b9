"""Opens the proxy's ports, and keeps each one's number from proxy to proxy."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import zlib
from collections.abc import Awaitable, Callable, Collection

from aiohttp import web

from muster.model.proxy_routes import Listening

LOOPBACK = "127.0.0.1"
# Below the ports of local tasks, and those that the system picks for outgoing connections.
_RANGE = range(18000, 20000)
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
Accept = Callable[[], asyncio.Protocol]


def http(handler: Handler) -> Accept:
    return web.Server(
        handler,
        handler_cancellation=True,  # a client that leaves frees the task's connection
        auto_decompress=False,
        access_log=None,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )


class Listener:
    """One address. While something else has its port, it says so and `open` can be repeated."""

    def __init__(self, accept: Accept, port: int) -> None:
        self.state = Listening(port, "the proxy has yet to listen")
        self._accept = accept
        self._servers: list[asyncio.Server] = []

    async def open(self, host: str, seed: str, spoken_for: Collection[int] = ()) -> None:
        """Without a port yet, it takes the first free one from a place that `seed` decides."""
        if self._servers:
            return
        first = zlib.crc32(seed.encode())
        others = (_RANGE[(first + step) % len(_RANGE)] for step in range(len(_RANGE)))
        known = self.state.port
        for port in [known] if known else (p for p in others if p not in spoken_for):
            try:
                sockets = _bind(host, port)
            except OSError as error:
                problem = f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}"
                self.state = Listening(known, problem)
                continue
            loop = asyncio.get_running_loop()
            for each in sockets:
                self._servers.append(
                    await loop.create_server(self._accept, sock=each, backlog=1024)
                )
            self.state = Listening(port)
            return

    def close(self) -> None:
        for server in self._servers:
            server.close()


def _bind(host: str, port: int) -> list[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    sockets = [socket.create_server((host, port), family=family)]
    if host == LOOPBACK:
        # Browsers try ::1 first for `localhost`, where another account could otherwise listen.
        try:
            sockets.append(socket.create_server(("::1", port), family=socket.AF_INET6))
        except OSError as error:
            if error.errno not in _NO_IPV6:
                sockets[0].close()
                raise
    return sockets
