"""`muster status` and `muster why`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, json_flag, named_or_newest, optional_job
from muster.cli.jobs import provenance
from muster.cli.jobs.basics import print_jobs
from muster.cli.output import amounts, clock, echo, elapsed, print_json, print_table, ran_for
from muster.model.state.job import JobState
from muster.model.units import round_bytes

if TYPE_CHECKING:
    from muster.model.views.jobs import JobStatus, TaskStatus, Why
    from muster.model.views.results import Provenance


from typing import TYPE_CHECKING, Any

from muster.model.state.parents import Dependency, Kind

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus, JobSummary

_TASKS_SHOWN, _EVENTS_SHOWN = 16, 10


@click.command(epilog=examples("muster status train", "muster status train --json"))
@optional_job
@click.option("-a", "--all", "everything", is_flag=True, help="Every task, attempt and event.")
@json_flag
def status(job: str | None, everything: bool, as_json: bool) -> None:
    """Show a job, its tasks, what failed first, and its history.

    Without JOB, your newest.
    """
    client = connect()
    found = client.status(named_or_newest(client, job))
    made = client.provenance(found)
    if as_json:
        print_json(asdict(found) | {"provenance": made})
        return
    _print_headline(found, made)
    for line in found.warnings:
        echo(f"Warning: {line}.")
    if found.failure:
        failure = found.failure
        echo(f"\n{failure.task} failed first, in attempt {failure.attempt}: it {failure.reason}.")
        echo("Its last lines:" if failure.last_lines else "It printed nothing.")
        for line in failure.last_lines:
            echo(f"    {line}")
    if found.members:
        print_members(client, found, everything=everything)
    _print_tasks(found, everything=everything)
    for line in found.advice:
        echo(f"Note: {line}.")
    echo()
    events = found.events if everything else found.events[-_EVENTS_SHOWN:]
    print_table(("TIME", "EVENT", "DETAILS"), ((clock(e.at), e.kind, e.message) for e in events))


def _print_headline(job: JobStatus, made: Provenance) -> None:
    echo(f"{job.name} ({job.id}) {job.state}" + (f": {job.reason}" if job.reason else ""))
    retries = job.spec.get("retries")
    facts = {
        "member of": job.member_of,
        "values": amounts(job.values),
        "queue": job.queue,
        "user": job.user,
        "priority": job.priority or None,
        "timeout": job.spec.get("timeout"),
        "resources": amounts(job.resources),
        "submitted": f"{clock(job.submitted_at)} ({elapsed(job.submitted_at)} ago)",
        "time": ran_for(job),
        "retries": f"{job.retries_used} of {retries} used" if retries else None,
        "exit code": job.exit_code,
        **provenance.facts(job, made),
        "saved in": made.checkpoint_store or made.checkpoints,
        "more": _next_command(job),
    }
    for label, value in facts.items():
        if value is not None:
            echo(f"  {label:<10} {value}")


def _next_command(job: JobStatus) -> str | None:
    if job.state is JobState.QUEUED or any(task.state == "queued" for task in job.tasks):
        return f"muster why {job.id}"
    if job.state.finished:
        return None
    if any("service" in role for role in job.spec.get("roles", {}).values()):
        return f"muster services {job.id}"
    return f"muster open {job.id}" if job.spec.get("links") else None


def _print_tasks(job: JobStatus, *, everything: bool) -> None:
    tasks = [*job.earlier_attempts, *job.tasks] if everything else list(job.tasks)
    if not any(task.attempt for task in tasks):
        return
    counts = Counter(task.state for task in tasks)
    shown = tasks
    if not everything and len(tasks) > _TASKS_SHOWN:  # the rarest states matter most
        shown = sorted(tasks, key=lambda task: counts[task.state])[:_TASKS_SHOWN]
    echo()
    headings = ("TASK", "ATTEMPT", "STATE", "NODE", "TIME", "CPU", "MEMORY", "DETAILS")
    print_table(headings, map(_task_row, shown))
    if len(shown) < len(tasks):
        echo(
            f"In all: {', '.join(f'{n} {state}' for state, n in counts.items())}. --all lists them."
        )


def _task_row(task: TaskStatus) -> tuple[object, ...]:
    cpu = memory = None
    if task.usage and task.started_at and task.finished_at:
        seconds = max((task.finished_at - task.started_at).total_seconds(), 0.01)
        cpu = f"{task.usage.cpu_seconds / seconds:.1f} mean"
        memory = f"{round_bytes(task.usage.peak_memory)} peak" if task.usage.peak_memory else None
    elif task.usage:
        cpu, memory = f"{task.usage.cpu:.1f}", round_bytes(task.usage.memory)
    details = [task.reason] if task.reason else [f"{k}={v}" for k, v in task.ports.items()]
    if task.gpus:
        busy = task.usage.gpu if task.usage and not task.finished_at else None
        use = "" if busy is None else f" ({busy / len(task.gpus):.0%} busy)"
        details.append(f"GPU {','.join(map(str, task.gpus))}{use}")
    time = elapsed(task.started_at, task.finished_at)
    return task.name, task.attempt, task.state, task.node, time, cpu, memory, "; ".join(details)


@click.command(epilog=examples("muster why train"))
@optional_job
@json_flag
def why(job: str | None, as_json: bool) -> None:
    """Say why a job waits.

    Also who is ahead of it, what change would start it now, and when it should start.
    Without JOB, your newest.
    """
    client = connect()
    answer = client.why(named_or_newest(client, job))
    if as_json:
        print_json(answer)
        return
    echo(f"{answer.name} ({answer.id}) is {answer.state}: {answer.reason}")
    if answer.remedy:
        echo(f"To start now: {answer.remedy}")
    if answer.forecast_basis:
        echo(f"Expected start: {_expected(answer)} ({answer.forecast_basis})")
    if answer.ahead:
        echo("\nAhead of it:")
        print_jobs(answer.ahead)


def _expected(answer: Why) -> str:
    if answer.expected_start is None:
        return "unknown"
    return f"{clock(answer.expected_start)}, in {elapsed(datetime.now(UTC), answer.expected_start)}"


_MEMBERS_SHOWN = 20
_CONDITIONS = {Dependency.SUCCESS: "{}", Dependency.END: "{} ends", Dependency.FAILURE: "{} fails"}


def print_members(client: Client, parent: JobStatus, *, everything: bool) -> None:
    """Show a whole workflow, a schedule's latest runs, or an array's members, failed ones first."""
    limit = None if everything or parent.kind is Kind.WORKFLOW else _MEMBERS_SHOWN
    found: dict[str, JobSummary] = {}
    if limit and parent.kind is Kind.ARRAY:
        for state in (JobState.FAILED, JobState.RUNNING, JobState.SUCCEEDED):
            found |= {job.id: job for job in client.jobs(of=parent, state=state, limit=limit)}
    notable = [*found.values()][:limit] or client.jobs(of=parent, limit=limit)
    shown = sorted(notable, key=lambda job: job.member_index or 0)
    if not shown:
        return
    extra = {Kind.WORKFLOW: "AFTER", Kind.ARRAY: "VALUES"}.get(parent.kind, "MADE")
    echo()
    print_table(
        ("ID", "NAME", "STATE", "TIME", extra, "REASON"),
        (_member_row(parent, job) for job in shown),
    )
    if parent.members and len(shown) < parent.members.total:
        echo(
            f"{len(shown)} of {parent.members.total:,} are shown. More: muster ls --of {parent.id}"
        )


def _member_row(parent: JobStatus, job: JobSummary) -> tuple[object, ...]:
    if parent.kind is Kind.WORKFLOW:
        detail = _dependencies(parent.spec["jobs"][job.member_index])
    elif parent.kind is Kind.ARRAY:
        detail = " ".join(f"{name}={value}" for name, value in job.values.items())
    else:
        detail = clock(job.submitted_at)
    reason = "" if job.state is JobState.SUCCEEDED else job.reason
    state = "not_run" if job.not_run else job.state
    return job.id, job.name, state, ran_for(job), detail or None, reason


def _dependencies(job: dict[str, Any]) -> str:
    return ", ".join(
        form.format(name) for c, form in _CONDITIONS.items() for name in job.get(c, ())
    )
