"""`muster queues`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from muster.cli.common import FILE, connect, examples, json_flag
from muster.cli.output import (
    amounts,
    exact,
    print_json,
    print_table,
    print_yaml,
    remark,
    say,
    warn_of,
)

if TYPE_CHECKING:
    from muster.model.views.scheduler import QueueStatus


@click.group(
    invoke_without_command=True,
    epilog=examples("muster queues", "muster queues apply queues.yaml", "muster queues export"),
)
@json_flag
@click.pass_context
def queues(ctx: click.Context, as_json: bool) -> None:
    """Show the queues and what they use, or change them."""
    if ctx.invoked_subcommand:
        return
    found = connect().queues()
    if as_json:
        print_json(found)
    elif found:
        headings = ("QUEUE", "STATE", "WEIGHT", "RUNNING", "WAITING", "SHARE", "USED", "GUARANTEED")
        print_table((*headings, "MAX"), map(_queue_row, found))
    else:
        remark("no queues yet; each user gets one with their first job")


def _queue_row(queue: QueueStatus) -> tuple[object, ...]:
    used = {name: amount for name, amount in queue.used.items() if amount}
    limits = (amounts(exact(limit)) for limit in (used, queue.guaranteed, queue.max))
    counts = f"{queue.weight:g}", queue.running, queue.waiting, f"{queue.share:.0%}"
    return queue.name, queue.state, *counts, *limits


@queues.command(epilog=examples("muster queues apply queues.yaml"))
@click.argument("file", type=FILE)
def apply(file: str) -> None:
    """Replace the queue tree, all or nothing. Running jobs go on.

    To see first who would gain and lose: muster simulate --history --queues FILE
    """
    from muster.formats.files import read
    from muster.formats.parsed_file import OWN_FORMAT
    from muster.model.queue.spec import QueueConfig
    from muster.model.units import counted

    reading = read(file)
    # A file of Muster's own that has neither queues nor rules may still hold settings.
    document = (
        reading.job if reading.format == OWN_FORMAT and reading.job else reading.only_queues()
    )
    warn_of(reading.warnings)
    if reading.job and reading.queues:
        remark("the file's jobs are not submitted; `muster run` does that", "yellow")
    with document.locating():
        config = QueueConfig.parse(document.data)
        warnings = connect().apply_queues(config)
    for warning in warnings:
        remark(warning, "yellow")
    say(f"applied {counted(sum(1 for _ in config.walk()), 'queue')}")


@queues.command(epilog=examples("muster queues export > queues.yaml"))
@json_flag
def export(as_json: bool) -> None:
    """Print the queue file in force."""
    (print_json if as_json else print_yaml)(connect().queue_file() or {"queues": []})
