"""`muster validate`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from muster.cli.common import FILE, examples, json_flag
from muster.cli.output import echo, echo_err, print_json, warn_of
from muster.model.errors import InvalidInput, Problem
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.formats.parsing.document import Document
    from muster.model.job.resolved import ResolvedJob

_CLUSTER_FIELDS = {"kubeconfig", "context", "namespace", "serves", "admits", "slurm", "yarn"}


@click.command(epilog=examples("muster validate job.yaml queues.yaml"))
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@json_flag
def validate(files: tuple[str, ...], as_json: bool) -> None:
    """Check job, queue, cluster and scenario files, with no server.

    It also checks the files that `convert` reads.
    To check also that a job fits the nodes and its queue: muster run --dry-run FILE
    """
    from muster.formats.files import read
    from muster.formats.parsed_file import OWN_FORMAT

    results = []
    for file in files:
        problems: tuple[Problem, ...] = ()
        warnings: tuple[Problem, ...] = ()
        try:
            parsed = read(file)
            warn_of(warnings := parsed.warnings)
            parts = filter(None, (parsed.job, parsed.queues))
            description = " and ".join(map(check, parts))
            description += "" if parsed.format == OWN_FORMAT else f" (from {parsed.format})"
        except InvalidInput as error:
            problems = error.problems
            echo_err(str(error), "red")
        if not problems and not as_json:
            echo(f"{file}: a valid {description}")
        found = {"problems": _listed(problems), "warnings": _listed(warnings)}
        results.append({"file": file, "valid": not problems, **found})
    if as_json:
        print_json(results)
    raise SystemExit(0 if all(result["valid"] for result in results) else 2)


def _listed(problems: tuple[Problem, ...]) -> list[dict[str, object]]:
    return [{"line": p.line, "field": p.field, "message": p.message} for p in problems]


def check(document: Document) -> str:
    from muster import frameworks, plugins
    from muster.formats.files import is_queue_file
    from muster.model.cluster import ClusterSpec
    from muster.model.job.resolve import resolve
    from muster.model.job.spec import JobSpec
    from muster.model.queue.spec import QueueConfig
    from muster.simulation import read_scenario

    fields = set(document.data) if isinstance(document.data, Mapping) else set()
    is_job = bool(fields & {"command", "roles", "framework"})
    with document.locating():
        if not is_job and fields & {"nodes", "events"}:
            jobs = len(read_scenario(document).arrivals)
            return f"scenario with {counted(jobs, 'job')}"
        if not is_job and "jobs" not in fields and fields & _CLUSTER_FIELDS:
            return f"cluster file for {ClusterSpec.parse(document.data).name}"
        if is_queue_file(document):
            queues = sum(1 for _ in QueueConfig.parse(document.data).walk())
            return f"queue file with {counted(queues, 'queue')}"
        spec = JobSpec.parse(document.data)
        plugins.load_frameworks()
        frameworks.resolve_job(spec)
    return _describe(resolve(spec))


def _describe(spec: ResolvedJob) -> str:
    what = f"job with {counted(spec.max_tasks, 'task')}"
    if spec.jobs:
        what = f"workflow of {counted(len(spec.jobs), 'job')}"
    if spec.array:
        what = f"array of {counted(len(spec.array.indices()), 'member')}, each a {what}"
    if spec.schedule:
        due = spec.schedule.in_words(next(spec.schedule.times_after(time.time())))
        what = f"{what}, on a schedule that is next due at {due}"
    return what
