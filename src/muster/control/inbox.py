"""The control loop's queue. A flood of reports delays a request by one iteration at most."""

from __future__ import annotations

import itertools
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from muster.control.iteration import Iteration

_MAX_REQUESTS = 1000  # in one iteration
_MAX_REPORTS = 2000
# For this long after an iteration with requests, a few reports wait to share the next commit.
_LINGER = 0.01
_FEW_REPORTS = 32
# After an iteration with this many requests, the next gathers them while more keep coming.
_BURST = 3
_GATHER_STEP, _MAX_GATHER_STEPS = 0.004, 3

Handler = Callable[[Iteration], Any]
Key = tuple[str, str]  # a submitter, and their idempotency key


class Phase(IntEnum):
    """The order in which an iteration takes its messages."""

    ADMISSION = 0  # first, while the engine and the store still agree on which jobs have finished
    CHANGE = 1
    QUESTION = 2  # after the commit, so that no answer tells of what is then undone
    PING = 3


class Message(NamedTuple):
    """Messages sort in the order in which to take them."""

    phase: Phase
    number: int
    handle: Handler
    reply: Future[Any] | None = None  # None unless someone waits for it
    key: Key | None = None


class Inbox:
    """Any thread may add to it, and one takes from it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()  # None only wakes
        self._reports: deque[Message] = deque()
        self._woken = False  # for the reports that are there
        self._closed = False
        self._asked = 0  # how many requests the last iteration had

    def request(
        self,
        phase: Phase,
        handle: Handler,
        reply: Future[Any] | None = None,
        key: Key | None = None,
    ) -> None:
        self._requests.put(Message(phase, next(self._numbers), handle, reply, key))

    def report(self, handle: Handler) -> None:
        """Reports keep their order, but requests may pass them."""
        self._reports.append(Message(Phase.CHANGE, next(self._numbers), handle))
        if not self._woken:
            self._woken = True
            self._requests.put(None)

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)

    def take(self, sleep: float | None) -> list[Message] | None:
        """One iteration's messages, once there are any or the time is up. None means stop."""
        if self._closed:
            return None
        first = self._wait(sleep)
        if first and self._asked >= _BURST and not self._reports:
            self._gather()
        messages = [*([first] if first else ()), *itertools.islice(self.drain(), _MAX_REQUESTS)]
        self._woken, self._asked = False, len(messages)
        messages += [self._reports.popleft() for _ in range(min(len(self._reports), _MAX_REPORTS))]
        return sorted(messages)

    def _wait(self, sleep: float | None) -> Message | None:
        linger = 0 if not self._asked else _LINGER if sleep is None else min(sleep, _LINGER)
        until, first = time.monotonic() + linger, None
        with suppress(queue.Empty):
            if not self._reports:
                first = self._requests.get(timeout=sleep)
            while not (first or self._closed) and 0 < len(self._reports) <= _FEW_REPORTS:
                first = self._requests.get(timeout=max(until - time.monotonic(), 0))
        return first

    def _gather(self) -> None:
        for _ in range(_MAX_GATHER_STEPS):
            gathered = self._requests.qsize()
            time.sleep(_GATHER_STEP)
            if self._requests.qsize() == gathered:
                return

    def drain(self) -> Iterator[Message]:
        with suppress(queue.Empty):
            while True:
                if message := self._requests.get_nowait():
                    yield message
