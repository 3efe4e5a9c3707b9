"""Works out the job that a rerun submits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from muster.frameworks import resolve_job
from muster.lifecycle import reruns
from muster.model.errors import Conflict, InvalidInput
from muster.model.job.links import EACH_MEMBER, RESUME_VARIABLE
from muster.model.job.resolve import as_file
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.job.workflow import MAX_JOBS
from muster.model.launch import Commit, Origin, SubmitContext
from muster.model.state.job import Job, JobState
from muster.model.state.parents import Dependency, Kind, member_id
from muster.store import JobFilter, Store

_OWN_ID = "${MUSTER_JOB}"


def remainder(store: Store, job: Job) -> ResolvedJob:
    """Of a job that has succeeded, all of it."""
    if job.state is JobState.SUCCEEDED:
        return job.spec
    if job.spec.kind is Kind.ARRAY:
        return reruns.rest_of_array(job, store.settled_members(job.id))
    if job.spec.kind is not Kind.WORKFLOW:
        return job.spec
    unfinished = dict(enumerate(job.spec.jobs))
    for member in store.page(JobFilter(member_of=job.id), None, MAX_JOBS)[0]:
        assert member.member_index is not None
        if member.state is JobState.SUCCEEDED or member.skipped:
            del unfinished[member.member_index]
        else:
            unfinished[member.member_index] = remainder(store, member)
    return reruns.rest_of_workflow(job, unfinished)


def standalone(store: Store, job: Job) -> Job:
    """A workflow's job names its siblings, and outside it a name means the newest job."""
    if not (job.member_of and any(job.spec.dependencies())):
        return job
    siblings = enumerate(store.find(job.member_of).spec.jobs)
    ids = {sibling.name: member_id(job.member_of, index) for index, sibling in siblings}
    named = {kind.value: getattr(job.spec, kind) for kind in Dependency}
    edges = {kind: tuple(ids.get(name, name) for name in names) for kind, names in named.items()}
    return replace(job, spec=job.spec.replace(**edges))


def overridden(spec: ResolvedJob, fields: Mapping[str, Any]) -> ResolvedJob:
    """A workflow's jobs each get them, but for its name."""
    swept = {*(spec.array.values(0) if spec.array else ())}
    for name in swept.intersection(fields["env"]) if isinstance(fields.get("env"), Mapping) else ():
        raise InvalidInput.at(("env", name), "is set by the sweep; rerun one of its members")
    for name in fields.keys() & {"array", "jobs", "schedule"}:
        raise InvalidInput.at((name,), "cannot change in a rerun; submit a new job")
    if spec.jobs:
        shared = {name: value for name, value in fields.items() if name != "name"}
        named = JobSpec.parse({"name": fields.get("name", spec.name), "command": "true"})
        return spec.replace(name=named.name, jobs=tuple(overridden(j, shared) for j in spec.jobs))
    own = {name: value for name, value in fields.items() if name in JobSpec.shorthands}
    if own and len(spec.roles) > 1:
        problem = f"the job has several roles ({', '.join(spec.roles)}); submit a new one"
        raise InvalidInput.at((next(iter(own)),), problem)
    changes = {name: value for name, value in fields.items() if name not in own}
    written = _merged(as_file(spec.replace(array=None)), {"roles": dict.fromkeys(spec.roles, own)})
    for role in written["roles"].values() if isinstance(changes.get("env"), Mapping) else ():
        role["env"] = {k: v for k, v in role.get("env", {}).items() if k not in changes["env"]}
    new = resolve_job(JobSpec.parse(_merged(written, changes)))
    hidden = tuple(dict.fromkeys((*spec.hidden_env, *new.hidden_env)))
    return new.replace(array=spec.array, output_sharing=spec.output_sharing, hidden_env=hidden)


def resuming(spec: ResolvedJob, old: Job) -> ResolvedJob:
    """Each job starts with what its counterpart saved."""
    if old.spec.jobs and old.spec.array:
        raise Conflict("an array of workflows cannot resume as a whole; rerun its members")
    if not spec.jobs:
        return _from(spec, old.id) if old.started_at else spec
    ids = {job.name: member_id(old.id, index) for index, job in enumerate(old.spec.jobs)}
    return spec.replace(jobs=tuple(_from(job, ids[job.name]) for job in spec.jobs))


def with_old_code(shell: SubmitContext | None, origin: Origin | None, old: Job) -> SubmitContext:
    if not (origin and origin.code and old.revision == 1):
        raise Conflict(f"no code was kept of {old.spec.name} ({old.id})")
    commit = Commit(id=origin.commit, dirty=origin.dirty) if origin.commit else None
    fields = {"directory": origin.directory, "code": origin.code, "commit": commit}
    return (shell or SubmitContext(directory=origin.directory)).model_copy(update=fields)


def _from(spec: ResolvedJob, old: str) -> ResolvedJob:
    if not (store := spec.checkpoint_store):
        if any(role.runs_entrypoint for role in spec.roles.values()):
            raise Conflict("an image's entry point cannot resume; give the job a command")
        source = old + EACH_MEMBER * bool(spec.array)
        return spec.replace(checkpoints_of=spec.checkpoints_of | {RESUME_VARIABLE: source})
    theirs = f"{old}-${{MUSTER_ARRAY_INDEX}}" if spec.array else old
    return spec.replace(checkpoint_store=store.replace(_OWN_ID, theirs))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, new in changes.items():
        is_nested = isinstance(new, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], new) if is_nested else new
    return merged
