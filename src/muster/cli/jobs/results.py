"""`muster results`."""

from __future__ import annotations

import csv
import sys
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, flag_errors, job_argument, json_flag
from muster.cli.output import echo_err, print_json, print_table

if TYPE_CHECKING:
    from muster.model.views.results import Results

_METRICS_SHOWN = 8


@click.command(
    short_help="Compare a sweep's members by what they printed.",
    epilog=examples("muster results sweep --by loss", "muster results sweep --by max:score --csv"),
)
@job_argument
@click.option("--by", metavar="METRIC", help="The best first. Such as loss, or max:score.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_flag
def results(job: str, by: str | None, as_csv: bool, as_json: bool) -> None:
    """Show a sweep's members with their values, their metrics and what they used.

    A metric is the last number that a member printed under a name, as in `loss=0.31`. Once the
    sweep has finished, `SWEEP:best:METRIC` names the winner wherever a job is named.
    """
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    with flag_errors():
        found = connect().results(job, by=by)
    if as_json:
        print_json(found)
    elif as_csv:
        from muster.accounting.reports import csv_cell

        rows = _table(found, _metrics(found))
        cells = ([csv_cell(c) if isinstance(c, str) else c for c in row] for row in rows)
        csv.writer(sys.stdout).writerows(cells)
    else:
        _print(found)


def _print(found: Results) -> None:
    metrics = _metrics(found)
    headings, *rows = _table(found, metrics[:_METRICS_SHOWN])
    cells = ([f"{c:.6g}" if isinstance(c, float) else c for c in row] for row in rows)
    print_table([str(heading).upper() for heading in headings], cells)
    if metrics[_METRICS_SHOWN:]:
        echo_err("more metrics are left out; --csv has them all")
    if winner := next((each for each in found.members if each.id == found.best), None):
        echo_err(f"the best{'' if found.is_final else ' so far'} is {winner.name} ({winner.id})")


def _metrics(found: Results) -> list[str]:
    names = (name for member in found.members for name in member.metrics)
    return [*dict.fromkeys([*filter(None, [found.by]), *names])]


def _table(found: Results, metrics: list[str]) -> list[list[object]]:
    """With its headings."""
    values = [*dict.fromkeys(name for member in found.members for name in member.values)]
    used = [
        "cpu_hours",
        *(n for n in ("gpu_hours", "cost") if any(getattr(m, n) for m in found.members)),
    ]
    rows: list[list[object]] = [["id", "name", "state", *values, *metrics, *used]]
    for member in found.members:
        numbers = [*map(member.metrics.get, metrics), *(round(getattr(member, n), 6) for n in used)]
        state = "stopped_early" if member.stopped_early else member.state
        rows.append([member.id, member.name, state, *map(member.values.get, values), *numbers])
    return rows
