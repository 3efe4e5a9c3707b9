"""FrameworkController's variables, with its barrier's, and FrameworkLauncher's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from muster.frameworks.base import Gang
from muster.frameworks.dialects.base import Dialect
from muster.model.job.dialects import BARRIER_DIRECTORY
from muster.model.job.spec import variable_suffix
from muster.model.state.job import Attempt

_INJECT = """\
export FB_{0}_IPS="$MUSTER_HOSTS_{0}"
FB_{0}_ADDRESSES=$(echo "$MUSTER_HOSTS_{0}" | sed "s/,/:$FB_{0}_PORT,/g"):$FB_{0}_PORT
export FB_{0}_ADDRESSES
"""


class FrameworkController(Dialect):
    folder = BARRIER_DIRECTORY

    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
        job, run, retried = gang.job, task.run - 1, _restarts_in_this_run(gang, task)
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


class Launcher(Dialect):
    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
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


def _restarts_in_this_run(gang: Gang, task: Attempt) -> int:
    return gang.job.restart_state.restarts.get(task.task, 0) if gang.job.restart_state else 0
