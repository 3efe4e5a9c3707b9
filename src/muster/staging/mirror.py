"""Keeps a copy of a directory in storage, from which it is restored as it was."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from muster.staging import directories
from muster.staging.entries import BOOKKEEPING, Entries, Entry, scan
from muster.staging.progress import Progress, Say, silence
from muster.staging.protocol import Fault
from muster.staging.storage import Location, SourceChanged, StorageError

_QUIET_PERIOD = 0.5
_MANIFESTS = f"{BOOKKEEPING}/manifests"  # each writer's has the modes and times that URLs lose


class Mirror:
    """It touches only what was written or deleted in its directory, so tasks can share a place."""

    def __init__(
        self, place: Location, directory: Path, writer: str, *, for_all: bool = False
    ) -> None:
        self.place, self.directory = place, directory
        self.stored: Entries = {}  # as each was in the directory when it was last copied
        self.lists_always = False  # set if other tasks `pull` from this one
        self._writer = writer
        self._for_all = for_all
        self._restored: Entries = {}
        self._pulled: dict[str, Entries] = {}  # by writer

    def restore(self, say: Say, subject: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        if entries := self._in_storage():
            progress = Progress(say, subject, directories.sizes(entries))
            progress.begin(f"restoring from {self.place}")
            directories.fetch(self.place, entries, self.directory, progress, for_all=self._for_all)
            progress.end("restored")
        self.stored, self._restored, self._pulled = scan(self.directory), entries, {}

    def resume(self) -> None:
        """For a directory that has outlived its task, and so is at least as new as its copy."""
        here = scan(self.directory)
        self.stored = {
            name: here[name] if name in here and _alike(here[name], entry) else entry
            for name, entry in self._in_storage().items()
        }

    def unsaved(self, *, running: bool) -> Entries | None:
        """All that the directory holds, if that differs from its copy."""
        if (entries := scan(self.directory)) == self.stored:
            return None
        if running:  # `save` then finds which files are still being written
            time.sleep(_QUIET_PERIOD)
        return entries

    def save(self, entries: Entries, say: Say, subject: str) -> None:
        """Oldest first, so that a file such as `latest` is stored after the file that it names."""
        new = {name: entry for name, entry in entries.items() if entry != self.stored.get(name)}
        progress = Progress(say, subject, directories.sizes(new))
        progress.begin(f"saving to {self.place}")
        complete = True
        for name in sorted(new, key=lambda name: (new[name].mtime_ns, new[name].kind, name)):
            if name in self.stored and self.stored[name].kind != new[name].kind:
                self._remove([n for n in self.stored if n == name or n.startswith(f"{name}/")])
            if new[name].kind == "file":
                complete &= self._store(name, new[name], progress)
            elif complete:  # a link must not lead to what is still being written
                self.place.store_other(name, new[name])
                self.stored[name] = new[name]
        if complete:  # an old checkpoint goes only once the one that replaces it is safe
            self._remove([*self.stored.keys() - entries.keys()])
        if self.lists_always or not self.place.is_path:
            manifest = json.dumps({"at": time.time(), "entries": self.stored})
            self.place.write(f"{_MANIFESTS}/{self._writer}", manifest.encode())
        progress.end("saved")

    def pull(self, writer: str) -> None:
        """Take over what another task has saved or deleted since the last time."""
        _, theirs = self._manifest(writer)
        before = self._pulled.get(writer, self._restored)
        new = {n: e for n, e in theirs.items() if not (n in before and _alike(before[n], e))}
        progress = Progress(silence, "", ())
        for name in sorted(new, key=lambda name: (new[name].mtime_ns, name)):
            if name not in self.stored or self.stored[name].mtime_ns <= new[name].mtime_ns:
                one = {name: new[name]}
                directories.fetch(self.place, one, self.directory, progress, for_all=self._for_all)
        here = scan(self.directory)
        self.stored |= {name: here[name] for name in new.keys() & here if name not in self.stored}
        self.stored |= {
            n: here[n] for n in new.keys() & here if _alike(here[n], new[n], mode=False)
        }
        for name in sorted(before.keys() - theirs.keys() if theirs else (), reverse=True):
            if name in here and here[name] == self.stored.get(name) and self._is_gone(name):
                path = self.directory / name
                with suppress(OSError):
                    (path.rmdir if here[name].kind == "directory" else path.unlink)()
                    del self.stored[name]
        self._pulled[writer] = theirs or before

    def writers(self) -> list[str]:
        return self.place.within(_MANIFESTS).names()

    def _is_gone(self, name: str) -> bool:
        return self.stored[name].kind != "file" or self.place.modified(name) is None

    def _in_storage(self) -> Entries:
        try:
            entries = self.place.entries()
        except FileNotFoundError:
            return {}
        if "" in entries:
            raise StorageError(Fault.UNUSABLE, "it is a file, and must be a directory")
        if self.place.is_path:
            return entries
        noted: Entries = {}
        newest: Entries = {}
        manifests = map(self._manifest, self.writers())
        for _, newest in sorted(manifests, key=lambda manifest: manifest[0]):
            noted |= {n: e for n, e in newest.items() if e.mtime_ns >= noted.get(n, e).mtime_ns}
        parents = {str(parent) for name in entries for parent in Path(name).parents}
        for name, entry in noted.items():
            if listed := entries.get(name):
                if (listed.kind, listed.size) == (entry.kind, entry.size):
                    entries[name] = entry._replace(target=listed.target)
            elif entry.kind == "directory" and (name in newest or name in parents):
                entries[name] = entry
        return entries

    def _manifest(self, writer: str) -> tuple[float, Entries]:
        try:
            manifest = json.loads(self.place.read(f"{_MANIFESTS}/{writer}"))
        except FileNotFoundError:
            return 0.0, {}
        named = manifest["entries"].items()
        safe = (each for each in named if not {"", ".."}.intersection(each[0].split("/")))
        return manifest["at"], {name: Entry(*fields) for name, fields in safe}

    def _remove(self, names: list[str]) -> None:
        for name in sorted(names, reverse=True):
            self.place.remove(name, self.stored[name].kind)
            del self.stored[name]

    def _store(self, name: str, seen: Entry, progress: Progress) -> bool:
        """False for a file that is being written. One that was replaced by renaming is whole."""
        try:
            source = (self.directory / name).open("rb")
        except FileNotFoundError:
            return False
        with source:
            now = Entry.of_file(os.fstat(source.fileno()))
            if now.inode == seen.inode and now != seen:
                return False
            try:
                self.place.store(name, source, progress.advance, dated=True)
            except SourceChanged:
                return False
        self.stored[name] = now
        return True


def _alike(one: Entry, other: Entry, *, mode: bool = True) -> bool:
    return one._replace(inode=other.inode, mode=one.mode if mode else other.mode) == other
