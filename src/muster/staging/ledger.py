"""What a job's attempts tell each other through storage, with no server in between.

Each note is a file, JOB.RUN.TASK.NUMBER.STATE. An attempt that `began` and never `left` or was
`done` may still run, on a node that is only silent, so its successor marks it `superseded`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from muster.staging.plan import Identity
from muster.staging.protocol import Fault
from muster.staging.storage import Location, StorageError

_SUPERSEDED = "a later attempt has taken this one's place"


class Note(NamedTuple):
    job: str
    run: int
    task: str
    number: int
    state: str

    @property
    def name(self) -> str:
        return ".".join(map(str, self))


class Ledger:
    def __init__(self, place: Location, who: Identity, *, fences: bool) -> None:
        self._place = place
        self._who = who
        self._own = Note(who.job, who.run, who.task, who.number, "began")
        self._fences = fences

    def notes(self) -> list[Note]:
        """Oldest first, within a job."""
        found = []
        for name in self._place.names():
            with suppress(ValueError):
                job, run, task, number, state = name.split(".")
                found.append(Note(job, int(run), task, int(number), state))
        return sorted(found)

    def read(self, note: Note) -> Any:
        return json.loads(self._place.read(note.name))

    def begin(self, content: object) -> list[Note]:
        """Returns the notes of the other attempts."""
        self._place.write(self._own.name, json.dumps(content).encode())
        notes = [note for note in self.notes() if note != self._own]
        if any(_supersedes(note, self._own) for note in notes):
            self.remove([self._own])
            raise StorageError(Fault.TRANSIENT, _SUPERSEDED)
        for note in _open(notes) if self._fences else ():
            if _supersedes(self._own, note):
                self._place.write(note._replace(state="superseded").name, b"")
        return notes

    def require_current(self) -> None:
        mark = self._own._replace(state="superseded").name
        if self._fences and self._place.modified(mark) is not None:
            raise StorageError(Fault.TRANSIENT, _SUPERSEDED)

    def end(self, state: str | None, content: object = None) -> None:
        """With no state, the attempt leaves no trace."""
        if state:
            self._place.write(self._own._replace(state=state).name, json.dumps(content).encode())
        self.remove([self._own])

    def is_last(self, notes: list[Note]) -> bool:
        """Whether every task that the run needs is done, and no other is still running."""
        current = [note for note in notes if (note.job, note.run) == self._own[:2]]
        done = {note.task for note in current if note.state == "done"}
        latest = {note.task: note.number for note in current}
        running = any(latest[note.task] == note.number for note in _open(current))
        required = (f"{role}-{i}" for role, count in self._who.gang.items() for i in range(count))
        return done.issuperset(required) and not running

    def remove(self, notes: Iterable[Note]) -> None:
        for note in notes:
            with suppress(PermissionError):
                self._place.remove(note.name)


def _open(notes: list[Note]) -> list[Note]:
    closed = {note[:4] for note in notes if note.state != "began"}
    return [note for note in notes if note[:4] not in closed]


def _supersedes(one: Note, other: Note) -> bool:
    is_later = one.run > other.run or (one.task == other.task and one.number > other.number)
    return one.job == other.job and is_later
