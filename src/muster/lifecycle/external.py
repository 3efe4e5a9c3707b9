"""What differs for a job whose tasks someone else creates and retries."""

from __future__ import annotations

from dataclasses import replace

from muster.lifecycle.verdict import Verdict, cancelled, describe_end
from muster.model.job.resolved import ResolvedJob, ResolvedReplicas
from muster.model.state.external import DesiredJob
from muster.model.state.job import ExternalWorkload, Job, JobState, Outcome

_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0  # before an object that did not come up is tried again


def revised(
    job: Job, workload: ExternalWorkload, desired: DesiredJob | None
) -> tuple[ResolvedJob, ExternalWorkload]:
    if desired is None:
        return job.spec, replace(workload, demand={})
    if job.state is JobState.QUEUED:
        return desired.spec, desired.external
    pinned = tuple(sorted({*workload.pinned, *desired.external.pinned}))
    workload = replace(workload, demand=desired.external.demand, pinned=pinned)
    return _widened(job.spec, desired.spec), workload


def _widened(running: ResolvedJob, wanted: ResolvedJob) -> ResolvedJob:
    """Roles may be added to a running job and may grow. Nothing else of it changes."""
    roles = dict(running.roles)
    for name, role in wanted.roles.items():
        old, new = roles.setdefault(name, role).replicas, role.replicas
        if new.min > old.min or new.max > old.max:
            replicas = ResolvedReplicas(min=max(old.min, new.min), max=max(old.max, new.max))
            roles[name] = roles[name].replace(replicas=replicas)
    return running if roles == running.roles else running.replace(roles=roles)


def judge(job: Job, workload: ExternalWorkload) -> Verdict:
    """Once its pods have run, only an object runs again: the next pods are a new job."""
    if job.ending is Outcome.CANCELLED:
        return cancelled(job.reason)
    attempts = job.attempts.values()
    deferred = [attempt for attempt in attempts if attempt.outcome is Outcome.DEFERRED]
    if workload.suspends and any(a.outcome is Outcome.PREEMPTED for a in attempts):
        return Verdict(JobState.QUEUED, job.reason)
    if workload.suspends and deferred:
        pause = min(_FIRST_PAUSE * 2.0 ** min(job.losses, 10), _LONGEST_PAUSE)
        return Verdict(JobState.QUEUED, f"it {deferred[0].message}", pause=pause, is_loss=True)
    if len(deferred) == len(attempts):
        return Verdict(JobState.QUEUED, describe_end(deferred[0]))
    if job.ending is not None and not workload.suspends:
        return Verdict(JobState.FAILED, job.reason, 1)
    decisive = [
        attempt
        for attempt in job.attempts.values()
        if attempt.index < job.spec.roles[attempt.role].replicas.min
        and (not workload.loose or attempt.role in workload.pinned)
        and attempt.outcome not in (Outcome.SUCCEEDED, Outcome.DEFERRED)
    ]
    if not decisive:
        return Verdict(JobState.SUCCEEDED, "its pods have ended", 0)
    first = min(decisive, key=lambda a: (a.outcome is Outcome.CANCELLED, a.ended_at))
    if first.outcome is Outcome.CANCELLED:
        return cancelled(describe_end(first))
    return Verdict(JobState.FAILED, describe_end(first), first.exit_code or 1)
