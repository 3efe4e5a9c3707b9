"""PyTorch: each task is one rank, or in an elastic job one `torchrun` agent."""

from __future__ import annotations

import re
from collections.abc import Mapping

from muster.frameworks.base import Framework, Gang, address, as_shell_text, is_first, role_order
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt

_STORE_PORT = "torch-store"
_PYTHON = re.compile(r"\s*(([^\s=]*/)?python[\d.]*)\s")
_TORCHRUN = re.compile(r"torch\.distributed\.(run|launch)|\btorchrun\s")
# An agent counts each loss of a peer as a restart, as it does a failure of the script.
_AGENT_RESTARTS = 10
_LOST_PEER = re.compile(
    r"DistNetworkError|ncclRemoteError|remote process exited|Gloo connectFullMesh failed"
    r"|gloo/transport/.*(Read error|writev|Socket closed|Socket unexpectedly closed)"
)


class PyTorch(Framework):
    def prepare(self, spec: JobSpec) -> JobSpec:
        first = role_order(spec)[0]
        if not spec.roles[first].replicas.min:
            message = "its first task hosts the rendezvous; give it a min of 1 or more"
            raise InvalidInput.at(("roles", first, "replicas"), message)
        return spec

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_STORE_PORT,) if is_first(spec, role, index) else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        return self._agent(gang, task) if _is_elastic(gang.job.spec) else self._rank(gang, task)

    def script(self, gang: Gang, task: Attempt) -> str | None:
        if not _is_elastic(gang.job.spec):
            return None
        role, host = gang.role(task), gang.tasks[0]
        command = _under_torchrun(role)
        if task.index < role.replicas.min:
            return f"exec {command}"
        # An elastic replica may start too late for a rendezvous, which must not fail the job.
        is_open = f"listens {host.host} {host.ports[_STORE_PORT]} 2>/dev/null"
        return f"""\
trap 'stopped=1' TERM
{command} && exit
status=$?
if [ "$stopped" ] || {is_open}; then exit $status; fi
echo 'muster: there is no rendezvous, so the outcome is left to {host.task}'"""

    def blames_peer(self, log_tail: str) -> bool:
        return super().blames_peer(log_tail) or _LOST_PEER.search(log_tail) is not None

    def _agent(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        job, host = gang.job, gang.tasks[0]
        return {
            "PET_NNODES": f"{job.spec.min_tasks}:{job.spec.max_tasks}",
            "PET_NPROC_PER_NODE": max(len(task.devices), 1),
            "PET_RDZV_BACKEND": "c10d",
            "PET_RDZV_ENDPOINT": address(host, _STORE_PORT),
            "PET_RDZV_ID": f"{job.id}-{job.run}",
            # Left to guess, any local agent might host the store, and take it along if preempted.
            "PET_RDZV_CONF": f"is_host={task is host},last_call_timeout=5",
            "PET_LOCAL_ADDR": task.host,
            "PET_MAX_RESTARTS": _AGENT_RESTARTS,
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1,  # it would keep an earlier group's addresses
        }

    def _rank(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        job, master, size, rank = gang.job, gang.tasks[0], len(gang.tasks), gang.rank(task)
        port = master.ports[_STORE_PORT]
        neighbours = gang.by_node[task.node]
        if any(peer.devices for peer in neighbours):
            # Scripts pick their device by LOCAL_RANK, and a task sees only its own, from 0.
            local_rank, local_size, group_rank, groups = 0, 1, rank, size
        else:
            local_rank, local_size = neighbours.index(task), len(neighbours)
            group_rank, groups = list(gang.by_node).index(task.node), len(gang.by_node)
        return {
            "MASTER_ADDR": master.host,
            "MASTER_PORT": port,
            "RANK": rank,
            "WORLD_SIZE": size,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": local_size,
            "GROUP_RANK": group_rank,
            "GROUP_WORLD_SIZE": groups,
            "NODE_RANK": group_rank,
            "ROLE_NAME": task.role,
            "ROLE_RANK": task.index,
            "ROLE_WORLD_SIZE": job.spec.roles[task.role].replicas.max,
            "TORCHELASTIC_RUN_ID": f"{job.id}-{job.run}",
            "TORCHELASTIC_RESTART_COUNT": job.run - 1,
            "TORCHELASTIC_MAX_RESTARTS": job.spec.retries,
            "TORCHELASTIC_USE_AGENT_STORE": False,  # rank 0 hosts the store
            # `torchrun` reads its flags' defaults from these, so the command may be `torchrun`.
            "PET_NNODES": size,
            "PET_NODE_RANK": rank,
            "PET_NPROC_PER_NODE": max(len(task.devices), 1),
            "PET_MASTER_ADDR": master.host,
            "PET_MASTER_PORT": port,
            "PET_RDZV_BACKEND": "static",
        }


def _is_elastic(spec: ResolvedJob) -> bool:
    return spec.min_tasks < spec.max_tasks


def _under_torchrun(role: ResolvedRole) -> str:
    """Only an agent can restart a script when the group changes, so plain Python gets one."""
    text = as_shell_text(role.command or "")
    python = _PYTHON.match(text)
    if python is None or _TORCHRUN.search(text):
        return '"$@"'
    return f'{python[1]} -m torch.distributed.run --no-python -- "$@"'
