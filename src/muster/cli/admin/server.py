"""`muster server`."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import FILE, connect, examples, json_flag, warn_of_stale_server
from muster.cli.output import echo, echo_err, print_json, print_list
from muster.home import Home
from muster.model.errors import InvalidInput, Problem

if TYPE_CHECKING:
    from muster.server.options import Shared

_MIN_TOKEN_LENGTH = 16

_port_option = click.option(
    "--port",
    metavar="N",
    default=0,
    type=click.IntRange(0, 65535),
    help="On 127.0.0.1. Default: the last one, or any.",
)


@click.group(
    invoke_without_command=True,
    short_help="Start, stop or check your private server.",
    epilog=examples(
        "muster server status",
        "muster server stop",
        "muster server --port 8700",
        "muster server --database postgresql://muster@db.example.org/muster --port 8701",
    ),
)
@_port_option
@click.option("--listen", metavar="HOST[:PORT]", help="Run a shared server, for many users.")
@click.option(
    "--local",
    metavar="DIRECTORY",
    help="With --listen, as root: run local tasks too, each under its submitter's Unix account, "
    "with their files in this directory.",
)
@click.option("--token-file", type=FILE, help="With --listen: the operator's token.")
@click.option("--tls-cert", type=FILE, help="With --listen: serve HTTPS with this PEM chain.")
@click.option("--tls-key", type=FILE, help="With --listen: that certificate's private key.")
@click.option("--cluster", type=FILE, multiple=True, help="With --listen: a cluster file to apply.")
@click.option("--queues", type=FILE, help="With --listen: the queue file, which nothing may edit.")
@click.option(
    "--database", metavar="URL", help="Run a replica on this PostgreSQL. Or set MUSTER_DATABASE."
)
@click.option("--advertise", metavar="HOST", help="The address by which other replicas reach it.")
@click.option("--simulate", type=FILE, help="Simulate jobs on this scenario's nodes.")
@click.pass_context
def server(
    ctx: click.Context,
    /,
    port: int,
    database: str | None,
    advertise: str | None,
    simulate: str | None,
    **sharing: Any,
) -> None:
    """Manage your private server or, with no subcommand, run it in the foreground.

    You rarely need this: any command starts the server when none runs. Its state is in MUSTER_HOME
    (default: ~/.muster).
    """
    if ctx.invoked_subcommand is None:
        from muster.server import simulated
        from muster.server.options import Replicated
        from muster.server.process import serve

        if with_port := re.fullmatch(r"([^:]+|\[.+\]):([0-9]+)", sharing["listen"] or ""):
            if port not in (0, int(with_port[2])) or int(with_port[2]) > 65535:
                raise InvalidInput(Problem("give one port, up to 65535", source="--listen"))
            sharing["listen"], port = with_port[1].strip("[]"), int(with_port[2])
        shared = _shared(**sharing) if any(sharing.values()) else None
        replicated = Replicated.read(os.environ, database, advertise)
        if simulate:
            url = replicated.database if replicated else None
            simulated.prepare(Home.from_environment(), Path(simulate), url)
        serve(Home.from_environment(), port, lambda _: None, shared, replicated)


def _shared(
    listen: str | None,
    local: str | None,
    token_file: str | None,
    cluster: tuple[str, ...],
    queues: str | None,
    tls_cert: str | None,
    tls_key: str | None,
) -> Shared:
    from muster.formats.files import read
    from muster.formats.parsing.document import read_document
    from muster.model.cluster import ClusterSpec
    from muster.model.queue.spec import QueueConfig
    from muster.server.options import Shared
    from muster.server.tls import Tls

    if listen is None or token_file is None:
        raise InvalidInput(Problem("a shared server needs both --listen and --token-file"))
    token, *former_tokens = _read_tokens(token_file)
    if local and Path(token_file).stat().st_mode & stat.S_IROTH:
        message = "every account can read it, and so be the operator; run `chmod 600` on it"
        raise InvalidInput(Problem(message, source=token_file))
    clusters = []
    for document in map(read_document, cluster):
        with document.locating():
            clusters.append(ClusterSpec.parse(document.data))
    work_root = Path(local).resolve() if local else None
    config, tls = None, Tls.read(tls_cert, tls_key)
    if queues:
        with (document := read(queues).only_queues()).locating():
            config = QueueConfig.parse(document.data)
    return Shared(listen, token, clusters, tls, work_root, former_tokens, config)


def _read_tokens(file: str) -> list[str]:
    from muster.formats.parsing.document import decode

    try:
        lines = decode(Path(file).read_bytes(), file).splitlines()
    except OSError as error:
        raise InvalidInput(Problem(f"cannot read it: {error.strerror}", source=file)) from None
    tokens = [line.strip() for line in lines if line.strip()] or [""]
    if tokens[0].startswith("# "):
        problem = "a comment on the first line would be the token, so put a real one there"
    elif len(tokens[0]) < _MIN_TOKEN_LENGTH:
        problem = f"a token needs {_MIN_TOKEN_LENGTH} characters or more"
    elif not all(token.isascii() and token.isprintable() for token in tokens):
        problem = "a token is printable ASCII"
    else:
        return tokens
    raise InvalidInput(Problem(f"{problem}; try `openssl rand -hex 32`", source=file))


@server.command(epilog=examples("MUSTER_LOCAL_RESOURCES=cpu=8,memory=16Gi muster server start"))
@_port_option
@json_flag
def start(port: int, as_json: bool) -> None:
    """Start the server in the background, unless it runs."""
    from muster.client import private_server

    home = Home.from_environment()
    warn_of_stale_server(home)
    record = private_server.ensure_running(home, port)
    _describe(record.pid, record.url, record.version, as_json=as_json)


@server.command(epilog=examples("muster server stop"))
def stop() -> None:
    """Stop the server. Tasks keep running, and the next server adopts them."""
    from muster.client import private_server

    if record := private_server.stop(Home.from_environment()):
        echo(f"stopped the server (process {record.pid}); tasks keep running, but no more start")
    else:
        echo("the server was not running")


@server.command(epilog=examples("muster server status --json"))
@json_flag
def status(as_json: bool) -> None:
    """Say whether the server runs, and exit with 1 if not. Starts nothing."""
    from muster.client import logins

    if login := logins.current(Home.from_environment()):
        info = connect().server()
        _describe(info.pid, login.url, info.version, as_json=as_json)
    elif (record := Home.from_environment().running_server()) and record.url:
        _describe(record.pid, record.url, record.version, as_json=as_json)
    else:
        if as_json:
            print_json({"running": False, "pid": None, "url": None, "version": None})
        else:
            echo_err("the server is not running; the next command starts it")
        raise SystemExit(1)


@server.command(epilog=examples("muster server replicas"))
@json_flag
def replicas(as_json: bool) -> None:
    """List the servers that share the database, and say which is the leader."""
    print_list(
        connect().replicas(),
        as_json,
        "REPLICA ROLE URL VERSION PID",
        lambda r: (r.id, "leads" if r.leads else "follows", r.url, r.version, r.pid),
        "this server uses SQLite, and so has no replicas",
    )


def _describe(pid: int, url: str, version: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"running": True, "pid": pid, "url": url, "version": version})
    else:
        echo(f"Muster {version} serves {url} (process {pid})")
