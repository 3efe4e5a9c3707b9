"""Lets Muster's proxy, and nobody else, reach the ports that a task has on its node's loopback."""

from __future__ import annotations

import hmac
import socket
import threading
from collections.abc import Collection
from contextlib import suppress

_GREETING_TIMEOUT = 10.0
_MAX_GREETING = 100


def open_gate(port: int, key: str, ports: Collection[int]) -> None:
    listener = socket.create_server(("", port), backlog=512)

    def serve() -> None:
        while True:
            with suppress(OSError, RuntimeError):  # it is out of descriptors, or of threads
                arguments = listener.accept()[0], key, ports
                threading.Thread(target=_relay, args=arguments, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()


def _relay(outer: socket.socket, key: str, ports: Collection[int]) -> None:
    with outer, suppress(OSError, ValueError):
        outer.settimeout(_GREETING_TIMEOUT)
        with outer.makefile("rb", buffering=0) as stream:
            shown, port = stream.readline(_MAX_GREETING).split()
        if not (hmac.compare_digest(shown, key.encode()) and int(port) in ports):
            return
        outer.settimeout(None)
        with socket.create_connection(("127.0.0.1", int(port))) as inner:
            back = threading.Thread(target=_copy, args=(inner, outer), daemon=True)
            back.start()
            _copy(outer, inner)
            back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
