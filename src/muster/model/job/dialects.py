"""What a job that was written for another system still expects of its tasks' surroundings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from muster.model.job.resolved import ResolvedJob

Dialect = Literal["kubernetes", "volcano", "frameworkcontroller", "launcher", "slurm", "submarine"]

ENTRYPOINT = "<entrypoint>"  # as a command's first word: the image's own program
SCRIPT = "<script>"  # as a command's first word: the next one is a script's text, to run as a file
# In these, `$(NAME)` in a command or a variable stands for a variable's value.
WITH_REFERENCES = ("kubernetes", "volcano", "frameworkcontroller")
BARRIER_DIRECTORY = "/mnt/frameworkbarrier"
MPI_SLOTS = "MUSTER_MPI_SLOTS"  # in a role's `env`: how many ranks each of its tasks takes
RAY_OPTIONS = "MUSTER_RAY_OPTIONS"  # in a role's `env`: more for `ray start`, as a shell has them
POD_NAME = "MUSTER_POD_NAME"
# In `env`: the directives of an sbatch script for which Slurm has no variable.
SBATCH_FILES = {name: f"MUSTER_SBATCH_{name.upper()}" for name in ("output", "error", "input")}
SBATCH_DIRECTORY, SBATCH_SIGNAL = "MUSTER_SBATCH_CHDIR", "MUSTER_SBATCH_SIGNAL"
SBATCH_MAX_NODES = "MUSTER_SBATCH_MAX_NODES"
REQUEUE_CODE = 221  # with which `scontrol requeue` ends a task

_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)(?:\[([0-9]{1,6})\])?\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `$(NAME)` as Kubernetes does. `$(NAME[2])` is one item of a list with commas."""

    def value_of(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        value = variables.get(found[1])
        if value is None or found[2] is None:
            return found[0] if value is None else value
        items = value.split(",")
        return items[int(found[2])] if int(found[2]) < len(items) else found[0]

    return _REFERENCE.sub(value_of, text)


def pod_name_parts(spec: ResolvedJob, role: str, index: int) -> tuple[str, str]:
    """The job's name, and what its system would add to name a pod, which ends in an index."""
    if spec.dialect != "kubernetes" or spec.framework or [*spec.roles] != ["worker"]:
        return spec.name, f"-{role}-{index}"
    member = spec.env.get("MUSTER_ARRAY_INDEX")
    if member is None or spec.max_tasks > 1:
        return spec.name, f"-{index}"
    return spec.name.removesuffix(f"-{member}"), f"-{member}"
