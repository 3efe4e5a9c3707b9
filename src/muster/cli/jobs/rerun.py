"""`muster rerun`."""

from __future__ import annotations

import click

from muster.cli.common import connect, examples, job_argument, json_flag
from muster.cli.jobs.follow import follow_and_exit
from muster.cli.jobs.job_flags import detach_flag, key_flag


@click.command(epilog=examples("muster rerun sweep", "muster rerun pipeline -d"))
@job_argument
@key_flag
@detach_flag
@json_flag
def rerun(job: str, key: str | None, detach: bool, as_json: bool) -> None:
    """Run again what did not succeed.

    Of an array, that is the members that did not. Of a workflow, it is the jobs that did not, and
    those that come after them. The result is a new job which, as with `run`, gets this directory
    and this shell's variables.
    """
    client = connect()
    follow_and_exit(client, client.rerun(job, key=key), detach=detach, as_json=as_json)
