"""Listens on ports whose numbers survive the proxy's restart, and relays raw TCP."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import zlib
from collections.abc import Callable, Collection
from contextlib import closing

from muster.model.proxy_routes import Listening

LOOPBACK = "127.0.0.1"
# Below the ports of local tasks, and below the system's ephemeral ports.
_PORTS = range(18000, 20000)
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def splice(client: Connection, upstream: Connection) -> None:
    """Copies bytes both ways until both have ended, and then closes `upstream`."""
    with closing(upstream[1]):
        await asyncio.gather(_copy(client[0], upstream[1]), _copy(upstream[0], client[1]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()


class Listener:
    """One address. While its port is in use, `state` says so, and `open` can be retried."""

    def __init__(self, protocol_factory: Callable[[], asyncio.Protocol], port: int) -> None:
        self.state = Listening(port, "the proxy has yet to listen")
        self._factory = protocol_factory
        self._servers: list[asyncio.Server] = []

    async def open(self, host: str, seed: str, reserved: Collection[int] = ()) -> None:
        """If it has no port yet, it takes the first free one, starting from a hash of `seed`."""
        if self._servers:
            return
        first = zlib.crc32(seed.encode())
        others = (_PORTS[(first + step) % len(_PORTS)] for step in range(len(_PORTS)))
        known = self.state.port
        for port in [known] if known else (p for p in others if p not in reserved):
            try:
                sockets = _bind(host, port)
            except OSError as error:
                problem = f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}"
                self.state = Listening(known, problem)
                continue
            loop = asyncio.get_running_loop()
            for each in sockets:
                self._servers.append(
                    await loop.create_server(self._factory, sock=each, backlog=1024)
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
