"""Logs in the Standard Workload Format of the Parallel Workloads Archive.

A log says how many processors a job had but not on which nodes, so the machine is one node.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from muster.formats.traces.table import Row, read_text
from muster.model.errors import InvalidInput, Problem
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import CPU, Resources
from muster.model.simulation.workload import Arrival, Workload
from muster.model.state.job import Submitter
from muster.model.units import MILLI, counted

_FIELDS = (
    *("job_number", "submit_time", "wait_time", "run_time", "allocated_processors", "cpu_time"),
    *("used_memory", "requested_processors", "requested_time", "requested_memory", "status"),
    *("user", "group", "executable", "queue", "partition", "preceding_job", "think_time"),
)
_COLUMNS = {name: position for position, name in enumerate(_FIELDS)}
_UNKNOWN = -1
_PARTIAL_EXECUTIONS = (2, 3, 4)  # statuses of extra lines; another line sums them up
_MAX_TIMEOUT = 10 * 365 * 86400  # logs write "no limit" as a huge number
_SIZE = re.compile(r"^\s*;\s*(MaxProcs|MaxNodes)\s*:\s*(\d{1,9})\b", re.MULTILINE | re.IGNORECASE)
_HEADER = re.compile(r"\s*;\s*(Version|Computer|MaxJobs|MaxProcs|MaxNodes)\s*:", re.IGNORECASE)
_JOB = re.compile(r"\s*(-?[\d.]+\s+){10}")


def is_swf(text: str) -> bool:
    """Whether the text has the header of a log, or begins with a long line of numbers."""
    lines = [line for line in text.splitlines() if line.strip()]
    first = next((line for line in lines if not line.lstrip().startswith((";", "#"))), "")
    return bool(_JOB.match(first)) or any(map(_HEADER.match, lines))


def read_swf(path: Path) -> Workload:
    source, text = str(path), io.StringIO(read_text(path), newline=None).read()
    arrivals: list[Arrival] = []
    seen: dict[str, int] = {}
    spec, submitter, never_ran, largest = cache(_spec), cache(_submitter), 0, 0
    for row in _rows(text, source):
        if row.integer("status", _UNKNOWN) in _PARTIAL_EXECUTIONS:
            continue
        name, at = row.unique("job_number", seen), row.number("submit_time")
        runs, limit = row.number("run_time", _UNKNOWN), row.number("requested_time", _UNKNOWN)
        processors = row.integer("allocated_processors", _UNKNOWN)
        if processors <= 0:
            processors = row.integer("requested_processors", _UNKNOWN)
        if runs < 0 or processors <= 0:
            never_ran += 1
            continue
        user, group, program, queue = (row.integer(name, _UNKNOWN) for name in _FIELDS[11:15])
        # A job that outlasted its limit was allowed to, so it is here too.
        timeout = max(limit, runs) if limit >= 1 else None
        job = spec(processors, timeout, program)
        arrivals.append(Arrival(name, job, submitter(user, group, queue), at, runs))
        largest = max(largest, processors)
    if not arrivals:
        raise InvalidInput(Problem("has no job with a run time and processors", (), source))

    notes = ["the machine is one pool of processors, and each job runs as long as it really did"]
    if never_ran:
        notes.append(f"left out: {counted(never_ran, 'job')} with no run time or no processors")
    sizes = {key.lower(): int(size) for key, size in _SIZE.findall(text)}
    size = sizes.get("maxprocs") or max(sizes.get("maxnodes", 0), largest)
    if not sizes.get("maxprocs"):
        notes.append(f"there is no `; MaxProcs:` line, so it has {counted(size, 'processor')}")
    machine = Node("machine", Resources({CPU: size * MILLI}))
    return Workload([machine], QueueConfig(), arrivals, notes=notes)


def _rows(text: str, source: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        cells = line.partition(";")[0].split()
        if not cells or cells[0].startswith("#"):
            continue
        row = Row(source, number, _COLUMNS, cells)
        if len(cells) < len(_FIELDS):
            message = f"is missing; a line has {len(_FIELDS)} fields, with -1 for an unknown one"
            raise row.error(_FIELDS[len(cells)], message)
        yield row


def _spec(processors: int, timeout: float | None, program: int) -> ResolvedJob:
    name = "job" if program == _UNKNOWN else f"program-{program}"
    timeout = timeout if timeout and timeout <= _MAX_TIMEOUT else None
    fields = {"name": name, "resources": {CPU: processors}, "timeout": timeout}
    return resolve(JobSpec.parse(fields, commands_optional=True))


def _submitter(user: int, group: int, queue: int) -> Submitter:
    """The log's queue becomes a namespace, so that the rules of a queue file can match it."""
    return Submitter(
        "unknown" if user == _UNKNOWN else f"user-{user}",
        () if group == _UNKNOWN else (f"group-{group}",),
        None if queue == _UNKNOWN else f"queue-{queue}",
    )
