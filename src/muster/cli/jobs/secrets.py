"""`muster secrets`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from muster.cli.common import FILE, connect, examples, json_flag
from muster.cli.output import clock, echo, echo_err, print_json, print_table
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.secrets import MAX_SECRET_SIZE
from muster.model.units import round_bytes


@click.group(
    invoke_without_command=True,
    epilog=examples(
        "muster secrets set hub",
        "muster run --secret HF_TOKEN=hub -- python train.py",
        "muster secrets remove hub",
    ),
)
@json_flag
@click.pass_context
def secrets(context: click.Context, as_json: bool) -> None:
    """List your secrets. Only your tasks can read their values."""
    if context.invoked_subcommand:
        return
    found = connect().secrets()
    if as_json:
        print_json(found)
    elif found:
        print_table(("NAME", "UPDATED"), ((each.name, clock(each.updated_at)) for each in found))
    else:
        echo_err("you have no secrets; add one with `muster secrets set NAME`")


@secrets.command(
    "set",
    context_settings={"allow_extra_args": True},  # Click would print them, and one may be a value
    epilog=examples(
        "muster secrets set hub",
        "muster secrets set AWS_SECRET_ACCESS_KEY --from-env AWS_SECRET_ACCESS_KEY",
        "muster secrets set deploy-key --from-file key.pem",
    ),
)
@click.argument("name")
@click.option("--from-file", type=FILE, help="Read the value from this file.")
@click.option("--from-env", metavar="VAR", help="Take the value of this environment variable.")
@json_flag
@click.pass_context
def set_secret(
    context: click.Context, name: str, from_file: str | None, from_env: str | None, as_json: bool
) -> None:
    """Add or replace a secret. Its value is asked for, or read from standard input.

    Tasks that start from now on get the new value.
    """
    if context.args or "=" in name:
        raise InvalidInput(Problem("give only the name: a shell's history would keep the value"))
    if from_file and from_env:
        raise InvalidInput(Problem("give --from-file or --from-env, not both"))
    stored = connect().set_secret(name, _value(from_file, from_env))
    print_json(stored) if as_json else echo(f"stored {stored.name}")


@secrets.command("remove", epilog=examples("muster secrets remove hub"))
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret. Running tasks keep it; those that need it from now on cannot start."""
    connect().remove_secret(name)
    echo(f"removed {name}")


def _value(file: str | None, variable: str | None) -> str:
    if variable:
        if variable not in os.environ:
            message = f"{quoted(variable)} is not set in this shell"
            raise InvalidInput(Problem(message, source="--from-env"))
        return os.environ[variable]
    if file is None and sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True))
    source = "standard input" if file in (None, "-") else str(file)
    try:
        with sys.stdin.buffer if file in (None, "-") else Path(source).open("rb") as stream:
            data = stream.read(MAX_SECRET_SIZE + 1)
        if len(data) > MAX_SECRET_SIZE:
            raise InvalidInput(Problem(f"is over {round_bytes(MAX_SECRET_SIZE)}", source=source))
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(Problem(f"cannot read it: {error.strerror}", source=source)) from None
    except UnicodeDecodeError:
        message = "is not UTF-8 text; save it as UTF-8, or encode binary data as Base64"
        raise InvalidInput(Problem(message, source=source)) from None
    # Editors and `echo` end a token's line. A key of several lines needs its last line break.
    return text if "\n" in text.strip() else text.strip()
