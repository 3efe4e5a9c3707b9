"""What a job gets from the process that submits it: a directory, an environment and code."""

from __future__ import annotations

import os
import re
import resource
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster.local_code.languages import SUFFIXES
from muster.model.errors import InvalidInput, Problem

if TYPE_CHECKING:
    from muster.client.connection import Connection

_FALSE = ("false", "no", "off", "f", "n", "0")  # what the server reads as false
LIMITS = {
    name: getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
}
_umask_lock = threading.Lock()


def of_this_process(directory: str | os.PathLike[str] | None) -> dict[str, Any]:
    try:
        path = Path(directory or ".").absolute()
    except FileNotFoundError:
        raise InvalidInput(Problem("the current directory has been deleted; change it")) from None
    env = {name: value for name, value in os.environ.items() if name and "=" not in name}
    return {"directory": str(path), "env": env, "umask": _umask(), "process": process_settings()}


def commit_of(directory: str) -> dict[str, Any] | None:
    """A file that git does not know makes the tree dirty only if it is code."""
    path = Path(directory)
    top = next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), None)
    if top is None:
        return None
    status = _git(
        path, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "-unormal"
    )
    head = re.search(r"\b[0-9a-f]{40,64}\b", (status or _git(path, "rev-parse", "HEAD"))[:80])
    entries = (entry for entry in status.split("\0") if entry[:1] not in ("", "#"))
    dirty = any(entry[0] != "?" or _holds_code(top / entry[2:]) for entry in entries)
    return {"id": head[0], "dirty": dirty if status else None} if head else None


def _holds_code(path: Path) -> bool:
    with suppress(OSError), os.scandir(path) as listing:
        return any(entry.name.endswith(SUFFIXES) for entry in islice(listing, 1000))
    return path.name.endswith(SUFFIXES)


def _git(directory: Path, *words: str) -> str:
    """Nothing if it fails, or would hold up the submission."""
    argv = "git", "--no-optional-locks", "-C", str(directory), *words
    with suppress(OSError, subprocess.SubprocessError):
        quiet = subprocess.DEVNULL
        return os.fsdecode(subprocess.check_output(argv, stdin=quiet, stderr=quiet, timeout=2))
    return ""


def process_settings() -> dict[str, Any]:
    return {
        "host": os.uname().nodename,
        "limits": {name: resource.getrlimit(kind) for name, kind in LIMITS.items()},
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "cpus": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
    }


def parts(job: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A workflow's jobs with its defaults, or else the job itself. The server validates them."""
    jobs = job.get("jobs")
    if not isinstance(jobs, list | tuple):
        return [job]
    return [{**job, **each} for each in jobs if isinstance(each, Mapping)]


def wants_pods(job: Mapping[str, Any]) -> bool:
    """True if the job runs in pods when the server has a cluster."""
    return bool(job.get("image") and not job.get("container"))


def clusters_of(job: Mapping[str, Any]) -> list[Any]:
    """Those that it names."""
    named = select.get("cluster") if isinstance(select := job.get("select"), Mapping) else None
    return [*named] if isinstance(named, list | tuple) else [named] * bool(named)


def for_pods(
    connection: Connection, jobs: Iterable[Mapping[str, Any]], directory: str
) -> dict[str, Any]:
    """Pods get no environment variables, and a snapshot unless `ship_code` is false."""
    wanted = any(map(_ships_code, jobs))
    return {"directory": directory, "code": _upload(connection, directory) if wanted else None}


def _ships_code(job: Mapping[str, Any]) -> bool:
    pod = job.get("pod")
    return not (isinstance(pod, Mapping) and str(pod.get("ship_code")).lower() in _FALSE)


def _upload(connection: Connection, directory: str) -> str:
    """Returns the snapshot's digest."""
    from muster.client import local_code, snapshot

    return local_code.send(connection, snapshot.pack(Path(directory)))


def _umask() -> int:
    # Reading it means setting it. A thread that creates a file meanwhile errs on the safe side.
    with _umask_lock:
        umask = os.umask(0o077)
        os.umask(umask)
    return umask
