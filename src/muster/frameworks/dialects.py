"""The variables and files that another system would give to the tasks of a job written for it."""

from __future__ import annotations

import json
import re
import shlex
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from muster.frameworks import scripts
from muster.frameworks.base import Gang, bind_address, threads, whole_cpus
from muster.frameworks.pytorch import PyTorch
from muster.model.job.dialects import BARRIER_DIRECTORY
from muster.model.job.resolved import ResolvedJob
from muster.model.job.service import HOST_VARIABLE
from muster.model.job.spec import variable_suffix
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB

_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)(?:\[([0-9]{1,6})\])?\)")


class Dialect:
    """No method may do I/O."""

    mount_path: ClassVar[str] = ""  # where its `files` appear

    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        """`given` are the framework's. The job's own `env` goes over both."""
        return {}

    def files(self, gang: Gang) -> dict[str, str]:
        """Their text, by name."""
        return {}

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """Shell text to run before the framework's script, or else before the command."""
        return None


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


def write_files(files: Mapping[str, str]) -> str:
    """Shell lines that write these to $MUSTER_FOLDER, byte for byte."""
    return "".join(
        f'printf %s {shlex.quote(text)} >"$MUSTER_FOLDER"/{shlex.quote(name)}\n'
        for name, text in files.items()
    )


_INJECT = """\
export FB_{0}_IPS="$MUSTER_HOSTS_{0}"
FB_{0}_ADDRESSES=$(echo "$MUSTER_HOSTS_{0}" | sed "s/,/:$FB_{0}_PORT,/g"):$FB_{0}_PORT
export FB_{0}_ADDRESSES
"""


class FrameworkController(Dialect):
    """With the script that its barrier injects."""

    mount_path = BARRIER_DIRECTORY

    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        job, run = gang.job, task.run - 1
        retried = job.restart_state.restarts.get(task.task, 0) if job.restart_state else 0
        name, pod = job.spec.name, job.spec.pod
        return {
            "FC_FRAMEWORK_NAMESPACE": (pod and pod.namespace) or "default",
            "FC_FRAMEWORK_NAME": name,
            "FC_TASKROLE_NAME": task.role,
            "FC_TASK_INDEX": task.index,
            "FC_POD_NAME": f"{name}-{task.task}",
            "FC_CONFIGMAP_NAME": f"{name}-attempt",
            "FC_FRAMEWORK_ATTEMPT_ID": run,
            "FC_TASK_ATTEMPT_ID": retried,
            "FC_FRAMEWORK_UID": job.id,
            "FC_TASKROLE_UID": f"{job.id}-{task.role}",
            "FC_TASK_UID": f"{job.id}-{task.task}",
            "FC_POD_UID": task.name,
            "FC_CONFIGMAP_UID": f"{job.id}-{run}",
            "FC_FRAMEWORK_ATTEMPT_INSTANCE_UID": f"{run}_{job.id}-{run}",
            "FC_TASK_ATTEMPT_INSTANCE_UID": f"{retried}_{task.name}",
        }

    def files(self, gang: Gang) -> dict[str, str]:
        roles = map(variable_suffix, gang.job.spec.roles)
        return {"injector.sh": "".join(map(_INJECT.format, roles))}


class FrameworkLauncher(Dialect):
    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        job, labels = gang.job, defaultdict(list)
        for name in gang.role(task).ports:
            labels[re.sub(r"-[0-9]+$", "", name)].append(str(task.ports[name]))
        return {
            "FRAMEWORK_NAME": job.spec.name,
            "TASK_ROLE_NAME": task.role,
            "TASKROLE_NAME": task.role,
            "TASK_INDEX": task.index,
            "HADOOP_USER_NAME": job.submitter.user,
            "APP_ID": f"{job.id}-{task.run}",
            "ATTEMPT_ID": task.run,
            "CONTAINER_ID": task.name,
            "CONTAINER_IP": task.host,
            "CONTAINER_GPUS": sum(1 << device for device in task.devices),
            "CONTAINER_PORTS": "".join(
                f"{name}:{','.join(ports)};" for name, ports in labels.items()
            ),
        }

    def script(self, gang: Gang, task: Attempt) -> str:
        return 'export LAUNCHER_LOG_DIR="$MUSTER_CHECKPOINT_DIR"\n'


_BOARD = "tensorboard"


class Submarine(Dialect):
    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        variables: dict[str, object] = {"_TASK_TYPE": task.role, "_TASK_INDEX": task.index}
        variables[HOST_VARIABLE] = bind_address(task)  # for its TensorBoard
        if "TF_CONFIG" in given:
            config = json.loads(given["TF_CONFIG"]) | {"environment": "cloud"}
            variables["TF_CONFIG"] = json.dumps(config, separators=(",", ":"))
        if "WORLD_SIZE" in given and task.role != _BOARD and _BOARD in gang.job.spec.roles:
            # TensorBoard joins no process group, so ranks that counted it would wait for ever.
            ranks = {key: each for key, each in gang.job.attempts.items() if each.role != _BOARD}
            variables |= PyTorch().variables(Gang(replace(gang.job, attempts=ranks)), task)
        return variables

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """An empty script gives the task a $MUSTER_FOLDER, where its inputs are linked."""
        return "\n" if gang.job.spec.inputs else None


