"""What an `srun` command line asks for. Raises ValueError for whatever cannot be honoured."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Mapping, Sequence

from . import syntax

_HONOURED = """
    D|chdir= c|cpus-per-task= cpus-per-gpu= m|distribution= e|error= exact x|exclude= exclusive?
    export= gpu-bind= G|gpus= gpus-per-node= gpus-per-task= gres= i|input= J|job-name=
    K|kill-on-bad-exit? l|label mpi= multi-prog w|nodelist= N|nodes= n|ntasks= ntasks-per-gpu=
    ntasks-per-node= open-mode= o|output= O|overcommit overlap s|oversubscribe E|preserve-env
    r|relative= t|time= u|unbuffered W|wait= whole
"""
# They bear on speed or on messages, or only on an allocation, which the script already has.
_HARMLESS = """
    A|account= accel-bind= acctg-freq= comment= C|constraint= cpu-bind= cpu-freq= X|disable-status
    gpu-freq= gres-flags= hint= mail-type= mail-user= mem= mem-bind= mem-per-cpu= mem-per-gpu=
    network= k|no-kill? ntasks-per-core= ntasks-per-socket= p|partition= profile= propagate?
    q|qos= Q|quiet reservation= slurmd-debug= threads-per-core= v|verbose wckey=
"""
_SYNONYMS = {"cpu_bind": "cpu-bind", "mem_bind": "mem-bind", "tasks-per-node": "ntasks-per-node"}
_OPTIONS = syntax.Options(_HONOURED + _HARMLESS, _SYNONYMS)
_FROM_VARIABLES = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task", "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution", "SLURM_EXACT": "exact", "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export", "SLURM_GPU_BIND": "gpu-bind", "SLURM_MPI_TYPE": "mpi",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit", "SLURM_LABELIO": "label", "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node", "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OVERLAP": "overlap", "SLURM_WAIT": "wait", "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
}  # fmt: skip
_GPU_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


@dataclass(frozen=True)
class Request:
    command: list[str]
    options: dict[str, str]  # by long name, over those that variables imply
    typed: frozenset[str]  # the names of those on the command line

    def number(self, name: str, minimum: int = 1) -> int | None:
        if (text := self.options.get(name)) is None:
            return None
        first = text.partition("-")[0] if name == "nodes" else text
        if not re.fullmatch(r"[0-9]{1,9}", first) or int(first) < minimum:
            raise ValueError(f"--{name} takes a number from {minimum}, not {text!r}")
        return int(first)

    def flag(self, name: str) -> bool:
        return self.options.get(name, "0").lower() not in ("0", "no")

    def gpus(self, name: str) -> int | None:
        read = syntax.generic_resources if name == "gres" else syntax.gpus
        return read(self.options[name])[1] if name in self.options else None

    @property
    def is_exact(self) -> bool:
        """Whether it takes only its tasks' CPUs, and not all that the job has on its nodes."""
        implied = self.typed & {"cpus-per-task", "cpus-per-gpu", "exclusive"}
        return (bool(implied) or self.flag("exact")) and "whole" not in self.typed

    @property
    def is_cyclic(self) -> bool:
        method = re.split("[:,]", self.options.get("distribution", "*"))[0]
        if method not in ("*", "block", "cyclic"):
            raise ValueError(f"--distribution is block or cyclic here, not {method!r}")
        return method == "cyclic"


def read(arguments: Sequence[str], env: Mapping[str, str]) -> Request:
    pairs, command = _OPTIONS.parse(arguments)
    typed = dict(pairs)
    for name in typed:
        if name not in _OPTIONS.names:
            raise ValueError(f"Muster's srun cannot honour --{name}; remove it")
    if not command:
        raise ValueError("no command given to execute")
    if ":" in command:
        raise ValueError("Muster's srun cannot honour a heterogeneous step; use --multi-prog")
    implied = {name: env[known] for known, name in _FROM_VARIABLES.items() if env.get(known)}
    if env.get("SLURM_GPUS_PER_TASK") and not typed.keys() & {"gres", "gpus-per-node"}:
        implied["gpus-per-task"] = env["SLURM_GPUS_PER_TASK"]
    request = Request(command, {**implied, **typed}, frozenset(typed))
    for name in _GPU_COUNTS:
        request.gpus(name)
    return request
