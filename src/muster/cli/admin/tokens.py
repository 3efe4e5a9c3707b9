"""`muster tokens`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, flag_errors, json_flag
from muster.cli.output import clock, echo, echo_err, print_json, print_list
from muster.model.errors import InvalidInput, Problem
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.model.auth.identity import TokenInfo


@click.group(
    invoke_without_command=True,
    epilog=examples(
        "muster tokens create nightly --expires 60d",
        "muster tokens create --user ann --group vision",
        "muster tokens revoke 3f9a1c0b7d2e",
    ),
)
@click.option("-a", "--all", "everyone", is_flag=True, help="Everyone's, for an admin.")
@json_flag
@click.pass_context
def tokens(context: click.Context, everyone: bool, as_json: bool) -> None:
    """List your tokens, logins and browser sessions."""
    if not context.invoked_subcommand:
        found = connect().tokens(everyone=everyone)
        empty = "there are none" if everyone else "you have none; --all lists everyone's"
        print_list(found, as_json, "ID USER KIND EXPIRES USED NAME", _row, empty)


def _row(t: TokenInfo) -> tuple[object, ...]:
    return t.id, t.user, t.kind, clock(t.expires_at), t.used_at and clock(t.used_at), t.name


@tokens.command(epilog=examples("MUSTER_TOKEN=$(muster tokens create nightly)"))
@click.argument("name", default="")
@click.option("--expires", metavar="TIME", help="How long it is valid. Default: 30d.")
@click.option("--user", metavar="NAME", help="The token's user. For the operator only.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="A group of that user.")
@json_flag
def create(
    name: str, expires: str | None, user: str | None, groups: tuple[str, ...], as_json: bool
) -> None:
    """Make a token, and print it this once. NAME says what it is for."""
    with flag_errors(name="NAME", groups="--group"):
        made = connect().create_token(name, expires=expires, user=user, groups=groups)
    if as_json:
        print_json(made)
    else:
        echo(made.token)
        echo_err(f"token {made.id} stands for {made.user} until {clock(made.expires_at)}")


@tokens.command(
    epilog=examples("muster tokens revoke 3f9a1c0b7d2e", "muster tokens revoke --user ann")
)
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--user", metavar="NAME", help="All of this user's, for an admin.")
def revoke(ids: tuple[str, ...], user: str | None) -> None:
    """Revoke tokens, and those that were created with them. Jobs keep running.

    --user also pauses that user's schedules, and closes their links and services to them.
    """
    if not (ids or user):
        raise InvalidInput(Problem("give a token's id, or --user; `muster tokens` lists them"))
    client = connect()
    for token_id in ids:
        client.revoke_token(token_id)
        echo(f"revoked {token_id}")
    if user:
        echo(f"revoked {counted(client.revoke_tokens_of(user), 'token')} of {user}")
