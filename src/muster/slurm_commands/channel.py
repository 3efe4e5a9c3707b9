"""Messages between `srun` and the processes that start its tasks, as lines of JSON."""

from __future__ import annotations

import json
import socket
import threading
from contextlib import suppress
from typing import Any, Callable, Iterator

KEY = "MUSTER_PEER_KEY"
BYTES = "latin-1"  # carries any bytes as text


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._lock = threading.Lock()
        self.lines = connection.makefile("rb")

    def send(self, *message: object) -> None:
        with self._lock, suppress(OSError):  # its reader finds that the other side has gone
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def __iter__(self) -> Iterator[list[Any]]:
        with suppress(OSError, ValueError):
            yield from map(json.loads, self.lines)


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
