"""`muster job run`, which takes the flags of Submarine's `job run`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from muster.cli.common import FILE, connect, examples
from muster.cli.jobs.follow import follow_and_exit
from muster.cli.output import warn_of

# Each flag's value, its place in Submarine's own job file, and what it is for.
_FLAGS = {
    "name": ("NAME", "spec.name", "The job's name."),
    "framework": ("NAME", "spec.framework", "tensorflow, the default, or pytorch."),
    "queue": ("PATH", "scheduling.queue", "Its queue. Default: your own."),
    "docker_image": ("REF", "configs.docker_image", "The image of every role."),
    "input_path": ("PATH", "configs.input_path", "Replaces %input_path%."),
    "checkpoint_path": ("PATH", "configs.checkpoint_path", "Replaces %checkpoint_path%."),
    "saved_model_path": ("PATH", "configs.saved_model_path", "Replaces %saved_model_path%."),
    "num_workers": ("N", "roles.worker.replicas", "Workers, the master included. Default: 1."),
    "worker_resources": ("AMOUNTS", "roles.worker.resources", "Such as memory=8G,vcores=2,gpu=2."),
    "worker_launch_cmd": ("COMMAND", "roles.worker.launch_cmd", "What each worker runs."),
    "worker_docker_image": ("REF", "roles.worker.docker_image", "The workers' image."),
    "num_ps": ("N", "roles.ps.replicas", "Parameter servers. Default: 0."),
    "ps_resources": ("AMOUNTS", "roles.ps.resources", "What each of them needs."),
    "ps_launch_cmd": ("COMMAND", "roles.ps.launch_cmd", "What each of them runs."),
    "ps_docker_image": ("REF", "roles.ps.docker_image", "Their image."),
    "tensorboard_resources": ("AMOUNTS", "tensorBoard.resources", "Default: memory=4G,vcores=1."),
    "tensorboard_docker_image": ("REF", "tensorBoard.docker_image", "TensorBoard's image."),
    "env": ("NAME=VALUE", "configs.envs", "An environment variable for all tasks."),
    "quicklink": ("LABEL=URL", "configs.quicklinks", "Such as Notebook=http://master-0:8080."),
    "localization": ("FROM:TO", "configs.localizations", "A file or directory for each task."),
    "conf": ("NAME=VALUE", "conf", "Ignored, with a warning."),
    "keytab": ("FILE", "security.keytab", "Ignored, with a warning."),
    "principal": ("NAME", "security.principal", "Ignored, with a warning."),
    "distribute_keytab": ("", "security.distribute_keytab", "Ignored, with a warning."),
    "tensorboard": ("", "tensorBoard", "Add a TensorBoard, which `muster open` shows."),
    "wait_job_finish": ("", "configs.wait_job_finish", "Show its output, and exit as it does."),
}
_REPEATABLE = ("env", "quicklink", "localization", "conf")


def _submarine_flags(command: Callable[..., None]) -> Callable[..., None]:
    for name, (metavar, _, text) in reversed(_FLAGS.items()):
        kind: dict[str, Any] = {"metavar": metavar, "multiple": name in _REPEATABLE}
        command = click.option(f"--{name}", help=text, **kind if metavar else {"is_flag": True})(
            command
        )
    return command


class _OneDashOrTwo(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {option for parameter in self.params for option in parameter.opts}
        words = [f"-{word}" if f"-{word.partition('=')[0]}" in known else word for word in args]
        return super().parse_args(ctx, words)


@click.group(epilog=examples("muster job run --help"))
def job() -> None:
    """Run a job with Submarine's flags."""


@job.command(
    cls=_OneDashOrTwo,
    epilog=examples(
        "muster job run --name mnist --num_workers 2 --worker_resources memory=8G,vcores=2,gpu=2 "
        "--worker_launch_cmd 'python train.py --data %input_path%' --input_path s3://data/mnist"
    ),
)
@_submarine_flags
@click.option("-f", "file", type=FILE, help="Submarine's YAML file; flags override it.")
@click.option("--cluster", metavar="NAME", envvar="MUSTER_CLUSTER", help="Such as a YARN one.")
@click.option("--verbose", "--insecure", is_flag=True, expose_value=False, help="No effect.")
@click.option("--dry-run", is_flag=True, help="Print it as a Muster file, with no server.")
def run(file: str | None, cluster: str | None, dry_run: bool, **flags: Any) -> None:
    """Submit a job as Submarine's `job run` does, and print its id. Flags take one dash or two."""
    from muster.cli.files.validate import check
    from muster.formats.importers import submarine
    from muster.formats.parsing.document import read_document
    from muster.formats.parsing.writing import to_yaml

    places = {f"--{name}": tuple(place.split(".")) for name, (_, place, _) in _FLAGS.items()}
    given = {f"--{name}": value for name, value in flags.items() if value not in (None, (), False)}
    parsed, waits = submarine.from_flags(given, places, read_document(file) if file else None)
    document = parsed.only_job()
    warn_of(parsed.warnings)
    if cluster:
        document.data["select"] = {"cluster": cluster}
    if dry_run:
        check(document)
        print(to_yaml(document.data), end="")
        return
    client = connect()
    with document.locating():
        submitted = client.submit(document.data)
    follow_and_exit(client, submitted, detach=not waits, as_json=False)
