"""Slurm: the `SLURM_*` variables, and stand-ins for `srun` and `scontrol show hostnames`.

A job of several nodes is an MPI job, whose launcher is the first node. `srun` reaches the others as
`mpirun` does.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from itertools import groupby

from muster.frameworks import scripts
from muster.frameworks.base import Gang, whole_cpus
from muster.frameworks.dialects.base import Dialect
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB

_SRUN = r"""#!/bin/sh
tasks= nodes= per_node= hosts=$SLURM_JOB_NODELIST
while [ $# -gt 0 ]; do
  option=$1 value=
  case $option in
    --) shift; break ;;
    --*=*) value=${option#*=} option=${option%%=*} ;;
    -[ACcDeGJmNnoprtwx] | --ntasks | --nodes | --ntasks-per-node | --nodelist | --cpus-per-task | \
      --gres | --gpus | --gpus-per-* | --mem | --mem-per-* | --mpi | --cpu-bind | --job-name | \
      --output | --error | --time) value=$2; [ $# -lt 2 ] || shift ;;
    -[Nnw]?*) value=${option#-?} option=${option%"$value"} ;;
    -*) ;;
    *) break ;;
  esac
  shift
  case $option in
    -n | --ntasks) tasks=$value ;;
    -N | --nodes) nodes=${value%-*} ;;
    --ntasks-per-node) per_node=$value ;;
    -w | --nodelist) hosts=$value ;;
    -o | --output | -e | --error | -D | --chdir | --export | --multi-prog)
      echo "muster: srun ignores $option" >&2 ;;
  esac
done
case $#:1$tasks$nodes$per_node in 0:* | *:*[!0-9]*)
  echo 'usage: srun [-n TASKS] [-N NODES] [-w HOSTS] COMMAND...' >&2; exit 2 ;;
esac
all=$(echo "$hosts" | tr , '\n' | wc -l)
[ "${nodes:-0}" -gt 0 ] && [ "$nodes" -le $all ] || nodes=$((all))
: "${tasks:=$((${per_node:-0} ? nodes * ${per_node:-0} : SLURM_NTASKS * nodes / SLURM_NNODES))}"
[ "$tasks" -ge "$nodes" ] || nodes=$tasks
quoted() { for word; do printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"; done; }
exported() (
  unset CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES HOSTNAME TMPDIR
  unset $(env | sed -n 's/^\(MUSTER_[A-Z0-9_]*\)=.*/\1/p')
  export -p
)
first=${SLURM_JOB_NODELIST%%,*} started=
export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks SLURM_STEP_NUM_TASKS=$tasks SLURM_STEP_ID=0
export SLURM_STEP_NUM_NODES=$nodes SLURM_STEP_NODELIST=$hosts SLURM_PROCID=0 SLURM_NODEID=0
export SLURM_LOCALID SLURMD_NODENAME
for SLURMD_NODENAME in $(echo "$hosts" | tr , ' '); do
  [ $SLURM_NODEID -lt "$nodes" ] || break
  SLURM_LOCALID=0
  while [ $SLURM_LOCALID -lt $((tasks / nodes + (SLURM_NODEID < tasks % nodes))) ]; do
    if [ "$SLURMD_NODENAME" != "$first" ]; then
      "$MUSTER_FOLDER/ssh" "$SLURMD_NODENAME" "$(exported)
cd $(quoted "$PWD") && exec $(quoted "$@")" &
    elif [ "$tasks" = 1 ]; then exec "$@"
    else "$@" &
    fi
    started="$started $!" SLURM_LOCALID=$((SLURM_LOCALID + 1)) SLURM_PROCID=$((SLURM_PROCID + 1))
  done
  SLURM_NODEID=$((SLURM_NODEID + 1))
done
worst=0
for each in $started; do
  wait "$each"
  status=$?
  [ $status -le $worst ] || worst=$status
done
exit $worst
"""
_SCONTROL = r"""#!/bin/sh
case "$1 $2" in
  'show hostname' | 'show hostnames') echo "${3:-$SLURM_JOB_NODELIST}" | tr , '\n' ;;
  *) echo 'muster: of scontrol, there is only `show hostnames`' >&2; exit 2 ;;
esac
"""
_START = """\
chmod +x "$MUSTER_FOLDER/srun" "$MUSTER_FOLDER/scontrol"
export PATH="$MUSTER_FOLDER:$PATH" SLURM_SUBMIT_DIR="$PWD"
echo "localhost slots=${SLURM_TASKS_PER_NODE%%[!0-9]*}" >"$MUSTER_HOSTFILE"
"""


class Slurm(Dialect):
    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
        job, role = gang.job, gang.role(task)
        if role.command is None:
            return {}
        others = [line.split()[0] for line in given.get("MUSTER_MPI_PEERS", "").splitlines()]
        hosts, stated = [task.host, *others], (job.spec.env | role.env).get("SLURM_NTASKS", "")
        tasks = int(stated) if stated.isdecimal() and len(stated) < 10 else len(hosts)
        shares = [tasks // len(hosts) + (node < tasks % len(hosts)) for node in range(len(hosts))]
        hostfile = f"{scripts.directory_of(job, task)}/hostfile"
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), _number(job.id)),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), 0),
            "SLURM_JOB_NAME": job.spec.name,
            "SLURM_JOB_USER": job.submitter.user,
            "SLURM_JOB_PARTITION": job.queue,
            "SLURM_CLUSTER_NAME": "muster",
            "SLURM_CPUS_ON_NODE": whole_cpus(role),
            "SLURM_JOB_CPUS_PER_NODE": _counted([whole_cpus(role)] * len(hosts)),
            "SLURM_TASKS_PER_NODE": _counted(shares),
            "SLURMD_NODENAME": task.host,
            # Open MPI would take these variables to mean that it can ask a real Slurm.
            **{
                f"{mca}_MCA_{part}": "^slurm" for mca in ("OMPI", "PRTE") for part in ("ras", "plm")
            },
            "MUSTER_HOSTFILE": hostfile,
            "OMPI_MCA_orte_default_hostfile": hostfile,
            "PRTE_MCA_prte_default_hostfile": hostfile,
        }
        if memory := role.resources.get(MEMORY):
            variables["SLURM_MEM_PER_NODE"] = memory // MIB
        if task.devices:
            variables["SLURM_GPUS_ON_NODE"] = len(task.devices)
        if task.run > 1:
            variables["SLURM_RESTART_COUNT"] = task.run - 1
        if (index := job.spec.env.get("MUSTER_ARRAY_INDEX")) and job.member_of:
            variables["SLURM_ARRAY_JOB_ID"] = _number(job.member_of)
            variables["SLURM_ARRAY_TASK_ID"] = index
            variables["SLURM_JOB_NAME"] = job.spec.name.removesuffix(f"-{index}")
        return variables

    def script(self, gang: Gang, task: Attempt) -> str | None:
        if gang.role(task).command is None:
            return None
        return scripts.write("srun", _SRUN) + scripts.write("scontrol", _SCONTROL) + _START


def _number(job_id: str) -> int:
    """Scripts do arithmetic with a job's id, as when they choose a port."""
    return 10**8 + zlib.crc32(job_id.encode()) % (9 * 10**8)


def _counted(numbers: list[int]) -> str:
    """As in `4(x2),3`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{count})" if count > 1 else str(number) for number, count in runs)
