"""The job file's fields that relate jobs to each other, and the rules for a file with `jobs`."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from muster.model.base import FieldError, Name, Spec, one_or_many
from muster.model.errors import FieldPath, InvalidInput, quoted, suggestion
from muster.model.job.array import Array, array_shorthand
from muster.model.job.data import within
from muster.model.job.schedule import Schedule, schedule_shorthand
from muster.model.state.parents import Dependency

if TYPE_CHECKING:
    from muster.model.job.resolved import ResolvedJob
    from muster.model.job.spec import JobSpec

T = TypeVar("T")
Job = TypeVar("Job", "JobSpec", "ResolvedJob")

MAX_JOBS = 1000
_OF_THE_WHOLE = ("name", "jobs", "array", "schedule", *Dependency)

_Names = Annotated[tuple[Name, ...], Field(max_length=MAX_JOBS), BeforeValidator(one_or_many)]


class JobRelations(Spec):
    name: Name = "job"
    """A label for people. Commands take it for the newest job that has it."""
    after: _Names = ()
    """Jobs, by name or id, that must succeed first."""
    after_end: _Names = ()
    """Jobs that must end first, in any way."""
    after_failure: _Names = ()
    """Jobs that must end first. Unless one of them fails, this job is skipped."""
    array: (
        Annotated[Array, BeforeValidator(array_shorthand, json_schema_input_type=int | Array)]
        | None
    ) = None
    """Runs many copies of the job."""
    schedule: (
        Annotated[
            Schedule, BeforeValidator(schedule_shorthand, json_schema_input_type=str | Schedule)
        ]
        | None
    ) = None
    """Runs the job at set times."""

    @model_validator(mode="after")
    def _check_relations(self) -> Self:
        seen: dict[str, Dependency] = {}
        for path, condition, name in self.dependencies():
            if self.schedule:
                message = "a schedule waits only for its times; chain its jobs under `jobs`"
                raise FieldError(path, message)
            if seen.setdefault(name, condition) is not condition:
                raise FieldError(path, f"{quoted(name)} is also in `{seen[name]}`; keep one")
        return self

    def dependencies(self) -> Iterator[tuple[FieldPath, Dependency, str]]:
        for condition in Dependency if self.after or self.after_end or self.after_failure else ():
            for position, name in enumerate(getattr(self, condition)):
                yield (condition.value, position), condition, name


def each_job(spec: Job, visit: Callable[[Job], T]) -> list[T]:
    """Visit the specs that have roles. A problem is blamed on its entry of `jobs`, if any."""
    results = []
    for position, part in enumerate(spec.parts):
        try:
            results.append(visit(part))
        except InvalidInput as error:
            place = ("jobs", position) if spec.jobs else ()
            problems = (replace(problem, path=place + problem.path) for problem in error.problems)
            raise type(error)(*problems) from None
    return results


def split_defaults(data: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A workflow's own fields, and the others, which are defaults for its jobs."""
    own = {key: value for key, value in data.items() if key in _OF_THE_WHOLE}
    return own, {key: value for key, value in data.items() if key not in own}


def with_defaults(job: object, defaults: Mapping[str, Any]) -> object:
    if not isinstance(job, Mapping):
        return job
    merged = {**defaults, **{key: value for key, value in job.items() if value is not None}}
    if isinstance(defaults.get("env"), Mapping) and isinstance(job.get("env"), Mapping):
        merged["env"] = {**defaults["env"], **job["env"]}
    if "checkpoint_store" in defaults and job.get("checkpoint_store") is None:
        merged["checkpoint_store"] = _inherited(defaults["checkpoint_store"], job)
    if isinstance(outputs := defaults.get("outputs"), Mapping) and job.get("outputs") is None:
        merged["outputs"] = {name: _inherited(location, job) for name, location in outputs.items()}
    hidden = defaults.get("hidden_env"), job.get("hidden_env")
    if isinstance(hidden[0], list | tuple) and isinstance(hidden[1], list | tuple):
        merged["hidden_env"] = [*hidden[0], *(name for name in hidden[1] if name not in hidden[0])]
    return merged


def _inherited(location: object, job: Mapping[str, Any]) -> object:
    """Each job gets a folder of its own, unless the location already depends on the job."""
    own = job["env"] if isinstance(job.get("env"), Mapping) else ()
    names = "MUSTER_JOB", "MUSTER_JOB_NAME", *own
    if not isinstance(location, str) or any(f"${{{name}}}" in location for name in names):
        return location
    return within(location.strip(), job["name"]) if "name" in job else location


def check_written(jobs: object) -> None:
    """What must hold before the entries of `jobs` are read as jobs."""
    if not isinstance(jobs, list | tuple) or not jobs:
        raise FieldError(("jobs",), "expected a list of jobs, each starting with `- name: ...`")
    for position, job in enumerate(jobs):
        for field in ("jobs", "schedule"):
            if isinstance(job, Mapping) and job.get(field) is not None:
                message = "belongs at the top of a file that has `jobs`, not in one of its jobs"
                raise FieldError(("jobs", position, field), message)


def in_dependency_order(jobs: Sequence[JobRelations | ResolvedJob]) -> list[int]:
    """The jobs' positions, each after those that it waits for. Raises FieldError if none exists."""
    positions: dict[str, int] = {}
    for position, job in enumerate(jobs):
        if positions.setdefault(job.name, position) != position:
            message = f"another job here is named {quoted(job.name)}; give each its own name"
            raise FieldError(("jobs", position, "name"), message)
    needs: dict[int, dict[int, FieldPath]] = {position: {} for position in positions.values()}
    for position, job in enumerate(jobs):
        for path, _, name in job.dependencies():
            if name not in positions:
                message = f"no job here is named {quoted(name)}; {suggestion(name, positions)}"
                raise FieldError(("jobs", position, *path), message)
            needs[position][positions[name]] = path
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(dict.fromkeys(needs, ()))
    for position, needed in needs.items():
        sorter.add(position, *needed)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        cycle: list[int] = error.args[1][::-1]
        names = " after ".join(jobs[position].name for position in cycle[:12])
        message = f"these jobs would wait for ever: {names}; remove one of those links"
        raise FieldError(("jobs", cycle[0], *needs[cycle[0]][cycle[1]]), message) from None
