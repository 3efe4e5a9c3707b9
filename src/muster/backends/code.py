"""Snapshots of the directories that jobs were submitted from, kept by their SHA-256."""

from __future__ import annotations

import hashlib
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from muster.home import Home, open_private, write_private
from muster.local_code import archive
from muster.model.errors import InvalidInput
from muster.model.ha import Fence
from muster.model.state.job import Job

_KEEP_UNUSED = 3600.0  # so that a series of jobs from one directory uploads it once
_TAKEN = "@taken"  # ends the name of code that a local task took, and of a schedule's mark


class CodeSnapshotStore(Protocol):
    """Keeps snapshots, and who holds them, for every replica."""

    def touch(self, digest: str) -> bool: ...
    def put(self, digest: str, file: BinaryIO) -> None: ...
    def get(self, digest: str, file: BinaryIO) -> None: ...
    def hold(self, holder: str, digest: str | None) -> bool: ...
    def holds(self) -> dict[str, str]: ...
    def drop_unused(self, before: float) -> None: ...


class CodeStore:
    """An unfinished job holds its snapshot by a hard link. `is_named` tells of finished ones.

    With a shared store, the files are only a cache of it.
    """

    def __init__(
        self,
        home: Home,
        snapshot_store: CodeSnapshotStore | None = None,
        is_named: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._is_named = is_named
        self._snapshots = home.path / "code" / "snapshots"
        self._jobs = home.path / "code" / "jobs"
        self._shared = snapshot_store
        self._shared_holds: dict[str, dict[str, str]] = {}  # digests, by job and holder
        self._linked: dict[str, set[str]] = {}  # holders that may have a file, by job

    def has(self, digest: str) -> bool:
        """If so, it is now kept for a while longer."""
        return self._shared.touch(digest) if self._shared else self._touch(digest)

    @contextmanager
    def receiving(self, digest: str) -> Iterator[BinaryIO]:
        """Keep what is written to the file, if it has this digest."""
        self._snapshots.parent.mkdir(mode=0o700, exist_ok=True)
        self._snapshots.mkdir(exist_ok=True)
        self._drop_unused()
        draft = self._snapshots / f"draft-{secrets.token_hex(8)}"
        try:
            with open(draft, "w+b", opener=open_private) as file:
                yield file
                file.seek(0)
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise InvalidInput.at(("digest",), "is not the SHA-256 of what was sent")
                os.fsync(file.fileno())
            draft.replace(self._snapshots / digest)
        finally:
            draft.unlink(missing_ok=True)

    def put(self, snapshot: bytes) -> str:
        """Returns its digest."""
        digest = hashlib.sha256(snapshot).hexdigest()
        with self.receiving(digest) as file:
            file.write(snapshot)
        self.share(digest)
        return digest

    def share(self, digest: str) -> None:
        """Put a snapshot that has been received in the shared store. This may take seconds."""
        if self._shared:
            self._shared.drop_unused(time.time() - _KEEP_UNUSED)
            with (self._snapshots / digest).open("rb") as file:
                self._shared.put(digest, file)

    def hold(self, holder: str, digest: str) -> None:
        if not (self._shared.hold(holder, digest) if self._shared else self._touch(digest)):
            raise InvalidInput.at(("shell", "code"), "no such snapshot is here; upload it first")
        if self._shared:
            self._shared_holds.setdefault(_job_of(holder), {})[holder] = digest
        self._link(holder, digest)

    def of(self, job: Job) -> Path | None:
        holder = _holder(job)
        if (digest := self._digest(holder)) and not (self._jobs / holder).exists():
            self._link(holder, digest)
        return path if (path := self._jobs / holder).exists() else None

    def read(self, digest: str) -> bytes:
        """Raises FileNotFoundError."""
        self._fetch(digest)
        return (self._snapshots / digest).read_bytes()

    def is_only_for_local_tasks(self, digest: str) -> bool:
        with suppress(FileNotFoundError):  # which `hold` reports
            self._fetch(digest)
            with (self._snapshots / digest).open("rb") as file:
                return not archive.is_for_pods(file)
        return False

    def for_local_tasks(self, job: Job) -> tuple[Path | None, Path | None]:
        """Its snapshot, and where its first task is to keep the code if it has no use for that.

        No client is there when a schedule's run is due, and one that updates a service may be
        anywhere. Only a task can then read the directory, with its owner's rights.
        """
        if job.member_of and (self._jobs / (job.root + _TAKEN)).exists():
            snapshot, holder = None, "-".join(job.id.split("-")[:2])  # the run, which all share
        elif job.service_state:
            snapshot, holder = self.of(job), f"{job.id}@{job.revision}"
        else:
            return self.of(job), None
        return snapshot, self._taken(holder)

    def take_at_each_run(self, schedule: str) -> None:
        write_private(self._taken(schedule), b"")

    def revise(self, job: Job, revision: int, digest: str | None, inherit: bool = True) -> bool:
        """Give a service's next revision this snapshot, or the current one. True if it is new."""
        current, holder = self.of(job), f"{job.id}@{revision}"
        (self._jobs / holder).unlink(missing_ok=True)  # from an update that failed
        if self._shared and self._shared_holds.get(job.id, {}).pop(holder, None):
            self._shared.hold(holder, None)
        if digest is not None:
            self.hold(holder, digest)
            return current is None or not current.samefile(self._jobs / holder)
        if not inherit:
            return False
        if same := self._digest(_holder(job)):
            self.hold(holder, same)
        elif current is not None:
            os.link(current, self._file_for(holder))
        return False

    def release(self, job: str) -> None:
        self._shared_holds.pop(job, None)
        for holder in self._linked.pop(job, ()):
            (self._jobs / holder).unlink(missing_ok=True)

    def keep_only(self, jobs: Collection[str], fence: Fence) -> None:
        links = [*self._jobs.glob("*")]
        fence.check()  # or some may be of a later leader's jobs
        self._shared_holds, self._linked = {}, {}
        for holder, digest in self._shared.holds().items() if self._shared else ():
            if _job_of(holder) in jobs:
                self._shared_holds.setdefault(_job_of(holder), {})[holder] = digest
        for path in links:
            if _job_of(path.name) not in jobs:
                path.unlink(missing_ok=True)
                continue
            held = self._file_for(path.name)
            if self._shared and _TAKEN not in path.name:
                with suppress(FileNotFoundError):  # a later leader has released it meanwhile
                    self._reconcile(held)
        self._drop_unused()

    def _taken(self, holder: str) -> Path:
        self._jobs.parent.mkdir(mode=0o700, exist_ok=True)
        self._jobs.mkdir(exist_ok=True)
        return self._file_for(holder + _TAKEN)

    def _file_for(self, holder: str) -> Path:
        """Indexes the holder, so that releasing a job does not scan every job's files."""
        self._linked.setdefault(_job_of(holder), set()).add(holder)
        return self._jobs / holder

    def _reconcile(self, held: Path) -> None:
        if digest := self._digest(held.name):
            snapshot = self._snapshots / digest
            if not (snapshot.exists() and held.samefile(snapshot)):
                held.unlink()  # of an update that failed here, and that another leader made anew
            return
        with held.open("rb") as file:  # from before this installation moved to PostgreSQL
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.share(digest)
        self.hold(held.name, digest)

    def _digest(self, holder: str) -> str | None:
        return self._shared_holds.get(_job_of(holder), {}).get(holder)

    def _touch(self, digest: str) -> bool:
        try:
            os.utime(self._snapshots / digest)
        except FileNotFoundError:
            return False
        return True

    def _fetch(self, digest: str) -> None:
        if self._shared and not self._touch(digest):
            with self.receiving(digest) as file:
                self._shared.get(digest, file)

    def _link(self, holder: str, digest: str) -> None:
        self._fetch(digest)
        self._jobs.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(self._snapshots / digest, self._file_for(holder))

    def _drop_unused(self) -> None:
        for path in self._snapshots.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if status.st_nlink == 1 and time.time() - status.st_mtime > _KEEP_UNUSED:
                    is_kept = not self._shared and self._is_named(path.name)
                    (os.utime if is_kept else os.unlink)(path)


def _holder(job: Job) -> str:
    return job.root if job.revision == 1 else f"{job.id}@{job.revision}"


def _job_of(holder: str) -> str:
    return holder.partition("@")[0]
