"""The list of commands, and how errors end them.

Commands use Click itself: Typer would add Pydantic's import time to every one of them.
"""

from __future__ import annotations

import atexit
import gc
import io
import sys
from importlib import import_module

import click

from muster._version import __version__
from muster.cli.common import INTERRUPTED, examples
from muster.cli.output import echo_err
from muster.model.errors import (
    Conflict,
    InvalidInput,
    MusterError,
    NotFound,
    WaitTimeout,
    quoted,
    suggestion,
)

# Each command is the function of that name in the given module, which loads only when it is used.
_COMMANDS = {
    "run": "jobs.run",
    "ls": "jobs.basics",
    "status": "jobs.status",
    "logs": "jobs.basics",
    "why": "jobs.status",
    "wait": "jobs.basics",
    "cancel": "jobs.basics",
    "rerun": "jobs.rerun",
    "results": "jobs.results",
    "diff": "jobs.provenance",
    "get": "jobs.provenance",
    "schedules": "jobs.schedules",
    "top": "insight.top",
    "open": "jobs.interactive",
    "notebook": "jobs.interactive",
    "tensorboard": "jobs.interactive",
    "secrets": "jobs.secrets",
    "shell": "jobs.shell",
    "exec": "jobs.exec",
    "stacks": "jobs.stacks",
    "suspend": "jobs.actions",
    "resume": "jobs.actions",
    "scale": "jobs.actions",
    "extend": "jobs.actions",
    "services": "jobs.services",
    "update": "jobs.services",
    "rollback": "jobs.services",
    "serve": "jobs.services",
    "usage": "insight.usage",
    "best-time": "insight.best_time",
    "queues": "admin.queues",
    "nodes": "admin.nodes",
    "clusters": "admin.clusters",
    "doctor": "admin.clusters",
    "login": "admin.login",
    "logout": "admin.login",
    "whoami": "admin.login",
    "tokens": "admin.tokens",
    "audit": "admin.audit",
    "validate": "files.validate",
    "schema": "files.convert",
    "convert": "files.convert",
    "job": "files.submarine",
    "simulate": "insight.simulate",
    "demo": "insight.demo",
    "server": "admin.server",
    "db": "admin.db",
    "completion": "completion",
}
_EXIT_CODES = {InvalidInput: 2, NotFound: 2, Conflict: 2, WaitTimeout: 124}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = import_module(f"muster.cli.{_COMMANDS[cmd_name]}")
            command: click.Command = getattr(module, cmd_name.replace("-", "_"))
            return command
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"{quoted(cmd_name)} is not a command; {suggestion(cmd_name, _COMMANDS)}")
        return None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            print(file=sys.stderr)
            echo_err("interrupted; jobs are not affected")
            raise SystemExit(INTERRUPTED) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "muster run -n 2 --framework pytorch -- python train.py",
        "muster ls",
        "muster logs -f train",
    ),
)
@click.version_option(__version__, message="muster %(version)s")
def muster() -> None:
    """Queue, schedule and run batch and distributed AI jobs.

    JOB is a job's id, or a name that stands for the newest job that has it.
    """


def main() -> None:
    # httpx would load a command line of its own, with Rich and Pygments, on every run of ours.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    atexit.register(gc.freeze)  # or Python would search all its modules for garbage as it ends
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        muster(prog_name="muster")
    except MusterError as error:
        echo_err(str(error), "red")
        sys.exit(next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1))
    except OSError as error:  # such as standard output on a full disk
        print(f"muster: {error}", file=sys.stderr)
        sys.exit(1)
