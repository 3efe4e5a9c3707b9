"""Detects which trace a file or directory holds, and reads it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from pathlib import Path

from muster.formats.traces import helios, openb, swf
from muster.formats.traces.table import read_start, read_text, resembles
from muster.model.errors import InvalidInput, Problem
from muster.model.simulation.workload import Workload

_MAX_FILES = 500  # looked at in one directory


class _Kind(Enum):
    OPENB_TASKS = "an openb task list"
    OPENB_NODES = "an openb node list"
    HELIOS_JOBS = "a Helios job log"
    HELIOS_CLUSTERS = "a list of Helios virtual clusters"
    SWF = "an SWF log"


_COLUMNS = {
    _Kind.OPENB_TASKS: openb.TASK_COLUMNS,
    _Kind.OPENB_NODES: openb.NODE_COLUMNS,
    _Kind.HELIOS_JOBS: helios.JOB_COLUMNS,
    _Kind.HELIOS_CLUSTERS: helios.CLUSTER_COLUMNS,
}
_NODES_FOR = {_Kind.OPENB_TASKS: _Kind.OPENB_NODES, _Kind.HELIOS_JOBS: _Kind.HELIOS_CLUSTERS}
_WITH_JOBS = (*_NODES_FOR, _Kind.SWF)


def is_trace(path: Path) -> bool:
    """Whether `read_trace` is the reader for this path, even if only to say what is wrong."""
    if not path.is_file():
        return path.is_dir()
    return _kind(path) is not None or bool({".csv", ".tsv", ".swf"} & set(path.suffixes[-2:]))


def read_trace(path: Path, nodes: Path | None = None, seed: int = openb.FIRST_SEED) -> Workload:
    """Read a file of jobs, or the one in a directory. `nodes` defaults to the list beside it."""
    jobs = _choose(path, _WITH_JOBS, "a trace", "name one") if path.is_dir() else path
    kind = _kind(jobs) or (_Kind.SWF if ".swf" in jobs.suffixes else None)
    if kind is _Kind.SWF:
        if nodes is not None:
            raise _invalid(jobs, "an SWF log needs no list of nodes; set its `; MaxProcs:` line")
        return swf.read_swf(jobs)
    if kind is None:
        read_text(jobs)  # a wrong encoding would explain it
        expected = (f"{kind.value} has {', '.join(_COLUMNS[kind])}" for kind in _NODES_FOR)
        raise _invalid(jobs, f"has no header that Muster knows: {'; '.join(expected)}")
    if kind not in _NODES_FOR:
        raise _invalid(jobs, f"is {kind.value}; name the file of jobs, or the directory with both")
    if nodes is None:
        wanted = _NODES_FOR[kind]
        described = f"{wanted.value} ({', '.join(_COLUMNS[wanted])})"
        nodes = _choose(jobs.parent, [wanted], described, "name one with --nodes")
    if kind is _Kind.HELIOS_JOBS:
        return helios.read_helios(jobs, helios.read_clusters(nodes))
    return openb.packing_study(openb.read_nodes(nodes), openb.read_tasks(jobs), seed)


def _kind(path: Path) -> _Kind | None:
    start = read_start(path)
    kind = next((kind for kind, columns in _COLUMNS.items() if resembles(start, columns)), None)
    return kind or (_Kind.SWF if swf.is_swf(start) else None)


def _kind_if_readable(path: Path) -> _Kind | None:
    try:
        return _kind(path)
    except InvalidInput:
        return None


def _choose(directory: Path, kinds: Sequence[_Kind], described: str, fix: str) -> Path:
    """The one file of these kinds in a directory. One named `default` wins."""
    try:
        files = sorted(path for path in directory.iterdir() if path.is_file())[:_MAX_FILES]
    except OSError as error:
        raise _invalid(directory, f"cannot read it: {error.strerror}") from None
    found = [path for path in files if _kind_if_readable(path) in kinds]
    found = [path for path in found if "default" in path.name] or found
    if not found:
        raise _invalid(directory, f"no file in this directory is {described} in UTF-8; {fix}")
    if len(found) > 1:
        names = ", ".join(path.name for path in found[:10])
        raise _invalid(directory, f"more than one file here is {described} ({names}); {fix}")
    return found[0]


def _invalid(path: Path, message: str) -> InvalidInput:
    return InvalidInput(Problem(message, (), str(path)))
