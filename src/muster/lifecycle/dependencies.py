"""What the end of one job means for a job that runs after it."""

from __future__ import annotations

from collections.abc import Callable

from muster.lifecycle.verdict import Verdict, cancelled
from muster.model.metrics import split_best
from muster.model.state.job import Job, JobState
from muster.model.state.parents import Dependency

_NAMES_SHOWN = 5
_BLOCKED = "it runs after"
_AWAITED = {Dependency.SUCCESS: "succeed", Dependency.END: "end", Dependency.FAILURE: "fail"}


def wait_for(job: Job, ids: list[str]) -> None:
    """`ids` has one for each of the spec's dependencies, in their order."""
    job.waits_for = tuple(dict.fromkeys(ids))
    for other, (_, condition, _) in zip(ids, job.spec.dependencies(), strict=False):
        if condition is not Dependency.SUCCESS:
            job.conditions[other] = condition


def wait_for_best(job: Job) -> None:
    """Only a look at its members' logs can tell the best of a sweep, so that is awaited too."""
    references = dict.fromkeys(filter(split_best, job.spec.checkpoints_of.values()), Dependency.END)
    job.waits_for, job.conditions = (*job.waits_for, *references), job.conditions | references


def settle(job: Job, ended: Job) -> Verdict | None:
    """Stop waiting for `ended`. Returns how the job ends, if it now can never run."""
    condition = job.conditions.pop(ended.id, Dependency.SUCCESS)
    job.waits_for = tuple(other for other in job.waits_for if other != ended.id)
    named = f"{ended.spec.name} ({ended.id})"
    if condition is Dependency.SUCCESS and ended.skipped:
        return _skip(job, f"it runs after {named}, which was skipped")
    if condition is Dependency.SUCCESS and ended.state is not JobState.SUCCEEDED:
        return Verdict(JobState.FAILED, f"{_BLOCKED} {named}, which {_how(ended)}", 1)
    if condition is Dependency.FAILURE and ended.state is JobState.FAILED:
        job.conditions = dict.fromkeys(job.conditions, Dependency.END)  # one failure is enough
    elif condition is Dependency.FAILURE and Dependency.FAILURE not in job.conditions.values():
        return _skip(job, f"it runs only after a failure, and {named} {_how(ended)}")
    return None


def was_blocked(job: Job) -> bool:
    """It counts as failed, so that what depends on it does not run either."""
    return job.state is JobState.FAILED and job.reason.startswith(_BLOCKED)


def describe_wait(job: Job, find: Callable[[str], Job | None]) -> str:
    parts, jobs = [], [other for other in job.waits_for if not split_best(other)]
    for condition, verb in _AWAITED.items():
        ids = [i for i in jobs if job.conditions.get(i, Dependency.SUCCESS) is condition]
        names = [f"{it.spec.name} ({i})" if (it := find(i)) else i for i in ids[:_NAMES_SHOWN]]
        if len(ids) > _NAMES_SHOWN:
            names.append(f"{len(ids) - _NAMES_SHOWN} more")
        if names:
            parts.append(f"{(' or ' if verb == 'fail' else ', ').join(names)} to {verb}")
    return f"waits for {', and for '.join(parts) or 'the best member of its sweep to be found'}"


def _skip(job: Job, reason: str) -> Verdict:
    job.skipped = True
    return cancelled(f"skipped: {reason}")


def _how(ended: Job) -> str:
    if ended.state is JobState.CANCELLED:
        return "was skipped" if ended.skipped else "was cancelled"
    return "did not run" if was_blocked(ended) else ended.state.value
