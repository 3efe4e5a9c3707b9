"""What the groups of calls that make up `Client` share."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from muster.client.connection import MAX_POLL, Connection
from muster.model.errors import NotFound, Unavailable, quoted
from muster.model.state.job import JobState
from muster.model.views.jobs import ClusterStatus, JobSummary, ServerInfo

T = TypeVar("T")
JobRef = str | JobSummary  # an id, a name, or what an earlier call returned

UNFINISHED = [state for state in JobState if not state.finished]


class Calls:
    _connection: Connection

    def server(self) -> ServerInfo:
        return self._call("GET", "/server", ServerInfo)

    def clusters(self) -> list[ClusterStatus]:
        return self._call("GET", "/clusters", list[ClusterStatus])

    def _call(self, method: str, path: str, kind: type[T], **request: Any) -> T:
        """Read the reply as `kind`."""
        reply = self._connection.request(method, path, **request)
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError as error:
            message = f"cannot read the reply ({error}); is this a Muster server?"
            raise Unavailable(message) from None

    def _about(self, job: JobRef, method: str, path: str, kind: type[T], **request: Any) -> T:
        """Call a route below the job's."""
        return self._call(method, job_path(job) + path, kind, **request)


def job_path(job: JobRef) -> str:
    name = job if isinstance(job, str) else job.id
    if not fits_in_path(name) or len(name) > 1000:
        raise NotFound(f"no job has the id or name {quoted(name)}; `muster ls` lists them")
    return f"/jobs/{quote(name)}"


def fits_in_path(name: str) -> bool:
    """Any other name, such as `..`, would lead to another route."""
    return name.isascii() and name[:1].isalnum() and "/" not in name


def long_polls(timeout: float | None) -> Iterator[dict[str, float]]:
    """The query of each request that waits, until the time is up. There is at least one."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        yield {"wait": round(min(max(deadline - time.monotonic(), 0), MAX_POLL), 3)}
        if time.monotonic() >= deadline:
            return
