"""Joins a file's fields with those that a call gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from muster.model.errors import InvalidInput, Problem, quoted

if TYPE_CHECKING:
    from muster.model.job.spec import JobSpec
    from muster.model.queue.spec import QueueConfig

# They go to a job's only role.
_ROLE_FIELDS = ("command", "replicas", "resources", "ports", "service")


def with_fields(
    base: JobSpec | QueueConfig | Mapping[str, Any] | None, fields: Mapping[str, Any]
) -> dict[str, Any]:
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
