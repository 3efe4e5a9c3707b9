"""A thread that works when it is woken, or when it said that it would."""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Protocol, TypeVar

from muster.engine import Engine
from muster.model.errors import MusterError

TIMEOUT = 30.0
_RETRY_AFTER = 5.0

T = TypeVar("T")
logger = logging.getLogger(__name__)


class BackgroundWorker(ABC):
    def __init__(self) -> None:
        self.stopping = False
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)

    @abstractmethod
    def work(self) -> float | None:
        """Returns in how many seconds to work again, if at all."""

    def finish(self) -> None:  # noqa: B027
        """Its last work, for which a stopping server waits a second at most."""

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self.stopping = True
        self.wake()
        self._thread.join(timeout=1)  # what is cut short is done again by the next server

    def _run(self) -> None:
        while not self.stopping:
            self._woken.clear()
            try:
                pause = self.work()
            except Exception as error:
                expected = isinstance(error, MusterError | OSError)
                logger.error("%s: %s", self._thread.name, error, exc_info=not expected)
                pause = _RETRY_AFTER
            if not self.stopping:
                self._woken.wait(pause)
        with suppress(MusterError, OSError):
            self.finish()


class Ask(Protocol):
    def __call__(self, question: Callable[[Engine, float], T], /) -> Future[T]: ...


class PacedWorker(BackgroundWorker):
    """Cheap to nudge in every iteration: it ticks at its own pace until it has nothing left."""

    def __init__(self, ask: Ask, first_pause: float) -> None:
        super().__init__()
        self._ask = ask
        self._first_pause = first_pause
        self._nudged = False
        self._due: float | None = None

    @abstractmethod
    def tick(self) -> float | None:
        """Returns in how many seconds to tick again, if at all."""

    def ask(self, question: Callable[[Engine, float], T], timeout: float = TIMEOUT) -> T:
        """Raises TimeoutError if the control loop is stuck, or has stopped."""
        return self._ask(question).result(timeout)

    def nudge(self) -> None:
        if not self._nudged:
            self._nudged = True
            if self._due is None:
                self.wake()

    def work(self) -> float | None:
        if self._due is None:
            if not self._nudged:
                return None
            self._due = time.monotonic() + self._first_pause
        if (left := self._due - time.monotonic()) > 0:
            return left
        self._nudged = False
        pause = self.tick()
        self._due = None if pause is None else time.monotonic() + pause
        return 0


def drain(waiting: deque[T]) -> list[T]:
    """What another thread has appended so far."""
    return [waiting.popleft() for _ in range(len(waiting))]
