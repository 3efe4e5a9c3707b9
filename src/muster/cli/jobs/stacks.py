"""`muster stacks`."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import click

from muster.cli.common import connect, examples, job_argument
from muster.model import stacks as dumps
from muster.model.errors import Conflict, MusterError

_AT_ONCE = 8


@click.command(
    short_help="Show where each rank's Python is, and which differs.",
    epilog=examples("muster stacks train"),
)
@job_argument
def stacks(job: str) -> None:
    """Show the Python stacks of a running job. Its tasks need py-spy on their PATH."""
    client = connect()
    status = client.status(job)
    if not (tasks := [f"{t.role}-{t.index}" for t in status.tasks if t.state == "running"]):
        raise Conflict(f"{status.name} ({status.id}) is {status.state}, and has no running task")

    def dump(task: str) -> str:
        pieces: list[bytes] = []
        try:
            client.exec(status.id, dumps.DUMP, task=task, write=lambda _, data: pieces.append(data))
        except MusterError as error:
            return str(error)
        return b"".join(pieces).decode(errors="replace")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = dumps.parse(dict(zip(tasks, pool.map(dump, tasks), strict=True)))
    verdict = dumps.compare(found)
    text = "\n\n".join(filter(None, (dumps.report(found), verdict)))
    click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in text))
    raise SystemExit(0 if verdict else 1)
