"""`muster best-time`."""

from __future__ import annotations

import calendar
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, flag_errors, json_flag
from muster.cli.output import RESOURCE_LABELS, echo, echo_err, has_colour, print_json, print_table
from muster.model.units import counted, round_duration

if TYPE_CHECKING:
    from muster.model.views.usage import BestTime, WeekHour

_SHADES = ((0.5, "green"), (0.8, "yellow"), (2, "red"))  # each for loads below that bound


@click.command(
    "best-time",
    epilog=examples("muster best-time", "muster best-time --queue research --timezone Asia/Tokyo"),
)
@click.option("--queue", metavar="PATH", help="The waits of this queue and those below it.")
@click.option(
    "--resource", type=click.Choice(list(RESOURCE_LABELS)), help="Default: GPUs, or else CPUs."
)
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
@json_flag
def best_time(queue: str | None, resource: str | None, timezone: str | None, as_json: bool) -> None:
    """Say at which hours of the week jobs start soonest. It reads the last four weeks."""
    with flag_errors():
        week = connect().best_time(queue, resource=resource, timezone=timezone or _local_zone())
    if as_json:
        print_json(week)
    elif week.since is None:
        echo_err("there is no history yet; it builds up as jobs run")
    else:
        _print_week(week)
        echo()
        _print_advice(week)
        echo(f"\nFrom {counted(week.jobs, 'job')} since {week.since.astimezone():%Y-%m-%d}.")


def _print_week(week: BestTime) -> None:
    echo(f"{RESOURCE_LABELS[week.resource]} taken, in per cent, by the hour in {week.timezone}:\n")
    echo("   " + "".join(f"{hour:>3}" for hour in range(24)))
    for day in range(7):
        print(calendar.day_abbr[day] + "".join(map(_cell, week.hours[day * 24 : day * 24 + 24])))


def _cell(hour: WeekHour) -> str:
    if hour.load is None:
        return "  -"
    text = f"{min(round(hour.load * 100), 99):>3}"
    colour = next(colour for below, colour in _SHADES if hour.load < below)
    return click.style(text, fg=colour) if has_colour(sys.stdout) else text


def _print_advice(week: BestTime) -> None:
    soon = [("best within a day", week.best_soon)] if week.best_soon else []
    best = (("also good" if rank else "best", time) for rank, time in enumerate(week.best))
    chosen = [(label, week.hours[time.day * 24 + time.hour]) for label, time in (*soon, *best)]
    rows = [
        (
            label,
            f"{calendar.day_abbr[hour.day]} {hour.hour:02}:00",
            None if hour.load is None else f"{hour.load:.0%}",
            *(
                None if wait is None else round_duration(wait)
                for wait in (hour.wait, hour.long_wait)
            ),
        )
        for label, hour in (("this hour", week.hours[week.now]), *chosen)
    ]
    print_table(("WHEN", "HOUR", "LOAD", "EXPECTED WAIT", "9 IN 10 WITHIN"), rows)
    if not week.best:
        echo("There is too little history to name a best time. That takes a week.")


def _local_zone() -> str:
    """Python knows this machine's offset, but not the name of its time zone."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    setting = os.environ.get("TZ", "").lstrip(":") or str(Path("/etc/localtime").resolve())
    try:
        return ZoneInfo(setting.rpartition("zoneinfo/")[2]).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return "UTC"
