"""`muster usage`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import connect, examples, flag_errors, json_flag, moment, optional_job
from muster.cli.output import echo, echo_err, print_json, print_table
from muster.model.errors import quoted, suggestion
from muster.model.units import round_bytes, round_duration

if TYPE_CHECKING:
    from muster.model.views.usage import JobUsage, RoleUsage, UsageReport, UsageRow

_GROUPS = ("day", "user", "queue")
_SUMS = ("CPU HOURS", "USED", "GIB HOURS", "USED", "GPU HOURS", "USED")


def _groups(_: click.Context, __: click.Parameter, written: tuple[str, ...]) -> list[str]:
    names = [name.strip().lower() for words in written for name in words.split(",")]
    for name in names:
        if name not in _GROUPS:
            raise click.BadParameter(f"cannot group by {quoted(name)}; {suggestion(name, _GROUPS)}")
    return [name for name in _GROUPS if name in names]


@click.command(
    epilog=examples(
        "muster usage",
        "muster usage --since 2026-03 --until 2026-04 --by queue --depth 1 --csv > march.csv",
        "muster usage train",
    )
)
@optional_job
@click.option(
    "--since", metavar="TIME", callback=moment, help="Such as 7d or 2026-03-15. Default: 30d."
)
@click.option(
    "--until", metavar="TIME", callback=moment, help="Up to, not including. Default: now."
)
@click.option(
    "--by",
    metavar="LIST",
    multiple=True,
    callback=_groups,
    help="Group by user, queue or day. Default: user,queue.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--queue", metavar="PATH", help="Only this queue's, and those below it.")
@click.option("--depth", type=click.IntRange(1, 100), metavar="N", help="Merge deeper queues.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_flag
def usage(job: str | None, as_csv: bool, as_json: bool, **wanted: Any) -> None:
    """Report resource hours and cost. With JOB, compare that job's usage with its request."""
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    if job is not None:
        if flags := [name for name, value in (wanted | {"csv": as_csv}).items() if value]:
            raise click.UsageError(f"--{flags[0]} is for a report; leave out JOB")
        with flag_errors(job="JOB"):
            (print_json if as_json else _print_job)(connect().job_usage(job))
        return
    wanted["by"] = wanted["by"] or ["user", "queue"]
    with flag_errors():
        if as_csv:
            sys.stdout.buffer.write(connect().usage_csv(**wanted).encode())
        elif as_json:
            print_json(connect().usage(**wanted))
        else:
            _print_report(connect().usage(**wanted), wanted["by"])


def _print_report(report: UsageReport, by: list[str]) -> None:
    since, until = (f"{at.astimezone():%Y-%m-%d %H:%M %Z}" for at in (report.since, report.until))
    if not report.rows:
        echo_err(f"no use from {since} to {until}")
        return
    rows = [[*(getattr(row, name) for name in by), row.jobs, *_sums(row)] for row in report.rows]
    if len(rows) > 1:
        rows.append(["in all", *[""] * (len(by) - 1), report.total.jobs, *_sums(report.total)])
    print_table([*map(str.upper, by), "JOBS", *_headings(report.total, report.currency)], rows)
    echo_err(f"from {since} to {until}")


def _print_job(job: JobUsage) -> None:
    print_table(_headings(job.totals, job.currency), [_sums(job.totals)])
    if not job.roles:
        echo_err("none of its tasks has been measured")
        return
    echo("\nEach task, used of requested:")
    headings = "ROLE", "MEASURED", "MEAN CPU", "PEAK MEMORY", "MEAN GPU", "PEAK GPU MEMORY"
    print_table(headings, map(_role_row, job.roles))
    for line in job.advice:
        echo(f"Note: {line}.")


def _role_row(role: RoleUsage) -> tuple[object, ...]:
    asked = role.requested
    return (
        role.name,
        round_duration(role.measured_for),
        f"{role.cpu:.2f} of {asked.cpu:g}",
        round_bytes(role.peak_memory)
        + (f" of {round_bytes(asked.memory)}" if asked.memory else ""),
        None if role.gpu is None else f"{role.gpu:.2f} of {asked.gpu:g}",
        None if role.peak_gpu_memory is None else round_bytes(role.peak_gpu_memory),
    )


def _headings(total: UsageRow, currency: str | None) -> list[str]:
    cost = f"COST ({currency})" if currency else "COST"
    return [*_SUMS, *([] if total.cost is None else [cost])]


def _sums(row: UsageRow) -> list[str | None]:
    cells: list[str | None] = []
    for hours, used in (
        (row.cpu_hours, row.cpu_used),
        (row.memory_hours, row.memory_used),
        (row.gpu_hours, row.gpu_used),
    ):
        cells += [_number(hours), None if used is None else f"{used:.0%}"]
    return cells if row.cost is None else [*cells, _number(row.cost)]


def _number(value: float) -> str:
    return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"
