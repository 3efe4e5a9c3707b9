"""A warm process that gives each task a supervisor, far more quickly than by a new interpreter.

It reads one gang per line and exits when the server does. A line that arrived whole is carried
out whole, so the server's death cannot leave a gang half started.

Even a fork costs several times what a short task does. So a supervisor whose attempt has ended
offers to take another: it sends back one end of a pipe, and reads a task or nothing from it.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import time
import traceback
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from muster.backends.local.messages import TaskConfig
from muster.backends.local.supervisor import supervise
from muster.home import boot_id

_OFFER_LIFETIME = 0.5
_MAX_OFFERS = 128
_STDIN = 0


class _Offer(NamedTuple):
    expires_at: float
    pipe: int


class _Forker:
    def __init__(self) -> None:
        self._offered, self._offering = socket.socketpair(type=socket.SOCK_DGRAM)
        self._offered.setblocking(False)
        self._offering.setblocking(False)
        self._offers: deque[_Offer] = deque()

    def serve(self) -> None:
        unread = bytearray()
        while True:
            wait = max(self._offers[0].expires_at - time.monotonic(), 0) if self._offers else None
            ready = select.select([_STDIN, self._offered.fileno()], [], [], wait)[0]
            self._update_offers()
            if _STDIN in ready:
                if not (more := os.read(_STDIN, 1 << 16)):
                    return
                unread += more
                if b"\n" in more:
                    *gangs, unread = unread.split(b"\n")
                    for gang in gangs:
                        for fields in json.loads(gang):
                            self._assign(fields)

    def _update_offers(self) -> None:
        now, offers = time.monotonic(), self._offers
        with suppress(BlockingIOError):
            while pipes := socket.recv_fds(self._offered, 1, 1)[1]:
                offers.append(_Offer(now + _OFFER_LIFETIME, pipes[0]))
        while offers and (offers[0].expires_at <= now or len(offers) > _MAX_OFFERS):
            os.close(offers.popleft().pipe)

    def _assign(self, fields: dict[str, Any]) -> None:
        config = TaskConfig.from_fields(fields)
        if not self._offers:
            self._update_offers()
        while self._offers and config.is_plain:
            with suppress(BrokenPipeError), os.fdopen(self._offers.pop().pipe, "wb") as pipe:
                pipe.write(json.dumps(fields).encode() + b"\n")
                pipe.flush()
                return
        with suppress(OSError):  # if the system is out of processes, the server resends it
            if os.fork() == 0:
                self._become_supervisor(config)

    def _become_supervisor(self, config: TaskConfig | None) -> None:
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
            self._offered.close()  # so that offers expire with the forker
            for offer in self._offers:
                os.close(offer.pipe)
            while config:
                supervise(config)
                os.chdir("/")
                config = self._next_task() if config.is_plain else None
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _next_task(self) -> TaskConfig | None:
        read_end, write_end = os.pipe()
        with suppress(OSError):
            socket.send_fds(self._offering, [b"."], [write_end])
        os.close(write_end)
        with os.fdopen(read_end, "rb") as pipe:
            line = pipe.readline()
        return TaskConfig.from_fields(json.loads(line)) if line.endswith(b"\n") else None


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps supervisors for us
    boot_id()  # once for all supervisors
    gc.freeze()  # so that collections in supervisors do not copy the pages they share
    _Forker().serve()
