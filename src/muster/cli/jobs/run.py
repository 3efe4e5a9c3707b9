"""`muster run`."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from muster.cli.common import FILE, INTERRUPTED, connect, examples, json_flag
from muster.cli.jobs.follow import follow_and_exit
from muster.cli.jobs.job_builder import JobBuilder, holds_batch_script
from muster.cli.jobs.job_flags import (
    WithCommand,
    apply_flags,
    detach_flag,
    env_flag,
    key_flag,
    name_flag,
    queue_flag,
    setup_flags,
)
from muster.cli.output import echo_err, print_json, print_yaml
from muster.model.errors import InvalidInput, Problem

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus


class _RunCommand(WithCommand):
    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[FILE]", "[OPTIONS]", "[-- COMMAND...]"]


@click.command(
    cls=_RunCommand,
    epilog=examples(
        "muster run -- python train.py",
        "muster run -n 2 --framework pytorch -- python train.py",
        "muster run --gpu 1 --memory 16Gi --timeout 2h -d -- python train.py --lr 0.1",
        "muster run --grid LR=0.1,0.01 --grid SEED=1,2,3 --parallel 2 -- python train.py",
        "muster run job.yaml --env EPOCHS=10",
    ),
)
@click.argument("files", nargs=-1, type=FILE)
@name_flag
@queue_flag
@click.option("-n", "--replicas", metavar="N", help="How many tasks. Default: 1.")
@click.option("--cpu", metavar="N", help="CPUs per task, such as 2 or 0.5. Default: 1.")
@click.option("--memory", metavar="SIZE", help="Memory per task, such as 8Gi.")
@click.option("--gpu", metavar="N", help="GPUs per task; 0.25 shares one.")
@click.option("--port", metavar="NAME", multiple=True, help="Give each task a free port.")
@click.option("--link", metavar="NAME", multiple=True, help="A port that `muster open` reaches.")
@click.option("--framework", metavar="NAME", help="Such as pytorch, mpi, ray or spark.")
@click.option("--image", metavar="REF", help="Run in pods of this image, if there is a cluster.")
@click.option("--no-code", is_flag=True, help="Do not send this directory to the cluster.")
@click.option("--live-code", is_flag=True, help="Run the code as it is when each task starts.")
@env_flag
@setup_flags
@click.option("--retries", metavar="N", help="Restarts after a failure. Default: 0.")
@click.option("--timeout", metavar="TIME", help="The time limit for one run, such as 2h.")
@click.option("--signal", metavar="USR1@TIME", help="Warn it this long before its timeout.")
@click.option("--continuations", metavar="N", help="How often it goes on after its timeout.")
@click.option("--priority", metavar="N", help="Higher goes first. Default: 0.")
@click.option("--checkpoints", metavar="TIME", help="How often it saves its work.")
@click.option("--grace", metavar="TIME", help="The time from SIGTERM to SIGKILL. Default: 10s.")
@click.option("--after", metavar="JOB", multiple=True, help="A job that must succeed first.")
@click.option("--after-end", metavar="JOB", multiple=True, help="One that must end, in any way.")
@click.option("--after-failure", metavar="JOB", multiple=True, help="Run only if it fails.")
@click.option("--array", metavar="N", help="Run N copies; each gets MUSTER_ARRAY_INDEX.")
@click.option("--grid", metavar="NAME=A,B", multiple=True, help="A copy for each combination.")
@click.option(
    "--random", metavar="NAME=A..B", multiple=True, help="Drawn for each copy; or log:A..B, or A,B."
)
@click.option("--seed", metavar="N", help="For --random. Default: 0.")
@click.option("--stop-early", metavar="METRIC", help="Stop the copies that fall behind in it.")
@click.option("--parallel", metavar="N", help="The maximum number of copies at once.")
@click.option("--schedule", metavar="CRON", help="Run at these times, such as '30 2 * * *'.")
@click.option("--timezone", metavar="ZONE", help="The schedule's time zone. Default: UTC.")
@key_flag
@detach_flag
@click.option("--dry-run", is_flag=True, help="Check that the job can run here, and print it.")
@json_flag
def run(
    *,
    files: tuple[str, ...],
    command: list[str],
    link: tuple[str, ...],
    grid: tuple[str, ...],
    random: tuple[str, ...],
    key: str | None,
    no_code: bool,
    live_code: bool,
    detach: bool,
    dry_run: bool,
    as_json: bool,
    **flags: str | tuple[str, ...] | None,
) -> None:
    """Run a job, show its output, and exit with its exit code.

    FILE is a job file, or - for standard input; flags override it. An sbatch script gets the
    words after it as its arguments. Local tasks run in this
    directory, with your environment variables and the code as it is now; pods get a copy of the
    directory. Ctrl-C leaves the job running; press it twice to cancel the job. With --json, the
    job's status is printed instead of its output.
    """
    file, cluster = _job_file(files, command), flags["cluster"]
    client = connect() if file and cluster else None
    on_slurm = _are_slurm(client, str(cluster)) if client else []
    builder = JobBuilder(file, for_slurm=bool(on_slurm) and all(on_slurm))
    if builder.is_batch_script:
        builder.add_arguments([*files[1:], *command])
        command = []
        if any(on_slurm):
            _refuse_overrides(flags)
    apply_flags(builder, flags)
    for assignment in grid:
        builder.add_grid(assignment)
    for assignment in random:
        builder.add_random(assignment)
    if link:
        builder.add_links(link)
    if no_code:
        builder.ship_no_code()
    if live_code:
        builder.override("--live-code", True)
    if command:
        builder.set_command(command)
        _warn_of_unexpanded(command, grid + random)
        if command in (["bash"], ["sh"], ["zsh"]) and sys.stdin.isatty():
            raise InvalidInput(Problem("a job has no terminal; `muster shell` gives you one"))

    client = client or connect()
    if dry_run:
        with builder.locating():
            (print_json if as_json else print_yaml)(client.check(builder.fields))
        return
    follow_and_exit(client, _submit(client, builder, key), detach=detach, as_json=as_json)


def _warn_of_unexpanded(command: list[str], grid: tuple[str, ...]) -> None:
    """A whole sweep would run with the text `$LR` for its learning rate."""
    for name in (assignment.partition("=")[0] for assignment in grid):
        if any(re.fullmatch(rf"(-\S+=)?\$\{{?{re.escape(name)}\}}?", word) for word in command):
            example = f"sh -c 'python train.py --{name.lower()} ${name}'"
            echo_err(
                f"no shell reads this command, so ${name} stays as it is; try -- {example}",
                "yellow",
            )
            return


def _job_file(files: tuple[str, ...], command: list[str]) -> str | None:
    if len(files) > 1 and not holds_batch_script(files[0]):
        example = f"muster run -- {' '.join(files)}"
        raise InvalidInput(Problem(f"give one job file, or put `--` before a command: {example}"))
    if not files and not command:
        message = "give a job file, or a command after `--`: muster run -- python train.py"
        raise InvalidInput(Problem(message))
    return files[0] if files else None


def _submit(client: Client, builder: JobBuilder, key: str | None) -> JobStatus:
    try:
        with builder.locating():
            return client.submit(builder.fields, key=key)
    except KeyboardInterrupt:
        echo_err("interrupted while submitting; `muster ls` shows whether the job was accepted")
        raise SystemExit(INTERRUPTED) from None


def _are_slurm(client: Client, clusters: str) -> list[bool]:
    slurm = {each.name for each in client.clusters() if "slurm" in each.spec}
    return [name in slurm for name in clusters.split(",")]


def _refuse_overrides(flags: Mapping[str, object]) -> None:
    """Slurm goes by the script's directives, and would never hear of these."""
    sizes = ("replicas", "cpu", "memory", "gpu", "timeout", "image", "framework", "array")
    if given := next(filter(flags.get, sizes), None):
        message = "the script goes to Slurm as it is; change its #SBATCH lines"
        raise InvalidInput(Problem(message, source=f"--{given}"))
