"""`muster login`, `muster logout` and `muster whoami`."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

import click

from muster.cli.common import FILE, connect, examples, has_desktop, json_flag
from muster.cli.output import clock, echo, echo_err, print_json
from muster.client import Client, logins
from muster.client.sso_login import SsoLogin, code_listener
from muster.home import Home
from muster.model.errors import InvalidInput, MusterError, Problem, Unauthorized


@click.command(
    epilog=examples(
        "muster login https://muster.example.org",
        "muster login https://muster.example.org --with-token < token.txt",
    )
)
@click.argument("url", required=False)
@click.option("--with-token", is_flag=True, help="Ask for a token, or read it from standard input.")
@click.option("--no-browser", is_flag=True, help="Print an address to open on any machine.")
@click.option("--ca-file", type=FILE, help="Trust the certificates in this file too.")
def login(url: str | None, with_token: bool, no_browser: bool, ca_file: str | None) -> None:
    """Sign in to a shared server, which later commands then use.

    URL is needed only the first time. It and the token are kept in MUSTER_HOME, for you alone.
    """
    home, before = Home.from_environment(), None
    with suppress(InvalidInput):  # a damaged file is about to be replaced
        before = logins.load(home)
    if not (url := url or os.environ.get("MUSTER_URL") or (before.url if before else None)):
        raise InvalidInput(Problem("say where: muster login https://muster.example.org"))
    url = (url if "://" in url else f"https://{url}").strip().rstrip("/")
    before = before if before and before.url == url else None
    if ca_file:
        ca_file = str(Path(ca_file).absolute())
    elif before:
        ca_file = before.ca_file
    sso = None if with_token else SsoLogin(url, ca_file, home)
    if sso and sso.is_offered:
        token = sso.finish(_code(sso, paste=no_browser or not has_desktop()))
    else:
        if sso:
            echo_err("this server has no identity provider; its operator can make you a token")
        token = _prompt("Token")
    with Client(url, token, home=home.path, ca_file=ca_file) as client:
        identity = client.whoami()
    logins.save(home, logins.Login(url, token, ca_file))
    until = f", until {clock(identity.expires_at)}" if identity.expires_at else ""
    echo(f"signed in to {url} as {identity.user}{until}")
    if os.environ.get("MUSTER_TOKEN") or os.environ.get("MUSTER_URL", url).rstrip("/") != url:
        echo_err("MUSTER_URL and MUSTER_TOKEN come first; unset them to use this", "yellow")


@click.command(epilog=examples("muster logout"))
def logout() -> None:
    """End your login. Commands go back to your private server."""
    home = Home.from_environment()
    try:
        if (saved := logins.load(home)) is None:
            echo("you were not signed in")
            return
        with suppress(Unauthorized):  # it has ended already
            Client(saved.url, saved.token, ca_file=saved.ca_file, patience=5).sign_out()
    except MusterError as error:
        echo_err(
            f"the server was not told, so the token is valid until it expires: {error}", "yellow"
        )
    logins.delete(home)
    echo("signed out")


@click.command(epilog=examples("muster whoami"))
@json_flag
def whoami(as_json: bool) -> None:
    """Show who you are on the server, and your roles."""
    identity, server = connect().whoami(), logins.current(Home.from_environment())
    if as_json:
        print_json(identity)
        return
    roles = [f"{identity.role} of every queue"] if identity.role != "none" else []
    roles += [f"{role} of {queue}" for queue, role in identity.roles.items()]
    facts = {
        "user": identity.user + " (the operator)" * (identity.operator and not identity.private),
        "server": server.url if server else "your private server",
        "groups": ", ".join(identity.groups) or "none",
        "roles": ", ".join(roles) or "none",
        "expires": clock(identity.expires_at) if identity.expires_at else "never",
    }
    for label, fact in facts.items():
        echo(f"{label:9}{fact}")


def _code(sso: SsoLogin, *, paste: bool) -> str:
    if paste:
        echo_err("open this address in any browser, and paste the code that it leads to:")
        print(sso.address(), flush=True)
        return _prompt("Code")
    import threading
    import webbrowser

    with code_listener() as (port, wait):
        echo_err("sign in in your browser; if it is on another machine, use --no-browser")
        print(address := sso.address(port), flush=True)
        # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        return wait()


def _prompt(question: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(question, hide_input=True, err=True)).strip()
    line = sys.stdin.buffer.readline(4096).decode("utf-8-sig", errors="replace").strip()
    if not line:
        raise InvalidInput(Problem(f"has no {question.lower()}", source="standard input"))
    return line
