"""`muster shell`."""

from __future__ import annotations

from typing import Any

import click

from muster.cli.common import connect, examples
from muster.cli.jobs.exec import SHELL, attach
from muster.cli.jobs.follow import report_end
from muster.cli.jobs.job_builder import JobBuilder
from muster.cli.jobs.job_flags import apply_flags, name_flag, queue_flag, task_flags
from muster.cli.output import echo_err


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
    from muster.client.holder import holding

    client, builder = connect(), JobBuilder(None)
    apply_flags(builder, flags)
    with (
        builder.locating(),
        holding(client, {"name": "shell"} | builder.fields, echo_err) as holder,
    ):
        if (job := holder.job).state.finished:
            report_end(job, repeat_last_lines=True)
            raise SystemExit(job.exit_code or 1)
        code = attach(client, job.id, holder.command(SHELL), None)
    raise SystemExit(code)
