"""Carries a task's outputs from one attempt to the next, and publishes them once it succeeds."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from muster.staging import directories, publishing
from muster.staging.entries import scan
from muster.staging.ledger import Ledger, Note
from muster.staging.mirror import Mirror
from muster.staging.plan import Copy, Plan
from muster.staging.progress import Progress, Say, silence
from muster.staging.storage import Location, storage_errors


class Outputs:
    """Until then they are kept as the checkpoints are, which may take them for written."""

    def __init__(self, plan: Plan, ledger: Ledger, say: Say, *, for_all: bool) -> None:
        self._plan, self._who = plan, plan.who
        self._ledger = ledger
        self._say = say
        self._for_all = for_all
        self._mirrors: dict[str, Mirror] = {}

    @property
    def note(self) -> dict[str, object]:
        """What another task needs in order to publish them."""
        return {"outputs": [*map(asdict, self._plan.outputs)], "mirrors": self._plan.mirrors}

    def restore(self, notes: list[Note]) -> None:
        own = [note for note in notes if note.task == self._who.task]
        earlier = self._take_over(self._who.task, own)
        for copy in self._plan.outputs:
            with _errors("write", copy):
                if earlier:
                    Path(copy.path).parent.parent.mkdir(parents=True, exist_ok=True)
                    _point(Path(copy.path).parent, earlier)
                outlived = Path(copy.path).exists()
                Path(copy.path).mkdir(parents=True, exist_ok=True)
                if location := self._plan.mirrors.get(copy.name):
                    mirror = self._mirrors[copy.name] = self._mirror(location, Path(copy.path))
                    mirror.resume() if outlived else mirror.restore(self._say, _subject(copy))
                for note in own:
                    if note.state == "done":  # and then its gang started again
                        self._fetch_published(copy, note)

    def save(self, *, running: bool) -> None:
        for copy in self._plan.outputs:
            with _errors("keep", copy):
                mirror = self._mirrors.get(copy.name)
                if mirror and (entries := mirror.unsaved(running=running)) is not None:
                    mirror.save(entries, silence, "")

    def leave(self) -> None:
        self.save(running=False)
        left = [copy for copy in self._plan.outputs if scan(Path(copy.path))]
        for copy in left:
            where = self._plan.mirrors.get(copy.name) or Path(copy.path).resolve()
            self._say(f"{_subject(copy)}: unfinished, and kept in {where}")
        self._ledger.end("left" if left else None, self.note)

    def publish(self) -> None:
        published = {copy.name: self._publish(copy) for copy in self._plan.outputs}
        self._ledger.end("done", self.note | {"published": published})
        self._discard(self._who.task, self._plan.mirrors)
        for copy in self._plan.outputs:
            shutil.rmtree(copy.path, ignore_errors=True)
        if not self._ledger.is_last(notes := self._ledger.notes()):
            return
        notes = [note for note in notes if note.state != "superseded"]
        latest = {note.task: note for note in sorted(notes, key=lambda n: n.job == self._who.job)}
        done = {note[:4] for note in notes if note.state == "done"}
        for note in latest.values():
            if note[:4] not in done:
                self._publish_for(note)
        self._ledger.remove(notes)

    def _publish(self, copy: Copy) -> dict[str, str]:
        place = Location(copy.location, self._ledger.require_current)
        siblings = self._plan.siblings if copy.name in self._plan.shared_outputs else None
        writer, subject = f"{self._who.job}.{self._who.task}", _subject(copy)
        with _errors("store", copy):
            return publishing.publish(Path(copy.path), place, siblings, writer, self._say, subject)

    def _publish_for(self, note: Note) -> None:
        """What a replica wrote before the job went on without it."""
        try:
            content, kept = self._ledger.read(note), self._directories(note.task)
        except FileNotFoundError:  # another task took itself for the last too
            return
        for fields in content["outputs"]:
            with TemporaryDirectory(dir=Path(self._plan.outputs[0].path).parents[1]) as draft:
                name, location = fields["name"], content["mirrors"].get(fields["name"])
                copy = Copy(
                    name, fields["location"], f"{kept[max(kept)]}/{name}" if kept else draft
                )
                if note.job != self._who.job:
                    copy = next(
                        (Copy(name, c.location, copy.path) for c in self._named(name)), copy
                    )
                with _errors("store", copy):
                    if location and not kept:
                        self._mirror(location, Path(draft)).restore(silence, "")
                    if scan(Path(copy.path)):
                        self._publish(copy)
        self._discard(note.task, content["mirrors"])

    def _named(self, name: str) -> list[Copy]:
        return [copy for copy in self._plan.outputs if copy.name == name]

    def _directories(self, task: str) -> dict[int, Path]:
        """The task's directories that have outlived it, by the attempt that last had each."""
        found = Path(self._plan.kept, "outputs").glob(f"{task}.*") if self._plan.kept else ()
        return {int(path.suffix[1:]): path for path in found}

    def _take_over(self, task: str, notes: list[Note]) -> Path | None:
        """Renames the last attempt's directory, out of the reach of that attempt."""
        if not self._plan.kept:
            return None
        with storage_errors(f"keep outputs in {self._plan.kept}"):
            own = Path(self._plan.kept, "outputs", f"{task}.{self._who.number}")
            last = max((note.number for note in notes if note.job == self._who.job), default=0)
            for number, path in sorted(self._directories(task).items(), reverse=True):
                if number >= last and not own.exists():  # or a later one ran on another cluster
                    path.rename(own)
                else:
                    shutil.rmtree(path, ignore_errors=True)
            own.mkdir(parents=True, exist_ok=True)
        return own

    def _fetch_published(self, copy: Copy, note: Note) -> None:
        content = self._ledger.read(note)
        stated = {fields["name"]: fields["location"] for fields in content["outputs"]}
        for name, there in content["published"].get(copy.name, {}).items():
            place, path = Location(stated[copy.name]).within(there), Path(copy.path, name)
            with suppress(FileNotFoundError):
                if not path.exists():
                    directories.fetch(place, place.entries(), path, Progress(silence, "", ()))

    def _mirror(self, location: str, directory: Path) -> Mirror:
        place = Location(location, self._ledger.require_current)
        return Mirror(place, directory, self._who.task, for_all=self._for_all)

    def _discard(self, task: str, mirrors: dict[str, str]) -> None:
        for location in mirrors.values():
            Location(location, self._ledger.require_current).clear()
        for path in self._directories(task).values():
            shutil.rmtree(path, ignore_errors=True)


def _point(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))  # valid in a chroot


def _subject(copy: Copy) -> str:
    return f"output {copy.name}"


@contextmanager
def _errors(verb: str, copy: Copy) -> Iterator[None]:
    preposition = {"write": "to", "keep": "for"}.get(verb, "in")
    with storage_errors(f"{verb} output {copy.name} {preposition} {copy.location}"):
        yield
