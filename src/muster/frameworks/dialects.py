"""The variables and files that another system would give to the tasks of a job written for it."""

from __future__ import annotations

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from muster.frameworks.base import Dialect, Gang, bind_address
from muster.frameworks.pytorch import PyTorch
from muster.frameworks.slurm.dialect import Slurm
from muster.model.job.dialects import BARRIER_DIRECTORY
from muster.model.job.resolved import ResolvedJob
from muster.model.job.service import HOST_VARIABLE
from muster.model.job.spec import variable_suffix
from muster.model.state.job import Attempt

_INDEX_FROM_HOST = re.compile(r"HOSTNAME[#%/]|\bhostname\W{0,4}(\||=~)|HOSTNAME\W{0,4}(\||=~)")
_AS_POD = """\
printf '#!/bin/sh\\necho "$MUSTER_POD_NAME"\\n' >"$MUSTER_FOLDER/hostname"
chmod +x "$MUSTER_FOLDER/hostname"
export PATH="$MUSTER_FOLDER:$PATH" HOSTNAME="$MUSTER_POD_NAME"
"""


def naming_host(argv: tuple[str, ...]) -> str:
    """Shell lines that give a process its pod's name, if it cuts its index from the host's."""
    return _AS_POD if any(map(_INDEX_FROM_HOST.search, argv)) else ""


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


_DIALECTS: dict[str | None, Dialect] = {
    "frameworkcontroller": FrameworkController(),
    "launcher": FrameworkLauncher(),
    "slurm": Slurm(),
    "submarine": Submarine(),
    "volcano": Volcano(),
}


def dialect_of(spec: ResolvedJob) -> Dialect:
    return _DIALECTS.get(spec.dialect) or Dialect()
