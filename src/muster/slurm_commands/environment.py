"""The command and the variables of each task of a step. No I/O."""

from __future__ import annotations

import re
import shlex
from typing import Mapping

from . import syntax
from .layout import Layout, Task
from .request import Request

_ALWAYS_PASSED = ("SLURM", "MUSTER_", "OMPI_MCA_", "PRTE_MCA_")


def of_step(
    request: Request, layout: Layout, number: int, inherited: Mapping[str, str]
) -> dict[str, str]:
    passes_all, named, values = syntax.exports(request.options.get("export", "ALL"))
    env = {
        name: value
        for name, value in inherited.items()
        if passes_all or name in named or name.startswith(_ALWAYS_PASSED)
    }
    nodes, tasks = len(layout.shares), len(layout.tasks)
    per_node = syntax.run_lengths(len(layout.ranks_on(node)) for node in range(nodes))
    own: dict[str, object] = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), number),
        **dict.fromkeys(("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"), per_node),
        "SLURM_STEP_NODELIST": ",".join(share.node for share in layout.shares),
        "SLURM_STEP_NUM_NODES": nodes,
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_DISTRIBUTION": "cyclic" if request.is_cyclic or tasks == nodes else "block",
        "SRUN_DEBUG": 3,
    }
    if "preserve-env" not in request.typed:
        own.update(SLURM_NNODES=nodes, SLURM_NTASKS=tasks, SLURM_NPROCS=tasks)
    for option in request.typed & {"cpus-per-task", "ntasks-per-node", "job-name"}:
        own[f"SLURM_{option.upper().replace('-', '_')}"] = request.options[option]
    return {**env, **values, **{name: str(value) for name, value in own.items()}}


def of_task(layout: Layout, task: Task) -> dict[str, str]:
    share = layout.shares[task.node]
    own: dict[str, object] = {
        **dict.fromkeys(("SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"), share.node),
        "SLURM_PROCID": task.rank,
        "SLURM_LOCALID": task.local,
        "SLURM_NODEID": task.node,
        "SLURM_GTIDS": ",".join(map(str, layout.ranks_on(task.node))),
        "SLURM_CPUS_ON_NODE": share.cpus,
    }
    if share.gpus:
        own["SLURM_GPUS_ON_NODE"] = len(share.gpus)
        own["SLURM_STEP_GPUS"] = ",".join(map(str, task.gpus))
    return {name: str(value) for name, value in own.items()}


def programs(table: str, arguments: list[str], tasks: int) -> list[list[str]]:
    """Each rank's command, from the file of --multi-prog."""
    commands: dict[int, list[str]] = {}
    for line in table.replace("\\\n", "").splitlines():
        spans, *words = shlex.split(line, comments=True) or [""]
        if spans and not (words and re.fullmatch(r"\*|\d+(-\d+)?(,\d+(-\d+)?)*", spans)):
            raise ValueError(f"expected ranks and a command, such as `0-3 ./work`, not {line!r}")
        bounds = [(int(a), int(b or a)) for a, b in re.findall(r"(\d+)(?:-(\d+))?", spans)]
        ranks = [r for r in range(tasks) if spans == "*" or any(a <= r <= b for a, b in bounds)]
        for offset, rank in enumerate(ranks):
            filled = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words]
            commands.setdefault(rank, filled + arguments)
    if len(commands) < tasks:
        raise ValueError(
            f"--multi-prog has no command for task {min({*range(tasks)} - {*commands})}"
        )
    return [commands[rank] for rank in range(tasks)]
