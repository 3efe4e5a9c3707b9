"""Checks a change to an unfinished job as its submission was checked, then makes it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from muster import frameworks
from muster.backends.router import BackendRouter
from muster.engine import Engine
from muster.model.errors import Conflict, InvalidInput, quoted, suggestion
from muster.model.job.resolve import as_file
from muster.model.job.resolved import ResolvedJob, ResolvedReplicas
from muster.model.job.spec import JobSpec
from muster.model.state.job import Job

_JOB_FIELDS = ("framework", "dialect", "image", "completion", "links", "on", "env")
_ROLE_FIELDS = ("command", "replicas", "resources", "ports", "service", "completion", "on", "env")


def changeable_job(engine: Engine, job_id: str, *, parents_too: bool = False) -> Job:
    if (job := engine.find(job_id)) is None:
        unmade = engine.parents.unmade(job_id)
        raise Conflict(f"job {job_id} {unmade.reason if unmade else 'has finished'}")
    if job.progress and not parents_too:
        raise Conflict(f"{job.spec.name} ({job_id}) has no tasks of its own; name a member of it")
    if job.fault:
        raise Conflict(f"{job.spec.name} ({job_id}) is stopping: {job.fault}")
    if job.external:
        raise Conflict(f"the pods of {job.spec.name} ({job_id}) are their owner's to change")
    return job


def scale(
    engine: Engine,
    backends: BackendRouter,
    job: Job,
    sizes: Mapping[str | None, ResolvedReplicas],
    now: float,
) -> None:
    """All roles change, or none."""
    spec, steps, grows = job.spec, [], False
    for named, replicas in sizes.items():
        before = spec.roles[role := _chosen(spec, named)].replicas
        if before.run_all:
            replicas = before.replace(min=min(before.min, replicas.max), max=replicas.max)
        if replicas != before:
            resized = spec.with_role(role, replicas=replicas)
            in_place = frameworks.framework_of(spec).scales_in_place(spec, resized, role)
            steps.append((spec := resized, role, in_place))
            grows |= replicas.min > before.min
    if steps:
        _check_sizes(spec)
        backends.admit(spec, job.queue)
    if grows:
        engine.scheduler.admit(spec, job.submitter, now)
    for resized, role, in_place in steps:
        engine.scale(job, resized, role, in_place=in_place, now=now)


def _check_sizes(spec: ResolvedJob) -> None:
    """By the job file's rules and the framework's, for the fields that bear on a role's size."""
    written = as_file(spec)
    roles = {name: _only(role, _ROLE_FIELDS) for name, role in written["roles"].items()}
    frameworks.prepare(JobSpec.parse(_only(written, _JOB_FIELDS) | {"roles": roles}))


def _only(fields: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}


def _chosen(spec: ResolvedJob, role: str | None) -> str:
    if role is None and len(spec.roles) == 1:
        return next(iter(spec.roles))
    if role is None and "worker" in spec.roles:
        return "worker"
    if role is None:
        problem = f"the job has several; choose from {', '.join(spec.roles)}"
    elif role not in spec.roles:
        problem = f"the job has no {quoted(role)}; {suggestion(role, spec.roles)}"
    else:
        return role
    raise InvalidInput.at(("role",), problem)
