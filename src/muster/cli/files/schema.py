"""`muster schema`."""

from __future__ import annotations

import click

from muster.cli.common import examples
from muster.cli.output import print_json


@click.command(epilog=examples("muster schema job > job.schema.json"))
@click.argument("kind", type=click.Choice(["job", "queues", "cluster"]))
def schema(kind: str) -> None:
    """Print a file's JSON Schema, for an editor or a linter.

    Many editors use it for a YAML file that begins: # yaml-language-server: $schema=job.schema.json
    """
    from muster.formats.parsing.schema import schema_of

    print_json(schema_of(kind))
