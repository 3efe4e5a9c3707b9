"""`muster top`."""

from __future__ import annotations

import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, duration, examples, flag_errors, json_flag
from muster.cli.output import print_json
from muster.model.errors import InvalidInput, Problem, Throttled, Unavailable

if TYPE_CHECKING:
    from rich.console import Console

    from muster.cli.insight.top_screen import Snapshot
    from muster.client import Client

_MIN_INTERVAL, _MAX_INTERVAL = 0.2, 3600
_JOBS_ONCE = 50  # running ones, and as many that wait


@click.command(epilog=examples("muster top", "muster top --queue research", "muster top --once"))
@click.option("--queue", metavar="PATH", help="Only this queue and those below it.")
@click.option("--user", metavar="NAME", help="Only this user's jobs.")
@click.option(
    "--every",
    metavar="TIME",
    default="2s",
    callback=duration,
    help="The refresh interval. Default: 2s.",
)
@click.option("--once", is_flag=True, help="Print it once, as in a pipe.")
@json_flag
def top(queue: str | None, user: str | None, every: float, once: bool, as_json: bool) -> None:
    """Watch the load, the queues and the jobs. Press q to quit."""
    from rich.console import Console

    from muster.cli.insight.top_screen import screen

    if not _MIN_INTERVAL <= every <= _MAX_INTERVAL:
        raise InvalidInput(Problem("must be from 200ms to 1h", source="--every"))
    client, console = connect(), Console(highlight=False)
    with flag_errors():
        snapshot = _fetch(client, queue, user, _JOBS_ONCE)
    if as_json:
        print_json(snapshot)
    elif once or not sys.stdout.isatty():
        console.width = console.width if sys.stdout.isatty() else 160
        console.print(screen(snapshot, console.width))
    else:
        with suppress(KeyboardInterrupt):
            _watch(console, snapshot, user, every)


def _fetch(client: Client, queue: str | None, user: str | None, limit: int) -> Snapshot:
    from muster.cli.insight.top_screen import Snapshot

    running, waiting = (
        list(client.jobs(state=states, queue=queue, user=user, limit=limit))
        for states in (("starting", "running"), ("queued", "suspended"))
    )
    return Snapshot(client.server(), queue or "", client.queue_shares(), running, waiting)


def _watch(console: Console, snapshot: Snapshot, user: str | None, every: float) -> None:
    from rich.live import Live

    from muster.cli.insight.top_screen import screen
    from muster.client import Client

    client, problem = Client(patience=0), ""  # so that an outage shows, and keys still work
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(screen(snapshot, console.width, console.height, problem), refresh=True)
            if _wait_for_quit(every):
                return
            try:
                snapshot, problem = _fetch(client, snapshot.queue or None, user, console.height), ""
            except (Unavailable, Throttled) as error:
                problem = f"Out of date, and trying again: {error}"


@contextmanager
def _single_keys() -> Iterator[None]:
    import termios
    import tty

    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _wait_for_quit(timeout: float) -> bool:
    """Any other key ends the wait too."""
    if not sys.stdin.isatty():
        time.sleep(timeout)
        return False
    ready, _, _ = select.select([sys.stdin], [], [], timeout)
    return bool(ready) and os.read(sys.stdin.fileno(), 64).lower() in (b"", b"q", b"\x04", b"\x1b")
