"""`muster shell`."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import connect, examples
from muster.cli.jobs.exec import SHELL, attach
from muster.cli.jobs.follow import report_end
from muster.cli.jobs.job_builder import JobBuilder
from muster.cli.jobs.job_flags import apply_flags, name_flag, queue_flag, task_flags
from muster.cli.output import echo_err
from muster.model.views.stream import Happened, Output, Waiting

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus

# The task lives for as long as a shell holds its pipe open. So it ends with the connection, even
# if this process is killed, and after two minutes if no shell ever comes.
_HOLD = """\
mkfifo -m 600 "$0" || exit
trap 'rm -f "$0"' EXIT; trap exit TERM
(sleep 120; : >"$0") &
cat "$0" &
echo ready
wait $!"""
_ENTER = '[ -p "$0" ] && exec 9>"$0" && "$@" 9>&-'


@click.command(
    short_help="Wait for resources, and open a shell on them.",
    epilog=examples("muster shell --gpu 1", "muster shell --cluster hpc --cpu 8 --timeout 2h"),
)
@name_flag
@queue_flag
@task_flags
@click.option("--timeout", metavar="TIME", help="End it after this long.")
def shell(**flags: Any) -> None:
    """Queue a job, and open a shell in it once it runs. The job ends when the shell does."""
    client, builder, pipe = connect(), JobBuilder(None), f"/tmp/muster-{secrets.token_hex(8)}"
    apply_flags(builder, flags)
    holder = {"name": "shell", "command": ["sh", "-c", _HOLD, pipe], "preemptible": False}
    with builder.locating():
        job = client.submit(holder | {"live_code": True}, **builder.fields)
    try:
        _await_start(client, job)
        code = attach(client, job.id, ("sh", "-c", _ENTER, pipe, *SHELL), None)
    except BaseException:
        client.cancel(job)
        raise
    client.wait(job)
    raise SystemExit(code)


def _await_start(client: Client, job: JobStatus) -> None:
    printed, is_running = b"", False
    for record in client.stream(job):
        if isinstance(record, Waiting):
            echo_err(f"{job.name} ({job.id}) is queued: {record.reason}")
        elif isinstance(record, Output):
            printed = printed[-8:] + record.data
        elif isinstance(record, Happened):
            is_running |= record.kind == "running"
            if record.kind == "delayed":
                echo_err(record.message)
        if is_running and printed.endswith(b"ready\n"):
            return
    report_end(job := client.status(job), repeat_last_lines=True)
    raise SystemExit(job.exit_code or 1)
