"""Reads many jobs quickly, where most differ from an earlier one only in what they run."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from muster.model.job.placement import JobPlacement
from muster.model.job.recovery import JobRecovery
from muster.model.job.slim import slimmed
from muster.model.job.spec import JobSpec, Role

_PARTICULARS = frozenset({"name", "queue", "command", "env"})
# No rule relates any of these to a particular, as one relates `secrets` to `env`.
_INDEPENDENT = frozenset(
    {
        *("priority", "framework", "image", "pod", "retries", "timeout", "grace"),
        *("preemptible", "checkpoints", "roles", "replicas", "resources", "ports", "overhead"),
        *JobPlacement.model_fields,
        *JobRecovery.model_fields,
    }
)
_USUAL = _PARTICULARS | _INDEPENDENT
_MAX_KEPT = 4096
_MAX_KEPT = 4096

_earlier: dict[str, JobSpec] = {}


def parse(data: object) -> JobSpec:
    """What `JobSpec.parse` gives for data from JSON, in a fraction of the time and the memory."""
    if type(data) is not dict or (key := _shape(data)) is None:
        return JobSpec.parse(data)
    if (earlier := _earlier.get(key)) is not None:
        try:
            return _with_particulars(earlier, data)
        except ValidationError:
            return JobSpec.parse(data)  # which says what is wrong, and where
    if len(_earlier) >= _MAX_KEPT:
        _earlier.clear()
    spec = _earlier[key] = slimmed(JobSpec.parse(data))
    return spec


def _shape(data: dict[str, Any]) -> str | None:
    """All of a job but the values of its particulars, or None if it is not of the usual kind."""
    if (shape := _blanked(data)) is None:
        return None
    if "roles" in data:
        if type(roles := data["roles"]) is not dict or not roles:
            return None
        shape["roles"] = {name: _blanked(role) for name, role in roles.items()}
        if None in shape["roles"].values():
            return None
    key = repr(shape)
    return key if len(key) <= _MAX_KEPT else None


def _blanked(fields: object) -> dict[str, Any] | None:
    if type(fields) is not dict or not fields.keys() <= _USUAL or None in fields.values():
        return None
    return {name: None if name in _PARTICULARS else value for name, value in fields.items()}


def _with_particulars(earlier: JobSpec, data: dict[str, Any]) -> JobSpec:
    roles = {}
    for name, role in earlier.roles.items():
        if "roles" in data:
            changed = _differences(role, data["roles"][name], ("command", "env"))
        else:
            changed = _differences(role, data, ("command",))
        roles[name] = role.model_copy(update=changed) if changed else role
    changed = _differences(earlier, data, ("name", "queue", "env"))
    return earlier.model_copy(update=changed | {"roles": roles})


def _differences(
    earlier: JobSpec | Role, given: dict[str, Any], names: tuple[str, ...]
) -> dict[str, Any]:
    return {
        name: _validator(name)(given[name])
        for name in names
        if name in given and given[name] != getattr(earlier, name)
    }


@cache
def _validator(name: str) -> Any:
    field = (Role.model_fields | JobSpec.model_fields)[name]  # both have the same `env`
    kind: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(kind).validator.validate_python
