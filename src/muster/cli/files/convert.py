"""`muster convert`."""

from __future__ import annotations

import click

from muster.cli.common import FILE, examples, json_flag
from muster.cli.output import print_json, remark, warn_of


@click.command(
    epilog=examples(
        "muster convert pytorchjob.yaml > job.yaml",
        "muster convert yunikorn-configs.yaml > queues.yaml",
        "muster convert templates.yaml flow.yaml | muster run -",
    )
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--queues", is_flag=True, help="Of a file with both, print the queues.")
@json_flag
def convert(files: tuple[str, ...], queues: bool, as_json: bool) -> None:
    """Print another system's file as a Muster file, with no server.

    It reads the files of Volcano, YuniKorn, FrameworkController, FrameworkLauncher, Submarine,
    Kubeflow and the Spark operator, Kubernetes Jobs and CronJobs, and sbatch scripts. Several files
    are read as one. What cannot be honoured is named on standard error.
    """
    from muster.cli.files.validate import check
    from muster.formats.files import read
    from muster.formats.parsing.writing import to_yaml

    reading = read(*files)
    document = reading.only_queues() if queues or reading.job is None else reading.job
    check(document)
    warn_of(reading.warnings)
    if reading.queues and reading.job and not queues:
        remark("the file also has queues; --queues prints those", "yellow")
    if as_json:
        print_json(document.data)
    else:
        print(to_yaml(document.data), end="")
