"""MXNet: the variables of its parameter server. Every role runs the same program."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks.base import Framework, Gang, with_defaults
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt

_PORT = "mxnet"
_ROLES = ("scheduler", "server", "worker")


class MXNet(Framework):
    fixed_size = "an MXNet cluster"

    def prepare(self, spec: JobSpec) -> JobSpec:
        fields = super().prepare(spec).dump()
        roles = fields["roles"]
        if "command" not in roles.get("worker", ()):
            raise InvalidInput.at(("roles",), "MXNet needs a role called `worker` with a command")
        # In these roles, `import mxnet` serves and never returns.
        program = {key: each for key, each in roles["worker"].items() if key in ("command", "env")}
        for name in ("scheduler", "server"):
            roles[name] = program | roles.get(name, {})
        spec = JobSpec.parse(fields)
        if spec.roles["scheduler"].replicas.max > 1:
            raise InvalidInput.at(("roles", "scheduler", "replicas"), "a cluster has one scheduler")
        return with_defaults(spec, completion={"roles": ["worker"]})

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_PORT,) if role == "scheduler" else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        if task.role not in _ROLES:
            return {}
        scheduler = gang.of("scheduler")[0]
        variables: dict[str, object] = {
            "DMLC_ROLE": task.role,
            "DMLC_PS_ROOT_URI": scheduler.host,
            "DMLC_PS_ROOT_PORT": scheduler.ports[_PORT],
            "DMLC_NUM_SERVER": len(gang.of("server")),
            "DMLC_NUM_WORKER": len(gang.of("worker")),
        }
        if task.role == "worker":
            variables["DMLC_WORKER_ID"] = task.index
        if not task.capabilities.own_network:
            variables["DMLC_NODE_HOST"] = task.host
        return variables
