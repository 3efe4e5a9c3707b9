"""The nodes of an sbatch script's job. Its `env` carries what its directives said."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from muster.model.job.dialects import MPI_SLOTS, SBATCH_MAX_NODES
from muster.model.job.resolve import as_file
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.units import MILLI
from muster.slurm_commands import syntax

PARTITION = "SLURM_JOB_PARTITION"


def count(env: Mapping[str, str], name: str) -> int:
    text = env.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def tasks_and_cpus(env: Mapping[str, str], nodes: int, cpus: int) -> tuple[list[int], list[int]]:
    """Of each node. `cpus` are those of the first, which has the most tasks."""
    per_task = count(env, "SLURM_CPUS_PER_TASK") or 1
    total = count(env, "SLURM_NTASKS") or max(cpus // per_task, 1) * nodes
    tasks = [total // nodes + (node < total % nodes) for node in range(nodes)]
    needed = 1 if "SLURM_OVERCOMMIT" in env else per_task
    shares = [max(cpus - (tasks[0] - each) * per_task, each * needed, 1) for each in tasks]
    return tasks, [cpus] * nodes if "SLURM_OVERCOMMIT" in env else shares


def on_more_nodes(spec: ResolvedJob, available: int) -> Iterator[JobSpec]:
    """The same tasks and GPUs on 2, 3 and more nodes, as far as the script allows that."""
    limit, env = min(count(spec.env, SBATCH_MAX_NODES), available), spec.env
    if len(spec.roles) != 1:
        return
    (role,) = spec.roles.values()
    tasks, amounts = count(env, "SLURM_NTASKS"), role.resources
    shares_gpus = "SLURM_GPUS" in env or "SLURM_GPUS_PER_TASK" in env
    for nodes in range(2, limit + 1):
        here, each = -(-tasks // nodes), dict(amounts.items())
        if "SLURM_GPUS" in env:
            each[GPU] = -(-syntax.gpus(env["SLURM_GPUS"])[1] // nodes) * MILLI
        elif shares_gpus and tasks:
            each[GPU] = amounts[GPU] // tasks * here
        if "SLURM_CPUS_PER_GPU" in env and GPU in each:
            each[CPU] = count(env, "SLURM_CPUS_PER_GPU") * each[GPU]
        elif tasks and CPU in each:
            each[CPU] = max(amounts[CPU] // tasks * here, 1)
        for name, resource in (("SLURM_MEM_PER_CPU", CPU), ("SLURM_MEM_PER_GPU", GPU)):
            if name in env and MEMORY in each and resource in each:
                each[MEMORY] = amounts[MEMORY] * each[resource] // amounts[resource]
        fields = as_file(spec)
        first = fields["roles"].popitem()[1] | {"resources": Resources(each).dump()}
        others = {name: value for name, value in first.items() if name != "command"}
        fields["roles"] = {"launcher": first, "worker": others | {"replicas": nodes - 1}}
        fields["env"][MPI_SLOTS] = str(here or 1)
        yield JobSpec.parse(fields | {"framework": "mpi"})
