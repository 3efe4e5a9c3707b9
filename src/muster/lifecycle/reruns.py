"""What is left to do of a job that did not succeed."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from muster.model.job.array import write_ranges
from muster.model.job.resolved import ResolvedJob
from muster.model.job.workflow import in_dependency_order
from muster.model.state.job import Job
from muster.model.state.members import with_sibling_ids
from muster.model.state.parents import NO_DEPENDENCIES, Dependency


def with_open_dependencies(spec: ResolvedJob, job: Job) -> ResolvedJob:
    """A job that started had what it waited for. One that did not must still wait for it."""
    return spec if job.started_at is None else spec.replace(**NO_DEPENDENCIES)


def rest_of_array(job: Job, succeeded: Collection[int]) -> ResolvedJob:
    """Members keep their indices and their values."""
    array = job.spec.array
    assert array is not None
    only = write_ranges(index for index in array.indices() if index not in succeeded)
    since = array.first_submitted_at or job.submitted_at
    return job.spec.replace(array=array.replace(only=only, first_submitted_at=since))


def rest_of_workflow(workflow: Job, unfinished: Mapping[int, ResolvedJob]) -> ResolvedJob:
    """`unfinished` has what is left of each job that did not succeed, by its position.

    A job that comes after one of those runs again in full, since its input may change.
    """
    spec = workflow.spec
    again: dict[str, ResolvedJob] = {}
    skipped: set[str] = set()
    for position in in_dependency_order(spec.jobs):
        job = spec.jobs[position]
        edges = {
            condition.value: tuple(name for name in getattr(job, condition) if name in again)
            for condition in Dependency
        }
        unneeded = job.after_failure and not edges[Dependency.FAILURE]
        if unneeded or skipped.intersection(job.after):
            skipped.add(job.name)
        elif any(edges.values()):
            again[job.name] = job.replace(**edges)
        elif position in unfinished:
            again[job.name] = job.replace(**edges, array=unfinished[position].array)
    kept = (again[job.name] for job in spec.jobs if job.name in again)
    jobs = tuple(with_sibling_ids(job, workflow, but=again) for job in kept)
    return spec.replace(jobs=jobs)
