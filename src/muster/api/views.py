"""Stored records as the API shows them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from muster.frameworks.slurm.allocation import PARTITION
from muster.lifecycle.dependencies import was_blocked
from muster.model.auth.visibility import Visibility
from muster.model.job.redaction import redacted
from muster.model.job.resolve import as_file
from muster.model.job.resolved import ResolvedJob
from muster.model.resources import GPU_MEMORY, Resources
from muster.model.state.job import Attempt, Job, JobState, Submitter, Usage
from muster.model.state.parents import Progress
from muster.model.state.waiting import waiting_tasks
from muster.model.units import counted
from muster.model.views.jobs import (
    Failure,
    JobEvent,
    JobStatus,
    JobSummary,
    MemberCounts,
    TaskStatus,
)
from muster.store import JobDetail

LAST_LINES = 20
_MAX_LINE_LENGTH = 1000


def timestamp(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def optional_timestamp(seconds: float | None) -> datetime | None:
    return None if seconds is None else timestamp(seconds)


def summary(job: Job, why_waiting: str | None = None) -> JobSummary:
    total: Counter[str] = Counter()
    for role in job.spec.roles.values():
        total.update({name: amount * role.replicas.min for name, amount in role.request.items()})
    return JobSummary(
        id=job.id,
        name=job.spec.name,
        user=job.submitter.user,
        queue=job.queue,
        priority=job.spec.priority,
        state=job.state,
        reason=_with_wait(job, why_waiting) if why_waiting else _reason(job),
        exit_code=job.exit_code,
        min_tasks=job.spec.min_tasks,
        max_tasks=job.spec.max_tasks,
        resources=Resources({k: v for k, v in total.items() if v and k != GPU_MEMORY}).dump(),
        submitted_at=timestamp(job.submitted_at),
        started_at=optional_timestamp(job.started_at),
        finished_at=optional_timestamp(job.finished_at),
        kind=job.spec.kind,
        members=member_counts(job, job.progress) if job.progress else None,
        member_of=job.member_of,
        member_index=job.member_index,
        values=job.values,
        run_seconds=None if job.progress else job.run_seconds,
        running_since=None if job.state.finished else optional_timestamp(job.run_started_at),
        not_run=was_blocked(job),
        namespace=job.submitter.namespace,
        external=job.external is not None,
    )


def member_counts(parent: Job, progress: Progress) -> MemberCounts:
    total = parent.members or progress.made
    rest = total - progress.ended - progress.running
    never_created = rest if parent.state.finished else 0
    return MemberCounts(
        total=total,
        waiting=rest - never_created,
        running=progress.running,
        succeeded=progress.succeeded,
        failed=progress.failed,
        cancelled=progress.cancelled + never_created,
        skipped=progress.skipped,
        not_run=progress.not_run,
    )


def status(
    detail: JobDetail,
    caller: Submitter,
    why_waiting: str | None,
    usage: Mapping[str, Usage],
    failure: Failure | None,
) -> JobStatus:
    """`usage` has the latest samples of live attempts, by name. Only final ones are stored."""
    job = detail.job
    waiting = waiting_tasks(job)
    current = set(job.attempts.values()).difference(map(job.attempts.get, waiting))
    ordered = sorted_attempts(job, detail.attempts)
    tasks = [_task(a, usage.get(a.name, a.usage)) for a in ordered if a in current]
    tasks += (_unplaced(*task, "queued") for task in waiting)
    base = summary(job, why_waiting)
    return JobStatus(
        **{field.name: getattr(base, field.name) for field in fields(base)},
        tasks=() if job.progress else tuple(tasks or _pending_tasks(job)),
        earlier_attempts=tuple(_task(a, a.usage) for a in ordered if a not in current),
        failure=failure,
        retries_used=job.retries_used,
        preemptions=job.preemptions,
        events=tuple(
            JobEvent(at=timestamp(e.at), kind=e.kind, message=e.message) for e in detail.events
        ),
        spec=spec_file(job, caller),
        warnings=_warnings(job) + image_warnings(job.spec),
    )


def image_warnings(spec: ResolvedJob) -> tuple[str, ...]:
    return tuple(
        f"the image {image} is not used: with no cluster, tasks run as plain processes on the "
        "server's machine; to run them in it, set `container` (--container auto)"
        for image in dict.fromkeys(part.image for part in spec.parts if part.image_unused)
    )


def _warnings(job: Job) -> tuple[str, ...]:
    partition = job.spec.env.get(PARTITION) if job.spec.dialect == "slurm" else None
    if partition and job.spec.queue is None and partition != job.queue:
        return (f"the partition {partition} is no queue here, so the job is in {job.queue}",)
    return ()


def spec_file(job: Job, caller: Submitter) -> dict[str, Any]:
    return as_file(redacted(job.spec, for_owner=Visibility(caller.user).owns(job)))


def sorted_attempts(job: Job, attempts: list[Attempt]) -> list[Attempt]:
    """Oldest first, and then as the job file lists its roles."""
    position = {role: position for position, role in enumerate(job.spec.roles)}
    return sorted(attempts, key=lambda a: (a.number, position.get(a.role, len(position)), a.index))


def failure(first_failure: Attempt, log_tail: bytes) -> Failure:
    # A progress bar redraws one line with carriage returns; only its last state matters.
    lines = log_tail.decode(errors="replace").rstrip().split("\n")
    shown = [line.rstrip().rpartition("\r")[2][:_MAX_LINE_LENGTH] for line in lines[-LAST_LINES:]]
    return Failure(
        task=first_failure.task,
        attempt=first_failure.number,
        exit_code=first_failure.exit_code,
        reason=first_failure.message,
        last_lines=tuple(shown) if any(shown) else (),
    )


def _with_wait(job: Job, why_waiting: str) -> str:
    return f"{job.reason}; {why_waiting}" if job.is_active and job.reason else why_waiting


def _reason(job: Job) -> str:
    if job.ending is not None:
        return f"stopping: {job.reason}"
    if job.state is JobState.STARTING:
        return job.reason or f"{counted(job.spec.min_tasks, 'task')} placed"
    return job.reason or ("waits for its turn" if job.state is JobState.QUEUED else "")


def _task(attempt: Attempt, usage: Usage | None) -> TaskStatus:
    return TaskStatus(
        name=attempt.task,
        role=attempt.role,
        index=attempt.index,
        state=(attempt.outcome or attempt.state).value,
        attempt=attempt.number,
        node=attempt.node,
        gpus=attempt.devices,
        host=attempt.host,
        ports=attempt.ports,
        started_at=optional_timestamp(attempt.started_at),
        finished_at=optional_timestamp(attempt.ended_at),
        exit_code=attempt.exit_code,
        reason=attempt.message,
        usage=usage,
    )


def _pending_tasks(job: Job) -> list[TaskStatus]:
    state = "suspended" if job.state is JobState.SUSPENDED else "queued"
    state = "cancelled" if job.state.finished else state
    return [
        _unplaced(name, index, state)
        for name, role in job.spec.roles.items()
        for index in range(role.replicas.min)
    ]


def _unplaced(role: str, index: int, state: str) -> TaskStatus:
    return TaskStatus(name=f"{role}-{index}", role=role, index=index, state=state, ports={})
