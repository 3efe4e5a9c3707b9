"""The flags that several commands have for describing a job."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from muster.cli.jobs.job_builder import JobBuilder
from muster.model.errors import InvalidInput, Problem

Command = TypeVar("Command", bound=Callable[..., Any])

# The cluster, data, packages, secrets and containers.
_SETUP_FLAGS = (
    ("--cluster", "A,B", False, "Run on whichever starts it. Slurm and YARN must be named."),
    ("--input", "NAME=URL", True, "A path or URL that tasks find at MUSTER_INPUT_<NAME>."),
    ("--output", "NAME=URL", True, "Where the directory MUSTER_OUTPUT_<NAME> is stored."),
    ("--checkpoint-store", "URL", False, "Where MUSTER_CHECKPOINT_DIR is stored."),
    ("--pip", "REQUIREMENT", True, "A package to install, or a requirements file."),
    ("--secret", "VAR[=NAME]", True, "An environment variable from `muster secrets`."),
    ("--container", "ENGINE", False, "Run --image here, with docker, podman or auto."),
)

name_flag = click.option("--name", metavar="NAME", help="A name to find the job by.")
queue_flag = click.option("--queue", metavar="PATH", help="Its queue. Default: your own.")
key_flag = click.option("--key", metavar="TEXT", help="Submit at most one job with this key.")
env_flag = click.option(
    "-e", "--env", metavar="NAME=VALUE", multiple=True, help="An environment variable."
)
detach_flag = click.option("-d", "--detach", is_flag=True, help="Print the job's id and return.")


class WithCommand(click.Command):
    """Hides the words after `--` from the parser, which would take them for FILE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def setup_flags(command: Command) -> Command:
    for flag, metavar, multiple, text in reversed(_SETUP_FLAGS):
        command = click.option(flag, metavar=metavar, multiple=multiple, help=text)(command)
    return command


def task_flags(command: Command) -> Command:
    """The flags of `muster run` that say what each task gets."""
    flags = (
        click.option("--cpu", metavar="N", help="CPUs, such as 2 or 0.5."),
        click.option("--memory", metavar="SIZE", help="Memory, such as 8Gi."),
        click.option("--gpu", metavar="N", help="GPUs; 0.25 shares one."),
        click.option("--image", metavar="REF", help="Run in pods of this image."),
        env_flag,
    )
    for flag in reversed((*flags, setup_flags)):
        command = flag(command)
    return command


def apply_flags(builder: JobBuilder, flags: dict[str, Any]) -> None:
    """Each flag that was given sets the field of the same name."""
    _apply_setup_flags(builder, flags)
    for field, value in flags.items():
        if field == "env":
            for assignment in value:
                builder.set_env(assignment)
        elif value not in (None, ()):
            builder.override(f"--{field.replace('_', '-')}", value)


def _apply_setup_flags(builder: JobBuilder, flags: dict[str, Any]) -> None:
    """Apply, and remove from `flags`, those that do not simply set a field of the same name."""
    if cluster := flags.pop("cluster", None):
        names = cluster.split(",")
        builder.set_field(("select", "cluster"), names if names[1:] else cluster, "--cluster")
    for kind in ("input", "output"):
        for assignment in flags.pop(kind, ()):
            name, equals, location = assignment.partition("=")
            if not equals or "/" in name:
                message = "give it a name first, as in data=s3://bucket/path"
                raise InvalidInput(Problem(message, source=f"--{kind}"))
            builder.set_field((f"{kind}s", name), location, f"--{kind}")
    if (secrets := flags.pop("secret", ())) and (written := builder.fields.get("secrets")):
        names = written if isinstance(written, list | Mapping) else [written]
        if not isinstance(names, Mapping):
            builder.fields["secrets"] = {str(name): name for name in names}
    for assignment in secrets:
        variable, _, name = assignment.partition("=")
        builder.set_field(("secrets", variable), name or variable, "--secret")
