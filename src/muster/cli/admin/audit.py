"""`muster audit`."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from itertools import islice

import click

from muster.cli.common import connect, duration, examples, json_flag
from muster.cli.output import clock, print_list


@click.command(
    epilog=examples(
        "muster audit --since 7d --user ann",
        "muster audit --action cancel_job --target kq7m2xbd",
    )
)
@click.option("--user", metavar="NAME", help="Only what this user did.")
@click.option("--action", metavar="NAME", help="Only this action, such as cancel_job.")
@click.option("--target", metavar="ID", help="Only what was done to this job, token or the like.")
@click.option("--since", metavar="TIME", callback=duration, help="Only this far back, such as 7d.")
@click.option(
    "--limit",
    metavar="N",
    default=50,
    type=click.IntRange(1, 10**9),
    help="Default: the latest 50.",
)
@json_flag
def audit(since: float | None, limit: int, as_json: bool, **wanted: str | None) -> None:
    """Show who changed what, newest first. Only an admin sees other users' entries."""
    start = None if since is None else datetime.now(UTC) - timedelta(seconds=since)
    entries = list(islice(connect().audit(since=start, **wanted), limit))
    print_list(
        entries,
        as_json,
        "TIME USER ACTION TARGET OUTCOME DETAILS",
        lambda e: (clock(e.at), e.user, e.action, e.target or None, e.outcome, e.detail),
        "nothing like that is on record",
    )
