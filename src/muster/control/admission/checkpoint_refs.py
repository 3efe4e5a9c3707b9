"""Settles which jobs a new job's `checkpoints_of` names, and that it can read their directories."""

from __future__ import annotations

import re
from collections.abc import Sequence

from muster.backends.router import BackendRouter
from muster.model.auth.visibility import Visibility
from muster.model.backend import LOCAL_BACKEND
from muster.model.errors import FieldPath, InvalidInput, NotFound, Refused
from muster.model.job.links import EACH_MEMBER, EVERY_JOB, RESUME_VARIABLE
from muster.model.job.resolved import ResolvedJob
from muster.model.metrics import Objective, split_best
from muster.model.node import CLUSTER_LABEL
from muster.model.state.job import Job, JobState
from muster.model.state.parents import Kind, member_id
from muster.store import JobFilter, Store

_MAX_JOBS, _MAX_MEMBERS = 200, 500


def resolve(
    spec: ResolvedJob,
    user: str,
    store: Store,
    backends: BackendRouter,
    siblings: Sequence[ResolvedJob],
) -> ResolvedJob:
    """The job with ids for names, and tied to the cluster that has the directories.

    The names of `siblings`, the jobs of its own workflow, stay until those jobs are made.
    """
    if not spec.checkpoints_of:
        return spec
    spec = _beside_its_source(spec, user, store, backends, siblings)
    on_clusters = bool(backends.clusters_for(spec))
    cluster: str | None = None
    sources: dict[str, str] = {}
    for variable, name in spec.checkpoints_of.items():
        at = ("checkpoints_of", variable)
        sweep, by = split_best(name) or (name, None)
        if sibling := next((other for other in siblings if other.name == sweep), None):
            _check_sibling(spec, sibling, by, at)
            if problem := _why_unreadable(sibling, None, spec, cluster, backends):
                raise Refused.at(at, f"{name} {problem}")
            sources[variable] = name
            continue
        for own, job in _sources(spec, variable, user, store).items():
            theirs = _cluster_of(job, store) if on_clusters else None
            if problem := _why_unreadable(job.spec, theirs, spec, cluster, backends):
                if name == EVERY_JOB:
                    continue
                raise Refused.at(at, f"{job.spec.name} ({job.id}) {problem}")
            cluster = cluster or theirs
            sources[own] = job.id + EACH_MEMBER * name.endswith(EACH_MEMBER)
    select = spec.select | ({CLUSTER_LABEL: cluster} if cluster else {})
    return spec.replace(checkpoints_of=sources, select=select)


def _check_sibling(spec: ResolvedJob, sibling: ResolvedJob, by: str | None, at: FieldPath) -> None:
    """`by` is the metric, if the job names the sibling's best member."""
    name, array = sibling.name, sibling.array
    if by is None and array:
        raise Refused.at(at, f"{name} is an array; name its best member, as in {name}:best:loss")
    if by is None:
        return
    if array is None or name not in (*spec.after, *spec.after_end):
        raise Refused.at(at, f"{name} must be a sweep, and in this job's `after` or `after_end`")
    try:
        Objective.parse(by or (array.stop_early.by if array.stop_early else ""))
    except ValueError as error:
        raise Refused.at(at, str(error)) from None


def _beside_its_source(
    spec: ResolvedJob,
    user: str,
    store: Store,
    backends: BackendRouter,
    siblings: Sequence[ResolvedJob],
) -> ResolvedJob:
    """A cluster that places tasks itself gets only the jobs that name it."""
    if CLUSTER_LABEL in spec.select:
        return spec
    name = next(iter(spec.checkpoints_of.values())).removesuffix(EACH_MEMBER)
    step, _ = split_best(name) or (name, None)
    source, theirs = next((each for each in siblings if each.name == step), None), None
    if source is None:
        try:
            job = store.find(name, Visibility(user))
        except NotFound:
            return spec
        source, theirs = job.spec, _cluster_of(job, store)
    if not any(each.capabilities.places_tasks for each in backends.candidates(source)):
        return spec
    where = theirs or source.select[CLUSTER_LABEL]
    return spec.replace(select=spec.select | {CLUSTER_LABEL: where})


def _sources(spec: ResolvedJob, variable: str, user: str, store: Store) -> dict[str, Job]:
    """By the variable that each gets. An array has no directory: each of its members has one."""
    at, name = ("checkpoints_of", variable), spec.checkpoints_of[variable]
    if name.endswith(EACH_MEMBER):
        job = _named(name.removesuffix(EACH_MEMBER), user, store, at)
        if not (variable == RESUME_VARIABLE and spec.array and job.spec.array):
            raise Refused.at(at, f"is for an array that resumes from another, by {RESUME_VARIABLE}")
        return {variable: job}
    if name == EVERY_JOB:
        jobs = _jobs_of(user, store)
        return {re.sub(r"\W", "_", f"{variable}_{job.spec.name}_{job.id}"): job for job in jobs}
    if (job := _named(name, user, store, at)).spec.kind is not Kind.ARRAY:
        return {variable: job}
    assert job.spec.array is not None
    if variable == RESUME_VARIABLE:
        raise Refused.at(at, f"{name} is an array; name one of its members, or write {name}:each")
    if len(indices := job.spec.array.indices()) > _MAX_MEMBERS:
        raise Refused.at(at, f"{name} has over {_MAX_MEMBERS} members; name those that you want")
    return {f"{variable}_{i}": _named(member_id(job.id, i), user, store, at) for i in indices}


def _named(name: str, user: str, store: Store, at: tuple[str, str]) -> Job:
    try:  # only the user's own: checkpoints are private
        return store.find(name, Visibility(user))
    except NotFound as error:
        raise InvalidInput.at(at, str(error)) from None


def _jobs_of(user: str, store: Store) -> list[Job]:
    jobs, _ = store.page(JobFilter(user=user), None, _MAX_JOBS)
    viewers = {job for job in jobs if job.spec.checkpoints_of and job.spec.idle}
    return [job for job in jobs if job not in viewers]


def _cluster_of(job: Job, store: Store) -> str | None:
    if job.progress:
        begun = JobFilter(member_of=job.id, states=(JobState.SUCCEEDED, JobState.FAILED))
        job = next(iter(store.page(begun, None, 1)[0]), job)
    attempts = store.detail(job.id).attempts if job.last_attempt else []
    return attempts[-1].backend if attempts and attempts[-1].backend != LOCAL_BACKEND else None


def _why_unreadable(
    source: ResolvedJob,
    theirs: str | None,
    reader: ResolvedJob,
    ours: str | None,
    backends: BackendRouter,
) -> str | None:
    if source.checkpoint_store:
        return f"keeps its checkpoints in {source.checkpoint_store}; read them as an input"
    clusters = backends.clusters_for(reader)
    is_beside = any(c.name == theirs and c.capabilities.places_tasks for c in clusters)
    if not is_beside and backends.candidates(source) != backends.candidates(reader):
        if clusters:
            return "has its checkpoints on the server's machine; leave `image` out to run there"
        return "has its checkpoints in a cluster; give an `image` to run there"
    if not clusters:
        return None
    if theirs is None and len(clusters) > 1:
        return "has not started, so its cluster is not known; submit this once it has"
    if ours and theirs and ours != theirs:
        return f"ran in {theirs}, and another of these jobs in {ours}; name those of one cluster"
    cluster = backends.clusters.get(theirs) if theirs else clusters[0]
    if cluster is None or cluster.spec.storage is None:
        return "has no checkpoints: its cluster names no `checkpoints` storage"
    return None
