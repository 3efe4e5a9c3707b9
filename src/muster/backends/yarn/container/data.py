"""Moves a task's inputs, outputs and checkpoints, with the stager that every backend uses."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from muster.backends.yarn.layout import Exit, How
from muster.staging.mirror import Mirror
from muster.staging.plan import Plan
from muster.staging.progress import Say, silence
from muster.staging.protocol import FAILURE_CODE, Reply, Request
from muster.staging.stager import Stager
from muster.staging.storage import Location, StorageError, storage_errors

_FOLLOW_EVERY = 10.0


class Data(io.StringIO):
    """The stager writes its replies to it."""

    def __init__(self, plan: Plan, followed: Mapping[str, str], say: Say) -> None:
        super().__init__()
        self._plan, self._followed, self._say = plan, followed, say
        self._stager = Stager(plan, self)
        self._turn = threading.Lock()
        self._is_over = False
        self._failure: Exit | None = None

    def write(self, text: str) -> int:
        reply, _, rest = text.partition(" ")
        if reply in (Reply.FAILED, Reply.REFUSED):
            rest = rest.partition(" ")[2]
            how = How.CANNOT_START if reply == Reply.REFUSED else How.OWN
            self._failure = Exit(how, FAILURE_CODE, rest)
        if reply in (Reply.SAY, Reply.FAILED, Reply.REFUSED):
            self._say(rest)
        return len(text)

    def prepare(self) -> Exit | None:
        """What went wrong, if anything did."""
        try:
            mirrors = [Mirror(Location(at), Path(to), "") for to, at in self._followed.items()]
            for mirror in mirrors:
                with storage_errors(f"read {mirror.place}"):
                    mirror.restore(silence, "")
        except StorageError as error:
            return Exit(How.OWN, FAILURE_CODE, str(error))
        if failure := self.ask(Request.PREPARE):
            return failure
        _repeat(self._plan.ask_every, lambda: self.ask(Request.SAVE))
        _repeat(_FOLLOW_EVERY, lambda: [*map(_catch_up, mirrors)])
        return None

    def ask(self, request: Request) -> Exit | None:
        with self._turn:
            self._failure = None
            if not self._is_over:
                self._stager.answer(request)
            self._is_over |= request not in (Request.PREPARE, Request.SAVE)
            return self._failure


def _catch_up(mirror: Mirror) -> None:
    with suppress(StorageError), storage_errors("follow another job"):
        for writer in mirror.writers():
            mirror.pull(writer)


def _repeat(every: float, action: Callable[[], object]) -> None:
    def loop() -> None:
        while True:
            time.sleep(every)
            action()

    threading.Thread(target=loop, daemon=True).start()
