"""The commands that list, read, await and cancel jobs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import (
    connect,
    duration,
    examples,
    flag_errors,
    job_arguments,
    json_flag,
    named_or_newest,
    optional_job,
)
from muster.cli.jobs.follow import report_end
from muster.cli.jobs.selection import chosen, filter_flags, is_filtered, jobs_or_filters
from muster.cli.output import amounts, echo, echo_err, elapsed, print_json, print_table, ran_for
from muster.model.state.job import JobState
from muster.model.state.parents import Kind
from muster.model.units import counted

if TYPE_CHECKING:
    from collections.abc import Iterable

    from muster.model.views.jobs import JobSummary

_UNFINISHED_SHOWN, _FINISHED_SHOWN = 200, 20


@click.command(
    epilog=examples("muster ls", "muster ls --state running --queue research", "muster ls --json")
)
@filter_flags
@click.option("--limit", metavar="N", type=click.IntRange(1), help="The newest this many.")
@click.option("-a", "--all", "everything", is_flag=True, help="Show every job.")
@json_flag
def ls(limit: int | None, everything: bool, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first.

    The table has the unfinished jobs and the last few finished ones. JSON has them all.
    """
    client, state = connect(), filters.pop("state")

    def fetch(states: Iterable[JobState], count: int | None) -> list[JobSummary]:
        return list(client.jobs(state=states, limit=count, **filters))

    left_out = False
    if as_json or everything or limit:
        jobs = fetch(state, limit)
    else:
        jobs = []
        for finished, count in ((False, _UNFINISHED_SHOWN), (True, _FINISHED_SHOWN)):
            if states := [one for one in state or JobState if one.finished == finished]:
                found = fetch(states, count + 1)
                jobs, left_out = jobs + found[:count], left_out or len(found) > count
        jobs = list({job.id: job for job in jobs}.values())  # one may have finished meanwhile
        jobs.sort(key=lambda job: job.submitted_at, reverse=True)
    if as_json:
        print_json(jobs)
    elif jobs:
        print_jobs(jobs)
    else:
        filtered = state or is_filtered(filters)
        echo_err("no job matches" if filtered else "no jobs yet; try `muster run -- echo hello`")
    if left_out:
        echo_err("older jobs are left out; --all shows them")


def print_jobs(jobs: Iterable[JobSummary]) -> None:
    headings = ("ID", "NAME", "QUEUE", "STATE", "TASKS", "RESOURCES", "AGE", "TIME", "REASON")
    print_table(headings, map(_row, jobs))


def _row(job: JobSummary) -> tuple[object, ...]:
    tasks = job.min_tasks if job.min_tasks == job.max_tasks else f"{job.min_tasks}-{job.max_tasks}"
    if job.members:
        tasks = counted(job.members.total, "run" if job.kind is Kind.SCHEDULE else "job")
    times = elapsed(job.submitted_at), ran_for(job)
    reason = "" if job.state is JobState.SUCCEEDED else job.reason
    return job.id, job.name, job.queue, job.state, tasks, amounts(job.resources), *times, reason


@click.command(
    epilog=examples("muster logs -f train", "muster logs train --task worker-0 --attempt 1")
)
@optional_job
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job has finished.")
@click.option("--task", metavar="TASK", help="A task such as worker-0, or a role.")
@click.option("--attempt", metavar="N", type=click.IntRange(1), help="One attempt. Default: all.")
@click.option("--tail", metavar="N", type=click.IntRange(0), help="Each task's last N lines.")
@json_flag
def logs(
    job: str | None,
    follow: bool,
    task: str | None,
    attempt: int | None,
    tail: int | None,
    as_json: bool,
) -> None:
    """Print a job's output.

    A single task's output comes byte for byte. With several tasks, each line has a prefix.
    JSON has an object for each line. Without JOB, your newest.
    """
    from muster.cli.log_printer import JsonPrinter, Printer

    client = connect()
    status = client.status(named_or_newest(client, job))
    records = client.stream(status, follow=follow, task=task, attempt=attempt, tail=tail)
    several = status.max_tasks > 1 and (task is None or task in status.spec["roles"])
    as_text = Printer(prefixed=several or status.members is not None, following=follow)
    with flag_errors():
        (JsonPrinter(following=follow) if as_json else as_text).print(records)
    if not follow and status.started_at is None and not status.earlier_attempts:
        echo_err(f"{status.name} ({status.id}) is {status.state}: {status.reason}")


@click.command(epilog=examples("muster wait prepare train", "muster wait train --timeout 1h"))
@job_arguments
@click.option(
    "--timeout",
    metavar="TIME",
    callback=duration,
    help="Give up after this long, with exit code 124.",
)
@json_flag
def wait(jobs: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to finish.

    Exits with 0 if all succeeded, and otherwise with the exit code of the first that did not.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    client, finished = connect(), []
    for job in [client.status(job) for job in jobs]:
        finished.append(
            job if job.state.finished else client.wait(job, deadline - time.monotonic())
        )
        report_end(finished[-1], repeat_last_lines=False)
    if as_json:
        print_json(finished)
    raise SystemExit(next((job.exit_code for job in finished if job.exit_code), 0))


@click.command(epilog=examples("muster cancel train", "muster cancel --name sweep --state queued"))
@jobs_or_filters
@click.option("--wait", "until_gone", is_flag=True, help="Return once no process is left.")
@json_flag
def cancel(until_gone: bool, as_json: bool, **given: Any) -> None:
    """Cancel jobs: those named, or those of yours that pass the filters.

    Their processes get SIGTERM, and SIGKILL after the job's grace period.
    """
    client = connect()
    found = chosen(client, "cancel", [state for state in JobState if not state.finished], given)
    # Waiting jobs first, or one would start on the capacity that another has just freed.
    by_age = sorted(found, key=lambda job: (job.state is JobState.QUEUED, job.submitted_at))
    cancelled = {job.id: client.cancel(job) for job in reversed(by_age)}
    results = [client.wait(job) if until_gone else cancelled[job.id] for job in found]
    if as_json:
        print_json(results)
        return
    for before, job in zip(found, results, strict=True):
        if before.state.finished:
            echo(f"{job.name} ({job.id}) had already finished: {job.state}")
        else:
            echo(f"{job.name} ({job.id}) {job.state if job.state.finished else 'is stopping'}")
