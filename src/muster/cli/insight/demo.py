"""`muster demo`."""

from __future__ import annotations

import signal
import sys
import tempfile
from pathlib import Path

import click

from muster.cli.common import browse, examples, no_browser_flag
from muster.cli.output import echo_err
from muster.home import Home
from muster.model.units import counted


@click.command(epilog=examples("muster demo", "muster demo --port 8700 --no-browser"))
@click.option(
    "--port", metavar="N", default=0, type=click.IntRange(0, 65535), help="Default: any free one."
)
@click.option(
    "--days",
    metavar="N",
    default=14,
    type=click.IntRange(1, 28),
    help="Days of history. Default: 14.",
)
@no_browser_flag
def demo(port: int, days: int, no_browser: bool) -> None:
    """Explore a simulated cluster that is full of work.

    It runs nothing for real, and touches none of your own jobs or settings. Ctrl-C ends it, and
    removes all that it stored.
    """
    echo_err(f"simulating {counted(days, 'day')} of work on nodes that do not exist")
    from muster.client import Client
    from muster.demo import server

    def announce(url: str, token: str) -> None:
        with Client(url, token, home=home.path) as client:
            address = client.browser_url("/ui/jobs")
        echo_err("for `muster top`, `muster open` and the rest, run this in another terminal:")
        print(f"\n    export MUSTER_URL={url} MUSTER_TOKEN={token}\n", file=sys.stderr)
        echo_err("this address signs in one browser; Ctrl-C ends the demo")
        browse(address, no_browser)
        sys.stdout.flush()

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the directory is always removed
        signal.signal(number, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(
        prefix="muster-demo-", ignore_cleanup_errors=True
    ) as directory:
        home = Home(Path(directory))
        server.run(home, port, days, announce)
