"""Turns a job file into a resolved job, and a resolved job into the file that would give it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from muster.model import units
from muster.model.base import Spec
from muster.model.job import search
from muster.model.job.pod import JobPod, RolePod
from muster.model.job.resolved import (
    Bytes,
    Resolved,
    ResolvedJob,
    ResolvedJobPod,
    ResolvedReplicas,
    ResolvedRole,
    Seconds,
)
from muster.model.job.spec import JobSpec, Role, with_dependent_defaults
from muster.model.resources import Resources, decode_resources

R = TypeVar("R", bound=Resolved)

_SPELLINGS: dict[object, Callable[[Any], object]] = {
    Seconds: units.format_duration,
    Seconds | None: units.format_duration,
    Bytes: units.format_bytes,
    Bytes | None: units.format_bytes,
}


def resolve(spec: JobSpec) -> ResolvedJob:
    """The job with every default filled in. From here on, no rule of the job file applies."""
    fields = _given(spec)
    fields["roles"] = {name: _given(role) for name, role in spec.roles.items()}
    if spec.jobs:
        fields["jobs"] = tuple(map(resolve, spec.jobs))
    if (array := spec.array) and (array.random or array.stop_early):
        search.require_optuna("random" if array.random else "stop_early")
    if array and array.random:
        listed = {"list": search.drawn(array), "random": None, "count": None, "grid": None}
        fields["array"] = _given(array) | listed | {"seed": 0}
    return resolve_part(fields, ResolvedJob)


def resolve_role(role: Role) -> ResolvedRole:
    return resolve_part(_given(role), ResolvedRole)


def with_pod_defaults(job: ResolvedJob, defaults: RolePod) -> ResolvedJob:
    """What the job states wins: in `volumes` and `secrets` by name, and else as a whole."""
    stated = as_file(job).get("pod", {}) if job.pod else {}
    fields = defaults.dump()
    both = {k: fields[k] | stated[k] for k in ("volumes", "secrets") if k in fields and k in stated}
    return job.replace(pod=resolve_part(JobPod.parse(fields | stated | both), ResolvedJobPod))


def resolve_part(part: object, kind: type[R]) -> R:
    return msgspec.convert(part, kind, from_attributes=True, dec_hook=decode_resources)


def as_file(job: ResolvedJob) -> dict[str, Any]:
    """The shortest job file that says the same, as plain data."""
    return with_dependent_defaults(job, _written(job, JobSpec))


def _given(spec: Spec) -> dict[str, Any]:
    """Without the fields that were left empty, so that all jobs share one value for those."""
    values = spec.__dict__
    return {name: values[name] for name in spec.model_fields_set | _with_defaults(type(spec))}


@cache
def _with_defaults(model: type[Spec]) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if field.get_default(call_default_factory=True))


def _written(value: Any, model: Any) -> Any:
    if isinstance(value, ResolvedReplicas) and value.run_all:
        return {"min": value.min, "max": value.max, "run_all": True}
    if isinstance(value, ResolvedReplicas):
        return {"min": value.min, "max": value.max} if value.elastic else value.max
    if isinstance(value, Resolved):
        fields = {}
        for name, default, inner, spelling in _fields_of(type(value), model):
            if (given := getattr(value, name)) != default:
                fields[name] = spelling(given) if spelling else _written(given, inner)
        return fields
    if isinstance(value, tuple):
        return [as_file(v) if isinstance(v, ResolvedJob) else _written(v, model) for v in value]
    if isinstance(value, dict):
        return {key: _written(inner, model) for key, inner in value.items()}
    return value.dump() if isinstance(value, Resources) else value


@cache
def _fields_of(kind: type[Resolved], model: type[Spec]) -> list[tuple[str, object, Any, Any]]:
    """Each field's name, its default in the file, the model of its value, and how it is spelt."""
    model.model_rebuild()
    hints, fields = get_type_hints(kind, include_extras=True), []
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if isinstance(default, Spec):
            default = resolve_part(default, hints[name])
        fields.append((name, default, _model_in(field.annotation), _SPELLINGS.get(hints[name])))
    return fields


def _model_in(annotation: Any) -> type[Spec] | None:
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
