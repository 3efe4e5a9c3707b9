"""TensorFlow: `TF_CONFIG`, for the multi-worker and the parameter server strategies."""

from __future__ import annotations

import json
from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Framework, Gang, address, whole_cpus, with_defaults
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt

_PORT = "tensorflow"
_CHIEFS = ("chief", "master")
_CLUSTER_ROLES = (*_CHIEFS, "worker", "ps")
_EVALUATOR = "evaluator"  # it has a task type, but is no part of the cluster
_MIN_THREADS = 4  # by default it has one for each core, and hangs where there is one core
_SERVE = """\
import tensorflow as tf
me = tf.distribute.cluster_resolver.TFConfigClusterResolver()
tf.distribute.Server(
    me.cluster_spec(), job_name=me.task_type, task_index=me.task_id, protocol="grpc"
).join()"""


class TensorFlow(Framework):
    fixed_size = "a TensorFlow cluster"

    def prepare(self, spec: JobSpec) -> JobSpec:
        roles = super().prepare(spec).roles
        chiefs = [name for name in _CHIEFS if name in roles]
        if sum(roles[name].replicas.max for name in chiefs) > 1:
            raise InvalidInput.at(("roles", chiefs[-1]), "a cluster has one chief at most")
        trainers = [name for name in (*chiefs, "worker") if name in roles and roles[name].command]
        if not trainers:
            message = "TensorFlow needs a role called `chief` or `worker` that has a command"
            raise InvalidInput.at(("roles",), message)
        # Beside parameter servers, workers too only serve the chief, and never end.
        deciding = chiefs if chiefs and "ps" in roles else trainers
        if len(deciding) == len(roles):
            return spec
        return with_defaults(spec, completion={"roles": deciding})

    def has_command_for(self, role: str) -> bool:
        return role in ("worker", "ps")

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_PORT,) if role in _CLUSTER_ROLES else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        if task.role not in (*_CLUSTER_ROLES, _EVALUATOR):
            return {}
        cluster = {
            role: [address(peer, _PORT) for peer in gang.of(role)]
            for role in gang.job.spec.roles
            if role in _CLUSTER_ROLES
        }
        config = {"cluster": cluster, "task": {"type": task.role, "index": task.index}}
        variables: dict[str, object] = {"TF_CONFIG": json.dumps(config, separators=(",", ":"))}
        if "ps" in cluster:
            variables["TF_NUM_INTEROP_THREADS"] = max(whole_cpus(gang.role(task)), _MIN_THREADS)
        return variables

    def script(self, gang: Gang, task: Attempt) -> str | None:
        return None if gang.role(task).command else scripts.line("exec", "python3", "-c", _SERVE)

    def blames_peer(self, log_tail: str) -> bool:
        return super().blames_peer(log_tail) or "UnavailableError" in log_tail
