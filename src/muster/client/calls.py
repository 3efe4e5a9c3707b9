"""What the groups of calls that make up `Client` share."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import msgspec

from muster.client.connection import MAX_POLL, Connection
from muster.model.errors import InvalidInput, NotFound, Problem, Unavailable, quoted
from muster.model.state.job import JobState
from muster.model.views.jobs import ClusterStatus, JobSummary, ServerInfo

if TYPE_CHECKING:
    from muster.model.job.spec import JobSpec
    from muster.model.queue.spec import QueueConfig

T = TypeVar("T")
JobRef = str | JobSummary  # an id, a name, or what an earlier call returned

UNFINISHED = [state for state in JobState if not state.finished]
# In a job that has one role, these apply to that role.
_ROLE_FIELDS = ("command", "replicas", "resources", "ports", "service")


class Calls:
    _connection: Connection

    def server(self) -> ServerInfo:
        return self._call("GET", "/server", ServerInfo)

    def clusters(self) -> list[ClusterStatus]:
        return self._call("GET", "/clusters", list[ClusterStatus])

    def _call(self, method: str, path: str, kind: type[T], **request: Any) -> T:
        """Send a request, and decode the reply as `kind`."""
        reply = self._connection.request(method, path, **request)
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError as error:
            message = f"cannot read the reply ({error}); is this a Muster server?"
            raise Unavailable(message) from None

    def _job_call(self, job: JobRef, method: str, path: str, kind: type[T], **request: Any) -> T:
        """Call a route below `/jobs/JOB`."""
        return self._call(method, job_path(job) + path, kind, **request)


def job_path(job: JobRef) -> str:
    name = job if isinstance(job, str) else job.id
    if not fits_in_path(name) or len(name) > 1000:
        raise NotFound(f"no job has the id or name {quoted(name)}; `muster ls` lists them")
    return f"/jobs/{quote(name)}"


def fits_in_path(name: str) -> bool:
    """False for a name such as `..`, which would lead to another route."""
    return name.isascii() and name[:1].isalnum() and "/" not in name


def long_polls(timeout: float | None) -> Iterator[dict[str, float]]:
    """Yield the query of each long poll until the timeout, and at least once."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        yield {"wait": round(min(max(deadline - time.monotonic(), 0), MAX_POLL), 3)}
        if time.monotonic() >= deadline:
            return


def with_fields(
    base: JobSpec | QueueConfig | Mapping[str, Any] | None, fields: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a file, overridden by those that a call gives."""
    if base is None or isinstance(base, Mapping):
        written = dict(base or {})
    elif hasattr(base, "dump"):
        written = base.dump()
    else:
        message = f"expected fields, not {quoted(base)}; read a job file with `muster.read_job`"
        raise InvalidInput(Problem(message))
    roles = written.get("roles")
    if isinstance(roles, Mapping) and len(roles) == 1:
        [(name, role)] = roles.items()
        if isinstance(role, Mapping):
            own = {key: value for key, value in fields.items() if key in _ROLE_FIELDS}
            written["roles"] = {name: {**role, **own}}
            fields = {key: value for key, value in fields.items() if key not in own}
    return {**written, **fields}
