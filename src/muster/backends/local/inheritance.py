"""What a task takes over from the process that submitted it, and what it must not."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

OWN_VARIABLES = "MUSTER_OWN_VARIABLES"  # names those that a task's framework and dialect have set

# What launchers such as torchrun and mpirun, or an array, tell a process about its place.
_IDENTITY = re.compile(
    r"((LOCAL|GROUP|ROLE|NODE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)|TF_CONFIG"
    r"|(TORCHELASTIC|PET|PMI|PMIX|OMPI_COMM_WORLD|OMPI_MCA_(orte|ess|pmix))(_.*)?"
    r"|MUSTER_(ARRAY_INDEX|ARRAY_SIZE|SCHEDULED_AT|OWN_VARIABLES)"
)


def without_identity(env: Mapping[str, str]) -> dict[str, str]:
    """A job that a task submits must not pass for that task."""
    if "MUSTER_JOB" not in env:
        return dict(env)
    own = set(env.get(OWN_VARIABLES, "").split())
    return {name: env[name] for name in env if name not in own and not _IDENTITY.fullmatch(name)}


def adjustment(wanted: Mapping[str, Any] | None, *, shared: bool) -> Callable[[], None] | None:
    """For a child to call, if it is to differ from this process. `wanted` is a `ProcessSettings`.

    A shared server's users may be on other machines, and get no CPU that its operator keeps back.
    """
    if not wanted or (shared and wanted["host"] != os.uname().nodename):
        return None
    steps: list[Callable[[], object]] = []
    for name, (soft, hard) in wanted["limits"].items():
        kind = getattr(resource, f"RLIMIT_{name}", None)
        if kind is not None and resource.getrlimit(kind) != (soft, hard):
            steps.append(partial(_set_limit, kind, soft, hard))
    if wanted["nice"] != os.getpriority(os.PRIO_PROCESS, 0):
        steps.append(partial(os.setpriority, os.PRIO_PROCESS, 0, wanted["nice"]))
    if wanted["cpus"] and hasattr(os, "sched_setaffinity"):
        own = os.sched_getaffinity(0)
        if (cpus := own.intersection(wanted["cpus"]) if shared else set(wanted["cpus"])) != own:
            steps.append(partial(os.sched_setaffinity, 0, cpus))

    def adjust() -> None:
        for step in steps:
            with suppress(OSError, ValueError, OverflowError):  # it is more than the account may
                step()

    return adjust if steps else None


def _set_limit(kind: int, soft: int, hard: int) -> None:
    try:
        resource.setrlimit(kind, (soft, hard))
    except ValueError:
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (soft if 0 <= soft < ceiling else ceiling, ceiling))
