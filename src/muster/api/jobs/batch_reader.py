"""Reads the jobs of one batch. Most repeat an earlier one but for what they run."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from muster.frameworks import resolve_job
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import DEFAULT_ROLE, JobSpec, Role

_KINDS: dict[str, Any] = {
    name: Annotated[field.annotation, None, *field.metadata]
    for name, field in (Role.model_fields | JobSpec.model_fields).items()
    if name in ("name", "queue", "command", "env")
}
_VALIDATORS = {name: TypeAdapter(kind).validator.validate_python for name, kind in _KINDS.items()}
# With one of these, a rule relates the fields above to the rest of the job.
_RELATING = frozenset({"roles", "jobs", "framework", "secrets", "array"})


class BatchReader:
    def __init__(self) -> None:
        self._earlier: dict[str, ResolvedJob] = {}

    def read(self, data: Any) -> ResolvedJob:
        """Validating a whole job would take a fifth of the time that its submission takes."""
        if type(data) is not dict or None in data.values() or _RELATING & data.keys():
            return resolve_job(JobSpec.parse(data))
        rest = repr([name if name in _VALIDATORS else (name, data[name]) for name in data])
        if earlier := self._earlier.get(rest):
            with suppress(ValidationError):  # validating all of it says what is wrong, and where
                own = {name: read(data[name]) for name, read in _VALIDATORS.items() if name in data}
                role = earlier.roles[DEFAULT_ROLE].replace(command=own.pop("command"))
                if not role.runs_entrypoint:
                    return earlier.replace(roles={DEFAULT_ROLE: role}, **own)
        job = self._earlier[rest] = resolve_job(JobSpec.parse(data))
        return job
