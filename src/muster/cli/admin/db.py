"""`muster db`. It works on the database itself, and so needs no server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from muster.cli.common import examples
from muster.cli.output import echo, echo_err
from muster.home import Home
from muster.model.errors import Conflict, InvalidInput, NotFound, Problem
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.store.db.backups import Copied

_file_argument = click.argument(
    "file", type=click.Path(dir_okay=False, readable=False, path_type=Path)
)
_database_option = click.option(
    "--database",
    metavar="URL",
    help="This PostgreSQL. Default: MUSTER_DATABASE, or else SQLite in MUSTER_HOME.",
)
_replace_flag = click.option(
    "--replace", is_flag=True, help="Overwrite a database that Muster has used, and its jobs."
)


@click.group(
    short_help="Back up, restore or move the database.",
    epilog=examples(
        "muster db backup muster.backup",
        "muster db restore muster.backup",
        "muster db move postgresql://muster@db.example.org/muster",
    ),
)
def db() -> None:
    """Back up, restore or move the database. Run it in the server's environment."""


@db.command(epilog=examples("muster db backup /backups/muster-$(date +%F).backup"))
@_file_argument
@_database_option
@click.option("--replace", is_flag=True, help="Overwrite the file if it exists.")
def backup(file: Path, database: str | None, replace: bool) -> None:
    """Write a consistent snapshot of the database to a file. The server may keep running."""
    from muster.store.db import backups

    location = _url(database) or _sqlite_file(Home.from_environment())
    if file.exists() and not replace:
        raise Conflict(f"{file} exists; name another file, or add --replace")
    _report("backed up", backups.back_up(location, file))


@db.command(epilog=examples("muster server stop && muster db restore --replace muster.backup"))
@_file_argument
@_database_option
@_replace_flag
def restore(file: Path, database: str | None, replace: bool) -> None:
    """Restore a backup of SQLite or PostgreSQL. Stop the servers first."""
    from muster.store.db import backups

    location = _url(database) or _locked(Home.from_environment()).database
    copied = backups.restore(file, location, replace=replace)
    _report("restored", copied)
    if copied.move_aside:
        echo(f"the database that was there is now {copied.move_aside}")
    if copied.unfinished:
        echo_err("an unfinished job that has ended since the backup may run again", "yellow")


@db.command(epilog=examples("muster db move postgresql://muster@db.example.org/muster"))
@click.argument("url")
@_replace_flag
def move(url: str, replace: bool) -> None:
    """Move SQLite in MUSTER_HOME to PostgreSQL. Stop the server first; tasks keep running."""
    from muster.store.db import backups

    if not url.startswith(("postgresql", "postgres://")) or "://" not in url:
        raise InvalidInput(Problem("give postgresql://user@host/database", source="URL"))
    home = Home.from_environment()
    file = _sqlite_file(home)
    _locked(home)
    copied = backups.restore(file, url, replace=replace)
    home.mark_for_replicas()  # or a server on the old file would start the same jobs
    _report("moved", copied)
    echo(f"the old file is now {backups.move_aside(file, 'moved')}")
    echo("set MUSTER_DATABASE to that URL, and start the server with the same MUSTER_HOME")


def _url(given: str | None) -> str | None:
    from muster.server.options import Replicated

    replicated = Replicated.read(os.environ, given)
    return replicated.database if replicated else None


def _sqlite_file(home: Home) -> Path:
    if home.is_for_replicas:
        raise Conflict(f"the servers of {home.path} use PostgreSQL, so it has no SQLite database")
    if not home.database.exists():
        fix = "run this where the server runs, with its MUSTER_HOME or MUSTER_DATABASE"
        raise NotFound(f"there is no database in {home.path}; {fix}")
    return home.database


def _locked(home: Home) -> Home:
    """Lock the home, so that no server starts there until this command ends."""
    if (record := home.running_server()) and not home.is_for_replicas:
        fix = "run `muster server stop` first; tasks keep running"
        raise Conflict(f"a server (process {record.pid}) uses {home.path}; {fix}")
    home.create()
    home.lock()
    return home


def _report(done: str, copied: Copied) -> None:
    jobs = f"{counted(copied.jobs, 'job')} ({copied.unfinished:,} unfinished)"
    echo(f"{done} {jobs} from {copied.source} to {copied.target}")
