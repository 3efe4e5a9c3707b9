"""`muster exec`."""

from __future__ import annotations

import os
import queue
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, job_argument
from muster.model.views.exec import STDOUT, Input, Resize

if TYPE_CHECKING:
    from muster.client import Client

SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_STDIN = 0


@click.command(
    "exec",
    short_help="Run a command, or a shell, inside a running task.",
    epilog=examples("muster exec train", "muster exec train --task worker-1 -- nvidia-smi"),
)
@job_argument
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--task", metavar="TASK", help="A task such as worker-1, or a role. Default: any.")
def exec(job: str, command: tuple[str, ...], task: str | None) -> None:
    """Run a command in a task's environment, and exit with its exit code.

    Without a command it opens a shell. It gets a terminal if input and output are one.
    """
    client = connect()
    raise SystemExit(attach(client, client.status(job).id, command or SHELL, task))


def attach(client: Client, job: str, command: tuple[str, ...], task: str | None) -> int:
    """Connects the command to this process's input and output. Returns its exit code."""
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    pieces: queue.SimpleQueue[Input | None] = queue.SimpleQueue()
    with ExitStack() as stack:
        if interactive:
            stack.callback(termios.tcsetattr, _STDIN, termios.TCSADRAIN, termios.tcgetattr(_STDIN))
            tty.setraw(_STDIN, termios.TCSANOW)
            signal.signal(signal.SIGWINCH, lambda *_: _put_size(pieces))
            _put_size(pieces)
            threading.Thread(target=_put_keys, args=(pieces,), daemon=True).start()
        stdin = iter(pieces.get, None) if interactive else _typed()
        return client.exec(job, command, task=task, stdin=stdin, tty=interactive, write=_write)


def _typed() -> Iterator[bytes]:
    return iter(lambda: os.read(_STDIN, 1 << 18), b"")


def _put_keys(pieces: queue.SimpleQueue[Input | None]) -> None:
    for keys in _typed():
        pieces.put(keys)
    pieces.put(None)


def _put_size(pieces: queue.SimpleQueue[Input | None]) -> None:
    columns, rows = os.get_terminal_size()
    if columns and rows:
        pieces.put(Resize(columns, rows))


def _write(stream: int, data: bytes) -> None:
    file = sys.stdout.buffer if stream == STDOUT else sys.stderr.buffer
    file.write(data)
    file.flush()
