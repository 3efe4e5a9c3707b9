"""Keeps a checkpoint directory in its store. All the tasks that can see it share it."""

from __future__ import annotations

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from muster.staging.entries import Entry
from muster.staging.mirror import Mirror
from muster.staging.progress import Say, silence

_SUBJECT = "checkpoints"


class Checkpoints:
    """The tasks' stagers take turns, and pass on what they know in a file beside the directory.

    The first restores the directory, and the last removes it.
    """

    def __init__(self, mirror: Mirror, task: str, run: int, say: Say) -> None:
        self._mirror = mirror
        self._task, self._run = task, run
        self._say = say
        self._tasks: set[str] = set()
        self._killed = mirror.directory.with_suffix(".killed")

    def restore(self) -> None:
        self._mirror.directory.parent.mkdir(parents=True, exist_ok=True)
        self._mirror.place.require_writable()
        with self._turn():
            if not self._tasks - {self._task}:
                self._discard()
                self._mirror.restore(self._say, _SUBJECT)
            self._tasks.add(self._task)

    def save(self, first: Callable[[], None]) -> None:
        """`first` saves what the checkpoints that are found will take for done."""
        with self._turn():
            self._save(first, silence, running=True)  # routine saves stay out of the log

    def leave(self, first: Callable[[], None], *, succeeded: bool) -> None:
        with self._turn():
            self._tasks.discard(self._task)
            if succeeded and not self._tasks:
                self._killed.unlink(missing_ok=True)
            self._save(first, self._say, running=bool(self._tasks))
            if not self._tasks:
                self._discard()

    def note_kill(self) -> None:
        """The task may have left half a file. Nothing is saved until the others write again."""
        self._killed.touch()

    def pull(self, task: str) -> None:
        with self._turn():
            self._mirror.pull(task)

    def _save(self, first: Callable[[], None], say: Say, *, running: bool) -> None:
        entries = self._mirror.unsaved(running=running)
        with suppress(FileNotFoundError):
            killed_at = self._killed.stat().st_mtime_ns
            if entries and all(entry.mtime_ns <= killed_at for entry in entries.values()):
                entries = None
        if entries is not None:
            first()
            self._mirror.save(entries, say, _SUBJECT)

    def _discard(self) -> None:
        shutil.rmtree(self._mirror.directory, ignore_errors=True)
        self._killed.unlink(missing_ok=True)
        self._mirror.stored = {}

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._mirror.directory.with_suffix(".state").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            with suppress(ValueError):  # there is none yet, or its writer was killed
                state = json.loads(file.read())
                self._tasks = set(state["tasks"] if state["run"] == self._run else ())
                self._mirror.stored = {n: Entry(*fields) for n, fields in state["stored"].items()}
            try:
                yield
            finally:
                state = {"run": self._run, "tasks": [*self._tasks], "stored": self._mirror.stored}
                file.truncate(0)
                file.write(json.dumps(state))
