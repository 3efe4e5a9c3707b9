"""Fetches a job's code, outputs or checkpoints into a directory."""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from muster.client.calls import job_path
from muster.client.connection import Connection
from muster.client.holder import holding
from muster.client.jobs import JobCalls
from muster.local_code import archive
from muster.model.errors import Conflict, NotFound, Unavailable
from muster.model.state.job import JobState
from muster.model.views.exec import STDOUT
from muster.model.views.jobs import JobStatus
from muster.model.views.results import Provenance
from muster.staging.plan import is_url

_IN_POD = (
    'cd "$FETCHED" 2>/dev/null || exit 0; cd "./$0" 2>/dev/null; exec /muster/busybox tar -cf - .'
)


class Downloader:
    def __init__(
        self, client: JobCalls, connection: Connection, say: Callable[[str], None]
    ) -> None:
        self._client, self._connection, self._say = client, connection, say

    def get(self, job: JobStatus, what: str, target: Path) -> None:
        """The directory appears whole, or not at all."""
        fetch = {"code": self._code, "outputs": self._outputs, "checkpoints": self._checkpoints}[
            what
        ]
        try:
            with _draft_of(target) as draft:
                fetch(job, draft)
                if not any(path for path in draft.rglob("*") if not path.is_dir()):
                    raise NotFound(f"{job.name} ({job.id}) has no {what}")
        except (OSError, ValueError, tarfile.TarError) as error:
            raise Unavailable(f"cannot fetch its {what} to {target}: {error}") from None

    def _code(self, job: JobStatus, target: Path) -> None:
        snapshot = io.BytesIO(self._connection.request("GET", f"{job_path(job)}/code"))
        if archive.is_for_pods(snapshot):
            _extract(snapshot, target)
            return
        code = archive.unpack(snapshot, "")
        top = os.path.commonpath([code.directory, *code.files])
        for path, content in code.files.items():
            (copy := target / Path(path).relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            if content.startswith(b"#!"):
                copy.chmod(copy.stat().st_mode | 0o100)

    def _outputs(self, job: JobStatus, target: Path) -> None:
        made = self._client.provenance(job)
        if job.members and not made.outputs:  # they differ between its members
            for member in self._members(job):
                if member.state is JobState.SUCCEEDED or member.members:
                    self._outputs(member, target / member.name)
        elif made.outputs and job.state is not JobState.SUCCEEDED and not job.members:
            where = "its log says where its unfinished outputs are kept"
            raise Conflict(f"{job.name} ({job.id}) is {job.state}, and has not succeeded; {where}")
        for name, location in made.outputs.items():
            self._copy(job, made, location, made.own_directory or "", target / name)

    def _checkpoints(self, job: JobStatus, target: Path) -> None:
        made = self._client.provenance(job)
        if job.members:
            for member in self._members(job):
                if member.started_at:
                    self._checkpoints(member, target / member.name)
        elif made.checkpoint_store:
            self._copy(job, made, made.checkpoint_store, "", target)
        elif made.in_pods:
            self._through_pod(job, made, {"checkpoints_of": {"FETCHED": job.id}}, "", target)
        else:
            with _unpacked_to(target) as file:
                self._connection.download(f"{job_path(job)}/checkpoints", file)

    def _members(self, parent: JobStatus) -> Iterator[JobStatus]:
        return (self._client.status(each.id) for each in self._client.results(parent).members)

    def _copy(self, job: JobStatus, made: Provenance, location: str, own: str, to: Path) -> None:
        """Only the directory `own` within the location, if there is one."""
        if made.in_pods and not is_url(location):
            self._through_pod(job, made, {"env": {"FETCHED": location}}, own, to)
            return
        from muster.staging.directories import fetch, sizes
        from muster.staging.progress import Progress
        from muster.staging.storage import Location, StorageError, storage_errors

        try:
            with storage_errors(f"read {location} from here"):
                entries = (place := Location(location)).entries()
                if any(name.startswith(f"{own}/") for name in entries):
                    entries = (place := place.within(own)).entries()
                fetch(place, entries, to, Progress(self._say, to.name, sizes(entries)))
        except StorageError as error:
            raise Unavailable(str(error)) from None

    def _through_pod(
        self, job: JobStatus, made: Provenance, source: dict[str, object], own: str, target: Path
    ) -> None:
        """Only a pod can mount the cluster's storage."""
        pod = {k: v for k, v in job.spec.get("pod", {}).items() if k not in ("network", "secrets")}
        fields = {"name": "get", "queue": job.queue, "image": job.spec["image"], **source}
        fields |= {"pod": pod | {"ship_code": False}, "select": {"cluster": made.backend}}
        fields["resources"] = {"cpu": "0.1", "memory": "128Mi"}
        with holding(self._client, fields, self._say) as holder, _unpacked_to(target) as file:
            if holder.job.state.finished:
                raise Unavailable(f"the job that was to read them failed: {holder.job.reason}")
            command = holder.command(("sh", "-c", _IN_POD, own))
            if self._client.exec(
                holder.job, command, write=lambda n, b: n == STDOUT and file.write(b)
            ):
                raise Unavailable("a file could not be read, or changed meanwhile; try again")


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise Conflict(f"{target} exists; name a new directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    parent = tempfile.mkdtemp(prefix=".muster-get-", dir=target.parent)
    try:
        (draft := Path(parent, "draft")).mkdir()
        yield draft
        draft.replace(target)
    finally:
        shutil.rmtree(parent, ignore_errors=True)


@contextmanager
def _unpacked_to(target: Path) -> Iterator[IO[bytes]]:
    """Gives a file for a tar archive. It lies beside the target, since /tmp may be small."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=target) as file:
        yield file
        if file.tell():
            file.seek(0)
            _extract(file, target)
    with suppress(FileNotFoundError):
        (target / ".resumed").unlink()


def _extract(file: IO[bytes], target: Path) -> None:
    """A link may lead anywhere, but nothing is written through one."""
    with tarfile.open(fileobj=file) as tar:
        tar.extractall(target, filter=_safe)


def _safe(entry: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
    return (tarfile.tar_filter if entry.issym() else tarfile.data_filter)(entry, target)
