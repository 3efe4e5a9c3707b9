"""The `SLURM_*` variables, output files and signals of a batch script, with `srun` and `scontrol`.

A job of several nodes is an MPI job, whose launcher is the first node. `srun` reaches the others
as `mpirun` does.
"""

from __future__ import annotations

import json
import re
import shlex
import sys
import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from muster.frameworks import scripts
from muster.frameworks.base import Dialect, Gang, threads, whole_cpus
from muster.frameworks.mpi import host_of
from muster.frameworks.slurm.allocation import PARTITION, count, tasks_and_cpus
from muster.model.job import dialects
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB
from muster.slurm_commands import syntax

_SIGNAL = re.compile(r"(B:)?(\w+)@([0-9]{1,9})")
_ON_WORKERS = ("__init__.py", "channel.py", "stepd.py")
# What a login would give, and what Muster and Slurm set.
_KEPT = "HOME|USER|LOGNAME|PATH|SHELL|LANG|TMPDIR|SLURM*|MUSTER_*|*_VISIBLE_DEVICES|*_NUM_THREADS"


class Slurm(Dialect):
    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        job, role = gang.job, gang.role(task)
        if role.command is None:
            return {}
        stated, hosts = job.spec.env | role.env, _hosts(gang, task)
        tasks, cpus = tasks_and_cpus(stated, len(hosts), whole_cpus(role))
        hostfile = f"{scripts.directory_of(job, task)}/hostfile"
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), _numeric_id(job.id)),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), 0),
            **dict.fromkeys(("SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"), task.host),
            "ENVIRONMENT": "BATCH",
            "SLURM_JOB_NAME": job.spec.name,
            "SLURM_JOB_USER": job.submitter.user,
            PARTITION: job.queue,
            "SLURM_CLUSTER_NAME": "muster",
            "SLURM_CPUS_ON_NODE": cpus[0],
            "SLURM_JOB_CPUS_PER_NODE": syntax.run_lengths(cpus),
            "SLURM_TASKS_PER_NODE": syntax.run_lengths(tasks),
            "SLURM_NODE_ALIASES": "(null)",
            "SLURM_PRIO_PROCESS": 0,
            "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
            # Open MPI would take these variables to mean that it can ask a real Slurm.
            **dict.fromkeys(("OMPI_MCA_ras", "OMPI_MCA_plm"), "^slurm"),
            **dict.fromkeys(("PRTE_MCA_ras", "PRTE_MCA_plm"), "^slurm"),
            "MUSTER_HOSTFILE": hostfile,
            "OMPI_MCA_orte_default_hostfile": hostfile,
            "PRTE_MCA_prte_default_hostfile": hostfile,
        }
        variables |= threads(role, max(tasks[0], 1))
        if total := count(stated, "SLURM_NTASKS"):
            variables["SLURM_NPROCS"] = total
        is_per_node = not stated.keys() & {"SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"}
        if is_per_node and (memory := role.resources.get(MEMORY)):
            variables["SLURM_MEM_PER_NODE"] = memory // MIB
        if task.devices:
            variables["SLURM_GPUS_ON_NODE"] = len(task.devices)
            variables["SLURM_JOB_GPUS"] = ",".join(map(str, task.devices))
        if task.run > 1:
            variables["SLURM_RESTART_COUNT"] = task.run - 1
        if (index := job.spec.env.get("MUSTER_ARRAY_INDEX")) and job.member_of:
            variables["SLURM_ARRAY_JOB_ID"] = _numeric_id(job.member_of)
            variables["SLURM_ARRAY_TASK_ID"] = index
            variables["SLURM_JOB_NAME"] = job.spec.name.removesuffix(f"-{index}")
        return variables

    def script(self, gang: Gang, task: Attempt) -> str:
        role, spec = gang.role(task), gang.job.spec
        is_first, in_image = role.command is not None, spec.container or not spec.image_unused
        python = "" if spec.image and in_image else sys.executable
        may_requeue = dialects.REQUEUE_CODE in spec.exit_codes.transient
        text = _assignments(_python=python, _requeue=dialects.REQUEUE_CODE if may_requeue else "")
        text += 'mkdir "$MUSTER_FOLDER/slurm_commands"\n'
        for name, source in _package().items():
            if is_first or name in _ON_WORKERS:
                text += scripts.write(f"slurm_commands/{name}", source)
        for name in ("scontrol", "srun") if is_first else ("scontrol",):
            text += scripts.write(name, _shell(name))
        text += _shell("install")
        return text + self._batch(gang, task) if is_first else text

    def _batch(self, gang: Gang, task: Attempt) -> str:
        spec, role, hosts = gang.job.spec, gang.role(task), _hosts(gang, task)
        given = {name: str(value) for name, value in self.variables(gang, task, {}).items()}
        env = given | spec.env | role.env
        tasks, cpus = tasks_and_cpus(env, len(hosts), whole_cpus(role))
        nodes = [
            {"node": host, "cpus": share, "gpus": [*range(len(each.devices))]}
            for host, share, each in zip(hosts, cpus, _nodes(gang, task), strict=True)
        ]
        files = {
            f"_{name}": syntax.filename(env.get(variable, ""), env)
            for name, variable in dialects.SBATCH_FILES.items()
        }
        settings = _assignments(_directory=env.get(dialects.SBATCH_DIRECTORY, ""), **files)
        if spec.timeout and (signal := _SIGNAL.fullmatch(env.get(dialects.SBATCH_SIGNAL, ""))):
            after = max(int(spec.timeout) - int(signal[3]), 1)
            settings += _assignments(_signal=signal[2], _after=after, _to_shell=signal[1] or "")
        passes_all, named, _ = syntax.exports(env.get("SLURM_EXPORT_ENV", ""))
        if not passes_all:
            own = [name for name in (*env, *named, *spec.secrets) if name.isidentifier()]
            settings += _forgetting("|".join([_KEPT, "OMPI_*|PRTE_*|PYTHONUNBUFFERED", *own]))
        return (
            scripts.write("nodes.json", json.dumps(nodes))
            + f'printf %s {shlex.quote(settings + _shell("batch"))} >"$MUSTER_FOLDER/batch"\n'
            + f'echo "localhost slots={tasks[0]}" >"$MUSTER_HOSTFILE"\n'
            + 'set -- /bin/sh "$MUSTER_FOLDER/batch" "$@"\n'
        )


def _nodes(gang: Gang, first: Attempt) -> list[Attempt]:
    return [first, *(task for task in gang.tasks if gang.role(task).command is None)]


def _hosts(gang: Gang, first: Attempt) -> list[str]:
    return [first.host, *(host_of(gang, task) for task in _nodes(gang, first)[1:])]


def _numeric_id(job_id: str) -> int:
    """Scripts do arithmetic with a job's id, as when they choose a port."""
    return 10**8 + zlib.crc32(job_id.encode()) % (9 * 10**8)


def _assignments(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def _forgetting(kept: str) -> str:
    names = (
        "$(awk 'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/) print name }')"
    )
    return f'for _name in {names}; do case $_name in {kept}) ;; *) unset "$_name" ;; esac; done\n'


@cache
def _shell(name: str) -> str:
    return (files(__package__) / f"{name}.sh").read_text()


@cache
def _package() -> Mapping[str, str]:
    sources = files("muster.slurm_commands").iterdir()
    return {each.name: each.read_text() for each in sources if each.name.endswith(".py")}
