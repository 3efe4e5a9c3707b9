"""Tells the user when a request waits because the server has stalled."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_CHECK_EVERY = 1.5


class StallWatch:
    """A request may be slow for good reasons, so the server is asked a question that never is."""

    def __init__(self, diagnose: Callable[[], str | None], say: Callable[[str], None]) -> None:
        self._diagnose = diagnose
        self._say = say
        self._since: dict[int, float] = {}  # by thread
        threading.Thread(target=self._watch, name="stall-watch", daemon=True).start()

    def __enter__(self) -> None:
        self._since[threading.get_ident()] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._since.pop(threading.get_ident(), None)

    def _watch(self) -> None:
        said = None
        while True:
            time.sleep(_CHECK_EVERY)
            now = time.monotonic()
            is_slow = now - min(self._since.copy().values(), default=now) >= _CHECK_EVERY
            problem = self._diagnose() if is_slow else None
            if problem and problem != said and self._since:
                self._say(problem)
            said = problem
