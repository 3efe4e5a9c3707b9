"""`muster convert` and `muster schema`."""

from __future__ import annotations

import click

from muster.cli.common import FILE, examples, json_flag
from muster.cli.output import echo_err, print_json, warn_of


@click.command(
    epilog=examples(
        "muster convert pytorchjob.yaml > job.yaml",
        "muster convert yunikorn-configs.yaml > queues.yaml",
        "muster convert templates.yaml flow.yaml | muster run -",
    )
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--queues", is_flag=True, help="If a file has jobs too, print its queues.")
@json_flag
def convert(files: tuple[str, ...], queues: bool, as_json: bool) -> None:
    """Print another system's file as a Muster file, with no server.

    It reads the files of Volcano, YuniKorn, FrameworkController, FrameworkLauncher, Submarine,
    Kubeflow and the Spark operator, Kubernetes Jobs and CronJobs, and sbatch scripts. Several files
    are read as one. Unsupported fields are listed on standard error.
    """
    from muster.cli.files.validate import check
    from muster.formats.files import read
    from muster.formats.parsing.writing import to_yaml

    parsed = read(*files)
    document = parsed.only_queues() if queues or parsed.job is None else parsed.job
    check(document)
    warn_of(parsed.warnings)
    if parsed.queues and parsed.job and not queues:
        echo_err("the file also has queues; --queues prints those", "yellow")
    if as_json:
        print_json(document.data)
    else:
        print(to_yaml(document.data), end="")


@click.command(epilog=examples("muster schema job > job.schema.json"))
@click.argument("kind", type=click.Choice(["job", "queues", "cluster"]))
def schema(kind: str) -> None:
    """Print a file's JSON Schema, for an editor or a linter.

    Many editors use it for a YAML file that begins: # yaml-language-server: $schema=job.schema.json
    """
    from muster.formats.parsing.schema import schema_of

    print_json(schema_of(kind))
