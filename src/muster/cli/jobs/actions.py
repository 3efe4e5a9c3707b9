"""The commands that change a job while it waits or runs."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import connect, examples, flag_errors, job_argument, json_flag
from muster.cli.jobs.selection import chosen, jobs_or_filters
from muster.cli.output import clock, echo, elapsed, print_json
from muster.model.errors import InvalidInput, Problem
from muster.model.state.job import JobState

if TYPE_CHECKING:
    from muster.model.views.jobs import JobStatus


@click.command(epilog=examples("muster suspend train", "muster suspend --queue research"))
@jobs_or_filters
@json_flag
def suspend(as_json: bool, **given: Any) -> None:
    """Stop jobs and release their resources until resumed.

    Tasks get SIGTERM and the job's grace period to save their work. It does not count as a retry.
    """
    client = connect()
    jobs = chosen(client, "suspend", (JobState.QUEUED, JobState.STARTING, JobState.RUNNING), given)
    # Waiting jobs first, or one would start on the capacity that another has just freed.
    waiting_first = sorted(jobs, key=lambda job: job.state is not JobState.QUEUED)
    suspended = {job.id: client.suspend(job) for job in waiting_first}
    _show([suspended[job.id] for job in jobs], as_json)


@click.command(epilog=examples("muster resume train", "muster resume --queue research"))
@jobs_or_filters
@json_flag
def resume(as_json: bool, **given: Any) -> None:
    """Queue suspended jobs again."""
    client = connect()
    jobs = chosen(client, "resume", [JobState.SUSPENDED], given)
    _show([client.resume(job) for job in jobs], as_json)


@click.command(
    epilog=examples("muster scale crawl 8", "muster scale train 2-8", "muster scale tf ps=2")
)
@job_argument
@click.argument("size", metavar="[ROLE=]SIZE", required=False)
@click.option("-n", "--replicas", metavar="SIZE", help="The size, as a flag.")
@click.option("--role", metavar="NAME", help="Default: the only role, or `worker`.")
@json_flag
def scale(
    job: str, size: str | None, replicas: str | None, role: str | None, as_json: bool
) -> None:
    """Change how many tasks a role has.

    SIZE is a number, or MIN-MAX for an elastic role. The other tasks keep running. If the
    framework needs a fixed set of peers, the job restarts instead, which does not count as a retry.
    """
    if (size is None) == (replicas is None):
        raise InvalidInput(Problem(f"give the new size once: muster scale {job} 8"))
    named, _, written = (size or replicas or "").rpartition("=")
    with flag_errors(replicas="SIZE"):
        _show([connect().scale(job, written, role=named or role)], as_json)


@click.command(epilog=examples("muster extend 30m train", "muster extend 10m  # in a task"))
@click.argument("time")
@click.argument("job", required=False)
@json_flag
def extend(time: str, job: str | None, as_json: bool) -> None:
    """Ask for more time on nodes that are being drained.

    TIME counts from now. Exits with 1 if the operator's limit allows less.
    """
    if not (job := job or os.environ.get("MUSTER_JOB")):
        raise InvalidInput(Problem(f"name the job: muster extend {time} JOB"))
    with flag_errors(time="TIME"):
        answer = connect().extend(job, time)
    if as_json:
        print_json(answer)
    elif answer.until is None:
        echo("none of its nodes has a deadline")
    else:
        left = elapsed(datetime.now(UTC), answer.until)
        only = "" if answer.granted else "only "
        echo(f"it may stay {only}until {clock(answer.until)}, for {left}")
    raise SystemExit(not answer.granted)


def update_in_place(job: str, fields: dict[str, str | None], as_json: bool) -> None:
    client = connect()
    before = client.status(job)
    with flag_errors():
        after = client.update_job(before, **fields)
    if as_json:
        print_json(after)
        return
    changes = [e.message for e in after.events[len(before.events) :] if e.kind == "updated"]
    echo(f"{after.name} ({after.id}): {changes[-1] if changes else 'it has that already'}")


def _show(jobs: list[JobStatus], as_json: bool) -> None:
    if as_json:
        print_json(jobs)
    for job in () if as_json else jobs:
        echo(f"{job.name} ({job.id}): {job.events[-1].message}")