class Volcano(Dialect):
    """What its plugins `env` and `svc` provide."""

    mount_path = "/etc/volcano"

    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        return {"VC_TASK_INDEX": task.index, "VK_TASK_INDEX": task.index, **_volcano_hosts(gang)}

    def files(self, gang: Gang) -> dict[str, str]:
        hosts = {f"{role.replace('-', '_')}.host": "\n".join(h) for role, h in gang.hosts.items()}
        return _volcano_hosts(gang) | hosts


def _volcano_hosts(gang: Gang) -> dict[str, str]:
    variables = {}
    for role, hosts in gang.hosts.items():
        variables[f"VC_{variable_suffix(role)}_HOSTS"] = ",".join(hosts)
        variables[f"VC_{variable_suffix(role)}_NUM"] = str(len(hosts))
    return variables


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
  unset ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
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
    """The `SLURM_*` variables, and stand-ins for `srun` and `scontrol show hostnames`.

    A job of several nodes is an MPI job, whose launcher is the first node. `srun` starts commands
    on the others as `mpirun` does.
    """

    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        job, role = gang.job, gang.role(task)
        if role.command is None:
            return {}
        others = [line.split()[0] for line in given.get("MUSTER_MPI_PEERS", "").splitlines()]
        hosts, stated = [task.host, *others], (job.spec.env | role.env).get("SLURM_NTASKS", "")
        tasks = int(stated) if stated.isdecimal() and len(stated) < 10 else len(hosts)
        shares = [tasks // len(hosts) + (node < tasks % len(hosts)) for node in range(len(hosts))]
        hostfile = f"{scripts.directory_of(job, task)}/hostfile"
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), _numeric_id(job.id)),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), 0),
            "SLURM_JOB_NAME": job.spec.name,
            "SLURM_JOB_USER": job.submitter.user,
            "SLURM_JOB_PARTITION": job.queue,
            "SLURM_CLUSTER_NAME": "muster",
            "SLURM_CPUS_ON_NODE": whole_cpus(role),
            "SLURM_JOB_CPUS_PER_NODE": _run_lengths([whole_cpus(role)] * len(hosts)),
            "SLURM_TASKS_PER_NODE": _run_lengths(shares),
            "SLURMD_NODENAME": task.host,
            # Open MPI would take these variables to mean that it can ask a real Slurm.
            **dict.fromkeys(("OMPI_MCA_ras", "OMPI_MCA_plm"), "^slurm"),
            **dict.fromkeys(("PRTE_MCA_ras", "PRTE_MCA_plm"), "^slurm"),
            "MUSTER_HOSTFILE": hostfile,
            "OMPI_MCA_orte_default_hostfile": hostfile,
            "PRTE_MCA_prte_default_hostfile": hostfile,
        }
        variables |= threads(role, max(shares[0], 1))
        if memory := role.resources.get(MEMORY):
            variables["SLURM_MEM_PER_NODE"] = memory // MIB
        if task.devices:
            variables["SLURM_GPUS_ON_NODE"] = len(task.devices)
        if task.run > 1:
            variables["SLURM_RESTART_COUNT"] = task.run - 1
        if (index := job.spec.env.get("MUSTER_ARRAY_INDEX")) and job.member_of:
            variables["SLURM_ARRAY_JOB_ID"] = _numeric_id(job.member_of)
            variables["SLURM_ARRAY_TASK_ID"] = index
            variables["SLURM_JOB_NAME"] = job.spec.name.removesuffix(f"-{index}")
        return variables

    def script(self, gang: Gang, task: Attempt) -> str | None:
        if gang.role(task).command is None:
            return None
        return scripts.write("srun", _SRUN) + scripts.write("scontrol", _SCONTROL) + _START


def _numeric_id(job_id: str) -> int:
    """Scripts do arithmetic with a job's id, as when they choose a port."""
    return 10**8 + zlib.crc32(job_id.encode()) % (9 * 10**8)


def _run_lengths(numbers: list[int]) -> str:
    """As in `4(x2),3`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{count})" if count > 1 else str(number) for number, count in runs)


_DIALECTS: dict[str | None, Dialect] = {
    "frameworkcontroller": FrameworkController(),
    "launcher": FrameworkLauncher(),
    "slurm": Slurm(),
    "submarine": Submarine(),
    "volcano": Volcano(),
}


def dialect_of(spec: ResolvedJob) -> Dialect:
    return _DIALECTS.get(spec.dialect) or Dialect()
