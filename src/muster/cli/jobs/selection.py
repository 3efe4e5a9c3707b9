"""The filters by which `ls` lists jobs, and by which other commands act on many at once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import moment, optional_jobs
from muster.cli.output import echo_err
from muster.model.errors import InvalidInput, Problem
from muster.model.state.job import JobState
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobSummary

Command = Callable[..., None]

_SHOWN = 30
_STATES = click.Choice(JobState, case_sensitive=False)


def filter_flags(command: Command) -> Command:
    """Named as the SDK's `jobs` takes them."""
    when: dict[str, Any] = {"metavar": "TIME", "callback": moment}
    flags = (
        click.option("--state", multiple=True, type=_STATES, help="Only these."),
        click.option("--queue", metavar="PATH", help="Only this queue and those below it."),
        click.option("--user", metavar="NAME", help="Only this user's jobs."),
        click.option("--name", metavar="NAME", help="Only jobs with this name."),
        click.option(
            "--of", metavar="JOB", help="The members of this array, workflow or schedule."
        ),
        click.option("--ended-since", **when, help="Only jobs that ended since 3h, or 2026-03-15."),
        click.option("--ended-before", **when, help="Only jobs that ended before that."),
    )
    for flag in reversed(flags):
        command = flag(command)
    return command


def jobs_or_filters(command: Command) -> Command:
    sure = click.option("-y", "--yes", is_flag=True, help="With filters: do not ask first.")
    return optional_jobs(filter_flags(sure(command)))


def is_filtered(filters: dict[str, Any]) -> bool:
    return any(value not in (None, ()) for value in filters.values())


def chosen(
    client: Client, verb: str, states: Collection[JobState], given: dict[str, Any]
) -> list[JobSummary]:
    """The named jobs, or those in `states` that pass the filters, once the user has agreed."""
    filters = dict(given)
    named, is_sure = filters.pop("jobs"), filters.pop("yes")
    if bool(named) == is_filtered(filters):
        raise InvalidInput(Problem(f"name jobs, or give filters: muster {verb} --name train"))
    if named:
        return [client.status(job) for job in named]
    filters["user"] = filters["user"] or client.server().user  # an admin's slip stays their own
    filters["state"] = [state for state in filters["state"] or states if state in states]
    jobs = [*client.jobs(**filters)] if filters["state"] else []
    for job in jobs[:_SHOWN]:
        echo_err(f"{job.name} ({job.id}), {job.state}")
    if jobs[_SHOWN:]:
        echo_err(f"and {len(jobs) - _SHOWN:,} more")
    if not jobs:
        echo_err(f"no job of {filters['user']} that matches is one to {verb}")
    elif not is_sure:
        question = f"{verb} {counted(len(jobs), 'job')}"
        if not sys.stdin.isatty():
            raise InvalidInput(Problem(f"this would {question}; add --yes to go on"))
        if not click.confirm(f"{question.capitalize()}?", err=True):
            raise SystemExit(1)
    return jobs
