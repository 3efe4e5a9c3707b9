"""Volcano: the variables of its plugin `env`, and the variables and host files of `svc`."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks.base import Gang
from muster.frameworks.dialects.base import Dialect
from muster.model.job.spec import variable_suffix
from muster.model.state.job import Attempt


class Volcano(Dialect):
    folder = "/etc/volcano"

    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
        return {"VC_TASK_INDEX": task.index, "VK_TASK_INDEX": task.index, **_roles(gang)}

    def files(self, gang: Gang) -> dict[str, str]:
        return _roles(gang) | {
            f"{role.replace('-', '_')}.host": "\n".join(gang.hosts[role])
            for role in gang.job.spec.roles
        }


def _roles(gang: Gang) -> dict[str, str]:
    variables = {}
    for role, hosts in gang.hosts.items():
        variables[f"VC_{variable_suffix(role)}_HOSTS"] = ",".join(hosts)
        variables[f"VC_{variable_suffix(role)}_NUM"] = str(len(hosts))
    return variables
