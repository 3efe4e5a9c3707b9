"""`muster schedules`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, job_argument, json_flag
from muster.cli.output import clock, echo, elapsed, print_json, print_list

if TYPE_CHECKING:
    from muster.model.views.jobs import JobStatus, ScheduleStatus


@click.group(
    invoke_without_command=True,
    epilog=examples(
        "muster run --name backup --schedule '30 2 * * *' --timezone Europe/Paris -- ./backup.sh",
        "muster schedules",
        "muster schedules pause backup",
        "muster ls --of backup",
    ),
)
@json_flag
@click.pass_context
def schedules(context: click.Context, as_json: bool) -> None:
    """List, pause, resume and remove schedules.

    To make one, `muster run` a job that has a `schedule`.
    """
    if not context.invoked_subcommand:
        headings = "ID NAME CRON ZONE RUNS FAILED MISSED NEXT"
        empty = "no schedules; make one with `muster run --schedule @daily -- COMMAND`"
        print_list(connect().schedules(), as_json, headings, _schedule_row, empty)


@schedules.command(epilog=examples("muster schedules pause backup"))
@job_argument
@json_flag
def pause(job: str, as_json: bool) -> None:
    """Make no runs until it is resumed. Unfinished runs continue."""
    _report(connect().pause_schedule(job), as_json)


@schedules.command(epilog=examples("muster schedules resume backup"))
@job_argument
@json_flag
def resume(job: str, as_json: bool) -> None:
    """Make runs again, from the next time that is due."""
    _report(connect().resume_schedule(job), as_json)


@schedules.command(epilog=examples("muster schedules remove backup"))
@job_argument
@json_flag
def remove(job: str, as_json: bool) -> None:
    """End a schedule. Unfinished runs continue; `muster cancel` stops those too."""
    _report(connect().remove_schedule(job), as_json)


def _report(schedule: JobStatus, as_json: bool) -> None:
    if as_json:
        print_json(schedule)
    else:
        echo(f"{schedule.name} ({schedule.id}) {schedule.reason}")


def _schedule_row(it: ScheduleStatus) -> tuple[object, ...]:
    due = it.next_at and f"{clock(it.next_at)}, in {elapsed(datetime.now(UTC), it.next_at)}"
    counts = it.runs.total, it.runs.failed, it.missed
    return it.id, it.name, it.cron, it.timezone, *counts, "paused" if it.paused else due
