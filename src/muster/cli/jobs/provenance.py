"""`muster diff` and `muster get`, and how `status` says what a job was made from."""

from __future__ import annotations

import difflib
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import complete_job, connect, examples, job_argument, json_flag
from muster.cli.output import echo, echo_err, print_json, print_table
from muster.model.errors import Forbidden, NotFound
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus
    from muster.model.views.results import Provenance

_MAX_COMMAND = 300


def facts(job: JobStatus, made: Provenance) -> dict[str, object]:
    commands = [role["command"] for role in job.spec.get("roles", {}).values() if "command" in role]
    command = "; ".join(dict.fromkeys(" ".join(_spelt(each).split()) for each in commands))
    packages = counted(len(made.packages), "package")
    return {
        "command": command[:_MAX_COMMAND] + "..." * (len(command) > _MAX_COMMAND) or None,
        "directory": made.directory,
        "commit": _commit(made),
        "code": made.code,
        "python": made.python and f"{made.python}, with {packages}",
        "image": made.image,
    }


def _commit(made: Provenance) -> str | None:
    state = {True: "dirty", False: "clean", None: "not known to be clean"}[made.dirty]
    return made.commit and f"{made.commit[:12]} ({state})"


def _spelt(value: object) -> str:
    return shlex.join(map(str, value)) if isinstance(value, list) else str(value)


@click.command(epilog=examples("muster diff sweep-3 sweep-7", "muster diff train k3f9a"))
@click.argument("first", shell_complete=complete_job)
@click.argument("second", shell_complete=complete_job)
@json_flag
def diff(first: str, second: str, as_json: bool) -> None:
    """Say how two jobs differed: in their fields, code, packages and image."""
    client = connect()
    jobs = client.status(first), client.status(second)
    one, other = (_described(job, client.provenance(job)) for job in jobs)
    differing = {n: (one.get(n), other.get(n)) for n in one | other if one.get(n) != other.get(n)}
    patch = [*_changed_code(client, jobs)] if "code" in differing else []
    if as_json:
        print_json({"fields": differing, "code": patch})
    elif differing:
        print_table(("", *(job.id for job in jobs)), ((n, *pair) for n, pair in differing.items()))
        for line in ["", *patch] if patch else ():
            echo(line)
    else:
        echo_err("they differ in nothing that Muster records")


def _described(job: JobStatus, made: Provenance) -> dict[str, str | None]:
    found = {"directory": made.directory, "commit": _commit(made), "code": made.code}
    found |= {"python": made.python, "image digest": made.image, "backend": made.backend}
    return dict(_flat(job.spec | {"package": made.packages}, "")) | found


def _flat(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if name == "jobs" and not prefix:
            yield from _flat({each.get("name", "job"): each for each in value}, "jobs.")
        elif isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _spelt(value)


def _changed_code(client: Client, jobs: tuple[JobStatus, JobStatus]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as both, suppress(NotFound, Forbidden):
        roots = [client.get(job, "code", Path(both, job.id)) for job in jobs]
        files = (path for root in roots for path in root.rglob("*") if path.is_file())
        for name in sorted({Path(*path.relative_to(both).parts[1:]) for path in files}):
            old, new = (p.read_bytes() if (p := root / name).is_file() else b"" for root in roots)
            if old != new and b"\0" in old + new:
                yield f"{name} differs"
            elif old != new:
                texts = (content.decode(errors="replace").splitlines() for content in (old, new))
                labels = [f"{job.id}/{name}" for job in jobs]
                yield from difflib.unified_diff(
                    next(texts), next(texts), labels[0], labels[1], lineterm=""
                )


@click.command(
    epilog=examples("muster get train", "muster get sweep:best:loss checkpoints --to model")
)
@job_argument
@click.argument("what", required=False, type=click.Choice(["code", "outputs", "checkpoints"]))
@click.option("--to", metavar="DIRECTORY", help="A new one. Default: one named after the job.")
def get(job: str, what: Any, to: str | None) -> None:
    """Fetch a job's code, outputs or checkpoints.

    By default, its outputs if it has any, and else its checkpoints. A sweep's or a workflow's
    members get a directory each.
    """
    client = connect()
    found = client.status(job)
    has_outputs = any(part.get("outputs") for part in found.spec.get("jobs", [found.spec]))
    what = what or ("outputs" if has_outputs else "checkpoints")
    echo(str(client.get(found, what, to or f"{found.name}-{found.id}-{what}", say=echo_err)))
