"""`muster rerun`."""

from __future__ import annotations

from typing import Any

import click

from muster.cli.common import connect, examples, json_flag
from muster.cli.jobs.follow import follow_and_exit
from muster.cli.jobs.job_builder import JobBuilder
from muster.cli.jobs.job_flags import WithCommand, apply_flags, detach_flag, env_flag, key_flag
from muster.cli.jobs.selection import chosen, jobs_or_filters
from muster.cli.output import print_json
from muster.model.state.job import JobState

# `--name` and `--queue` are filters here.
_OVERRIDES = {
    "cpu": "N",
    "memory": "SIZE",
    "gpu": "N",
    "replicas": "N",
    "image": "REF",
    "timeout": "TIME",
    "retries": "N",
    "priority": "N",
}


def _override_flags(command: Any) -> Any:
    for name, metavar in reversed(_OVERRIDES.items()):
        command = click.option(f"--{name}", metavar=metavar, help="In place of the old.")(command)
    return env_flag(command)


@click.command(
    cls=WithCommand,
    epilog=examples(
        "muster rerun sweep --memory 32Gi",
        "muster rerun sweep:best:loss --resume --env EPOCHS=100",
        "muster rerun --state failed --ended-since 3h",
    ),
)
@jobs_or_filters
@click.option("--resume", is_flag=True, help="Start with the old job's checkpoints.")
@click.option("--same-code", is_flag=True, help="Run the old job's code, in its directory.")
@_override_flags
@key_flag
@detach_flag
@json_flag
def rerun(command: list[str], key: str | None, detach: bool, as_json: bool, **given: Any) -> None:
    """Rerun the part of a finished job that did not succeed.

    For an array, that is the members that did not succeed. For a workflow, it is those jobs and
    the jobs that depend on them. A job that succeeded runs again if you change something. The
    result is a new job. As with `run`, it gets this directory and your environment variables, and
    also those of the first run that this shell lacks. With filters, or with several jobs, it prints
    the new ids and does not wait.
    """
    client, builder = connect(), JobBuilder(None)
    apply_flags(builder, {name: given.pop(name) for name in (*_OVERRIDES, "env")})
    if command:
        builder.override("COMMAND", command)
    changes = builder.fields | {name: given.pop(name) for name in ("resume", "same_code")}
    jobs = chosen(client, "rerun", (JobState.FAILED, JobState.CANCELLED), given)
    is_one, again = len(given["jobs"]) == 1, []
    for job in sorted(jobs, key=lambda job: job.submitted_at):
        with builder.locating():
            own_key = key if is_one else key and f"{key}/{job.id}"
            again.append(client.rerun(job, key=own_key, **changes))
        if is_one:
            follow_and_exit(client, again[0], detach=detach, as_json=as_json)
        elif not as_json:
            print(again[-1].id)
    if as_json:
        print_json(again)
