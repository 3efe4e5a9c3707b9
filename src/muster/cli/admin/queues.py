"""`muster queues`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from muster.cli.common import FILE, connect, examples, json_flag
from muster.cli.output import (
    amounts,
    echo,
    echo_err,
    format_amounts,
    print_json,
    print_list,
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
    if not ctx.invoked_subcommand:
        headings = "QUEUE STATE WEIGHT RUNNING WAITING SHARE USED GUARANTEED MAX"
        empty = "no queues yet; each user gets one with their first job"
        print_list(connect().queues(), as_json, headings, _queue_row, empty)


def _queue_row(queue: QueueStatus) -> tuple[object, ...]:
    used = {name: amount for name, amount in queue.used.items() if amount}
    limits = (amounts(format_amounts(limit)) for limit in (used, queue.guaranteed, queue.max))
    counts = f"{queue.weight:g}", queue.running, queue.waiting, f"{queue.share:.0%}"
    return queue.name, queue.state, *counts, *limits


@queues.command(epilog=examples("muster queues apply queues.yaml"))
@click.argument("file", type=FILE)
def apply(file: str) -> None:
    """Replace the queue tree, all or nothing. Running jobs are not stopped.

    To see first who would gain and lose: muster simulate --history --queues FILE
    """
    from muster.formats.files import parse
    from muster.formats.parsed_file import OWN_FORMAT
    from muster.formats.parsing.document import read_source
    from muster.model.queue.spec import QueueConfig
    from muster.model.units import counted

    text, source = read_source(file)
    parsed = parse(text, source)
    # A file of Muster's own that has neither queues nor rules may still hold settings.
    document = parsed.job if parsed.format == OWN_FORMAT and parsed.job else parsed.only_queues()
    warn_of(parsed.warnings)
    if parsed.job and parsed.queues:
        echo_err("the file's jobs are not submitted; `muster run` does that", "yellow")
    with document.locating():
        config = QueueConfig.parse(document.data)
        is_own = parsed.format == OWN_FORMAT and parsed.job is None
        warnings = connect().apply_queues(text if is_own else config)
    for warning in warnings:
        echo_err(warning, "yellow")
    echo(f"applied {counted(sum(1 for _ in config.walk()), 'queue')}")


@queues.command(epilog=examples("muster queues export > queues.yaml"))
@json_flag
def export(as_json: bool) -> None:
    """Print the queue file in force."""
    if as_json:
        print_json(connect().queue_file() or {"queues": []})
    else:
        echo(connect().queue_text().replace("\r\n", "\n").removesuffix("\n"))
