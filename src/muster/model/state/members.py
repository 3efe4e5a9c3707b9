"""What a parent's members are, worked out from the parent alone."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable, Mapping
from typing import Any

from muster.model.job.links import EACH_MEMBER, RESUME_VARIABLE
from muster.model.job.resolved import ResolvedJob
from muster.model.state import locations
from muster.model.state.job import CANCEL_EXIT_CODE, Job, JobState
from muster.model.state.parents import NO_DEPENDENCIES, Kind, Progress, member_id, split_member

_MAX_NAME_LENGTH = 63


def begin(job: Job, queues: list[str]) -> Job:
    """Make a new job a parent, if its spec calls for one."""
    spec = job.spec
    if spec.kind is not Kind.JOB:
        job.progress = Progress(queues)
    if spec.schedule:
        job.progress = Progress(queues, next_at=next(spec.schedule.times_after(job.submitted_at)))
    else:
        job.members = len(spec.array.indices()) if spec.array else len(spec.jobs) or None
    return job


def scheduled_run(parent: Job, number: int, due: float, now: float) -> Job:
    assert parent.spec.schedule is not None
    env = {"MUSTER_SCHEDULED_AT": parent.spec.schedule.spell(due)}
    return _member(parent, number, _copy(parent.spec, number, env, schedule=None), now)


def array_member(parent: Job, index: int) -> Job:
    """It counts as submitted with its array, and so keeps the array's place in the queue."""
    array = parent.spec.array
    assert array is not None
    values = array.values(index)
    env = values | {"MUSTER_ARRAY_INDEX": str(index), "MUSTER_ARRAY_SIZE": str(array.size)}
    since = array.first_submitted_at or parent.submitted_at
    spec = locations.for_array_member(
        _copy(parent.spec, index, env, array=None), array, index, since
    )
    if earlier := spec.checkpoints_of.get(RESUME_VARIABLE):
        is_sweep = earlier.endswith(EACH_MEMBER)
        source = member_id(earlier.removesuffix(EACH_MEMBER), index) if is_sweep else earlier
        spec = spec.replace(checkpoints_of=spec.checkpoints_of | {RESUME_VARIABLE: source})
    member = _member(parent, index, spec, parent.submitted_at)
    member.values = values
    return member


def workflow_job(parent: Job, position: int) -> Job:
    spec = with_sibling_ids(parent.spec.jobs[position], parent)
    spec = locations.for_workflow_job(spec, parent.spec.jobs, parent.submitted_at)
    return _member(parent, position, spec, parent.submitted_at)


def with_sibling_ids(spec: ResolvedJob, workflow: Job, but: Container[str] = ()) -> ResolvedJob:
    """Turn the names in `checkpoints_of` that mean jobs of this workflow into their ids."""
    if not spec.checkpoints_of:
        return spec
    jobs = enumerate(workflow.spec.jobs)
    ids = {job.name: member_id(workflow.id, index) for index, job in jobs if job.name not in but}
    parts = {variable: name.partition(":") for variable, name in spec.checkpoints_of.items()}
    sources = {
        key: ids.get(name, name) + colon + rest for key, (name, colon, rest) in parts.items()
    }
    return spec.replace(checkpoints_of=sources)


def unmade_member(parent: Job, index: int) -> Job | None:
    """A stand-in for an array's member that has not been made, and so has no row yet."""
    if parent.spec.kind is not Kind.ARRAY or not parent.spec.array or not parent.progress:
        return None
    indices = parent.spec.array.indices()
    position = bisect_left(indices, index)
    not_pending = not parent.progress.made <= position < len(indices) or indices[position] != index
    if not_pending or index in parent.progress.withdrawn:
        return None
    member = array_member(parent, index)
    member.reason = f"waits for its turn in {parent.spec.name} ({parent.id})"
    if parent.state.finished:
        member.state, member.exit_code = JobState.CANCELLED, CANCEL_EXIT_CODE
        member.reason, member.finished_at = parent.reason, parent.finished_at
    return member


def never_made(parent: Job, ids: Iterable[str]) -> list[Job]:
    """Stand-ins for those of `ids` that a finished array never made."""
    if parent.spec.array is None:
        return []
    indices = (split[1] for split in map(split_member, ids) if split and split[0] == parent.id)
    return [member for index in indices if (member := unmade_member(parent, index))]


def _member(parent: Job, index: int, spec: ResolvedJob, at: float) -> Job:
    assert parent.progress is not None
    queues = parent.progress.queues
    if parent.spec.kind is Kind.WORKFLOW:
        queues = [queues[index]]
    job = Job(member_id(parent.id, index), spec, parent.submitter, queues[0], at)
    job.member_of, job.member_index = parent.id, index
    return begin(job, queues)


def _copy(spec: ResolvedJob, index: int, env: Mapping[str, str], **fields: Any) -> ResolvedJob:
    suffix = f"-{index}"
    fields["name"] = spec.name[: _MAX_NAME_LENGTH - len(suffix)] + suffix
    fields |= NO_DEPENDENCIES  # the parent has waited for them
    return _with_env(spec, env).replace(**fields)


def _with_env(spec: ResolvedJob, env: Mapping[str, str]) -> ResolvedJob:
    """They take the place of any that the file sets."""
    if spec.jobs:
        return spec.replace(jobs=tuple(_with_env(job, env) for job in spec.jobs))
    roles = dict(spec.roles)
    for name, role in spec.roles.items():
        if shadowed := {key: env[key] for key in role.env if key in env}:
            roles[name] = role.replace(env=role.env | shadowed)
    return spec.replace(env={**spec.env, **env}, roles=roles)
