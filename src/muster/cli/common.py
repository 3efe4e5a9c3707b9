"""What commands share: arguments, the connection, and opening a browser."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING

import click

from muster._version import __version__
from muster.cli.output import echo, echo_err
from muster.home import Home
from muster.model.errors import InvalidInput, MusterError, Problem, quoted
from muster.model.units import parse_duration

if TYPE_CHECKING:
    from muster.client import Client

INTERRUPTED = 130  # the exit code after Ctrl-C


def connect() -> Client:
    from muster.client import Client, logins

    if not logins.current(home := Home.from_environment()):
        warn_of_stale_server(home)
    client = Client()
    client.report_stalls(lambda problem: echo_err(problem, "yellow"))
    return client


def warn_of_stale_server(home: Home) -> None:
    """A private server keeps the code and the settings that it started with."""
    record, wanted = home.running_server(), os.environ.get("MUSTER_LOCAL_RESOURCES", "")
    if record is None or not record.url:
        return
    fix = "run `muster server stop` to have it restart; jobs keep running"
    if record.version != __version__:
        echo_err(f"the server runs Muster {record.version}, not {__version__}; {fix}", "yellow")
    elif wanted and wanted != record.resources:
        echo_err(f"the server started without this MUSTER_LOCAL_RESOURCES; {fix}", "yellow")


@contextmanager
def flag_errors(**arguments: str) -> Iterator[None]:
    """Report a problem with a request's field under its flag, or under the name in `arguments`."""

    def source(problem: Problem) -> str:
        field = str(problem.path[0]) if problem.path else ""
        return arguments.get(field, f"--{field.replace('_', '-')}")

    try:
        yield
    except InvalidInput as error:
        named = (
            p if len(p.path) != 1 else Problem(p.message, source=source(p)) for p in error.problems
        )
        raise type(error)(*named) from None


def named_or_newest(client: Client, job: str | None) -> str:
    if job is not None:
        return job
    for newest in client.jobs(user=client.server().user, limit=1):
        return newest.id
    raise InvalidInput(Problem("you have no job yet; try `muster run -- echo hello`"))


def examples(*lines: str) -> str:
    """The end of a command's help."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def complete_job(_: click.Context, __: click.Parameter, incomplete: str) -> list[str]:
    from muster.client import Client, logins

    with suppress(MusterError):
        if logins.current(home := Home.from_environment()) or home.running_server():
            recent = Client(patience=0).jobs(limit=200)
            words = dict.fromkeys(word for job in recent for word in (job.name, job.id))
            return [word for word in words if word.startswith(incomplete)]
    return []


def duration(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """A flag's callback that parses a duration into seconds."""
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise InvalidInput(Problem(str(error), source=option.opts[0])) from None


def moment(_: click.Context, __: click.Parameter, written: str | None) -> float | None:
    """A flag's callback that parses a date, or a time ago, into seconds since the epoch."""
    if written is None:
        return None
    text = written.strip()
    try:
        if re.match(r"\d{4}-", text):
            at = datetime.fromisoformat(f"{text}-01" if len(text) == 7 else text).timestamp()
        elif text[-1:].isalpha():
            at = time.time() - parse_duration(text)
        else:
            raise ValueError(text)
    except (ValueError, OverflowError):
        examples = "7d, 2026-03, 2026-03-15 or 2026-03-15T08:00Z"
        raise click.BadParameter(
            f"{quoted(written)} is no time; write it like {examples}"
        ) from None
    return max(at, 0)


FILE = click.Path(readable=False, allow_dash=True)  # for completion; its reader reports errors

job_argument = click.argument("job", shell_complete=complete_job)
optional_job = click.argument("job", required=False, shell_complete=complete_job)
job_arguments = click.argument(
    "jobs", metavar="JOB...", nargs=-1, required=True, shell_complete=complete_job
)
optional_jobs = click.argument("jobs", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
no_browser_flag = click.option("--no-browser", is_flag=True, help="Only print the address.")


def browse(url: str, only_print: bool) -> None:
    echo(url)
    if not only_print and has_desktop():
        import webbrowser

        webbrowser.open(url)


def has_desktop() -> bool:
    """Without one, a text browser would take over the terminal and use up the sign-in URL."""
    shown = sys.platform == "darwin" or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")
    )
    return bool(os.environ.get("BROWSER")) or (shown and sys.stdout.isatty())
