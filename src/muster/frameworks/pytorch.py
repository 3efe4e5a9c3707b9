"""PyTorch: a rank for each GPU. A task is one rank, or a `torchrun` agent with several."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Framework, Gang, address, is_first, role_order, threads
from muster.frameworks.torch_launchers import DEEPSPEED, Launcher, launcher_in, python_of
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.resources import CPU, GPU, GPU_MEMORY, Resources
from muster.model.state.job import Attempt
from muster.model.units import MILLI

_STORE_PORT = "torch-store"
_PROCESSES = "PET_NPROC_PER_NODE"
_MAX_GROUP = 16  # ranks in one pod
_AS_RANK = "export MUSTER_RANK=$RANK MUSTER_INDEX=$RANK MUSTER_WORLD_SIZE=$WORLD_SIZE; "
_WITH_DEEPSPEED = (
    "if MUSTER_DEEPSPEED=$(command -v deepspeed); then\n"
    + scripts.write("deepspeed", DEEPSPEED)
    + 'chmod +x "$MUSTER_FOLDER/deepspeed"\n'
    + 'export MUSTER_DEEPSPEED PATH="$MUSTER_FOLDER:$PATH"\nfi\n'
)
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
        for name, role in spec.roles.items() if spec.max_tasks > 1 and not spec.dialect else ():
            launcher, gpus = launcher_in(role.command), role.resources.get(GPU, 0) // MILLI
            if launcher and (problem := _splits_the_world(launcher, spec, gpus)):
                raise InvalidInput.at(("roles", name, "command"), problem)
        return spec

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_STORE_PORT,) if is_first(spec, role, index) else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        spec = gang.job.spec
        variables = self._agent(gang, task) if _is_elastic(spec) else self._rank(gang, task)
        # Without this, Accelerate and the Trainer train a model for each rank on CPUs.
        on_cpus = spec.max_tasks > 1 and not any(map(_has_device, spec.roles.values()))
        on_cpus = on_cpus and not (spec.pod and spec.pod.patch)
        return {**variables, **({"ACCELERATE_USE_CPU": "true"} if on_cpus else {})}

    def visible_devices(self, gang: Gang, task: Attempt) -> tuple[int, ...]:
        peers = _local_ranks(gang, task)
        return sum((peer.devices for peer in peers), ()) if peers else task.devices

    def script(self, gang: Gang, task: Attempt) -> str | None:
        spec, role, host = gang.job.spec, gang.role(task), gang.tasks[0]
        python, command, before = python_of(role.command), '"$@"', ""
        if python and (_is_elastic(spec) or (_processes(gang, task) > 1 and not spec.dialect)):
            # Only an agent can start several ranks, or restart them when the group changes.
            if not _is_elastic(spec) and len(spec.roles) == 1:
                command = f"""/bin/sh -c '{_AS_RANK}exec "$@"' muster "$@\""""
            command = f"{python} -m torch.distributed.run --no-python -- {command}"
        elif not (python or spec.dialect) and (task.devices or _uses_deepspeed(role)):
            before = _WITH_DEEPSPEED
        elif not _is_elastic(spec):
            return None
        if task.index < role.replicas.min:
            return f"{before}exec {command}"
        # An elastic replica may start too late for a rendezvous, which must not fail the job.
        is_open = f"listens {host.host} {host.ports[_STORE_PORT]} 2>/dev/null"
        return f"""\
{before}trap 'stopped=1' TERM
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
        if neighbours := _local_ranks(gang, task):
            local_rank, local_size = neighbours.index(task), len(neighbours)
            group_rank, groups = list(gang.by_node).index(task.node), len(gang.by_node)
        else:  # scripts pick their device by LOCAL_RANK, and it sees only its own, from 0
            local_rank, local_size, group_rank, groups = 0, 1, rank, size
        # Lightning's `Trainer()` takes its defaults from these, and else trains a model a rank.
        nodes, processes = size, _processes(gang, task)
        if neighbours and not launcher_in(gang.role(task).command) and gang.is_even:
            nodes, processes = groups, local_size
        world = {"PL_TRAINER_NUM_NODES": nodes, "PL_TRAINER_DEVICES": processes}
        return (world if nodes * processes > 1 and not job.spec.dialect else {}) | {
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


def implied(spec: JobSpec) -> JobSpec:
    """A launcher that is given GPUs makes a job PyTorch's, unless it arranges its own world."""
    if spec.dialect or len(spec.roles) != 1:
        return spec
    (role,) = spec.roles.values()
    launcher = launcher_in(role.command)
    if not (launcher and role.resources.get(GPU)) or launcher.plans_its_world or role.service:
        return spec
    # With a single host, DeepSpeed starts its ranks in MPI's launcher, on GPUs that it lacks.
    alone = spec.framework == "mpi" and launcher.name == "deepspeed" and spec.max_tasks == 1
    if spec.framework is None or alone:
        return JobSpec.parse(spec.dump() | {"framework": "pytorch"})
    return spec


def grouped(spec: ResolvedJob) -> Iterator[ResolvedJob]:
    """The same ranks in fewer pods, the fewest first. NCCL uses NVLink only within one pod."""
    if (spec.framework or "").lower() != "pytorch" or spec.dialect or len(spec.roles) != 1:
        return
    ((name, role),) = spec.roles.items()
    placed = any(o.max_per or o.affinity or o.anti_affinity for o in (spec, role))
    by_task = any("MUSTER_RANK" in at or "MUSTER_INDEX" in at for _, at in spec.locations())
    is_plain = not (placed or by_task or role.ports or role.on or spec.on or _is_elastic(spec))
    is_rank = role.resources.get(GPU) == MILLI and _PROCESSES not in spec.env | role.env
    for size in (
        range(_MAX_GROUP, 1, -1) if is_plain and is_rank and python_of(role.command) else ()
    ):
        tasks, left = divmod(role.replicas.max, size)
        if tasks and not left:
            each = {CPU: MILLI, **role.resources}
            amounts = {kind: n if kind == GPU_MEMORY else n * size for kind, n in each.items()}
            replicas = role.replicas.replace(min=tasks, max=tasks)
            yield spec.with_role(name, replicas=replicas, resources=Resources(amounts))


def thread_shares(gang: Gang, task: Attempt) -> dict[str, str]:
    """For any task in which a launcher starts several ranks."""
    spec, role = gang.job.spec, gang.role(task)
    wrapped = (spec.framework or "").lower() == "pytorch" and not spec.dialect
    if not (wrapped or launcher_in(role.command)) or (count := _processes(gang, task)) == 1:
        return {}
    return threads(role, count)


def _processes(gang: Gang, task: Attempt) -> int:
    """How many ranks a launcher starts in the task."""
    role = gang.role(task)
    stated = (gang.job.spec.env | role.env).get(_PROCESSES, "")
    count = int(stated) if re.fullmatch("[0-9]{1,6}", stated) else len(task.devices)
    if launcher := launcher_in(role.command):
        total = launcher.number("num_processes") or 0
        count = launcher.number("nproc_per_node") or total // len(gang.tasks) or count
    return max(count, 1)


def _local_ranks(gang: Gang, task: Attempt) -> list[Attempt]:
    """The ranks of its node, if each can see the devices of all."""
    spec, neighbours = gang.job.spec, gang.by_node[task.node]
    if _is_elastic(spec) or task.capabilities.needs_image:  # a pod is a machine of its own
        return []
    if task.capabilities.places_tasks:  # its node is not known yet
        return []
    if not any(peer.devices for peer in neighbours):
        return neighbours
    roles = spec.roles.values()
    is_direct = all(python_of(r.command) and r.resources.get(GPU) == MILLI for r in roles)
    return neighbours if is_direct else []


def _has_device(role: ResolvedRole) -> bool:
    """An accelerator may also be a custom resource, or come by a patch."""
    return bool(role.pod and role.pod.patch) or any(
        "gpu" in name or "/" in name for name in role.request
    )


def _uses_deepspeed(role: ResolvedRole) -> bool:
    return (launcher := launcher_in(role.command)) is not None and launcher.name == "deepspeed"


def _splits_the_world(launcher: Launcher, spec: JobSpec, gpus: int) -> str | None:
    tasks, flags = spec.max_tasks, launcher.flags
    if launcher.name == "torchrun" and ("standalone" in flags or launcher.number("nnodes") == 1):
        line = f"torchrun {launcher.program}"
    elif launcher.name == "accelerate" and "machine_rank" not in flags:
        if gpus < 2 and "multi_gpu" not in flags and (launcher.number("num_processes") or 1) < 2:
            return None
        line = f"python {launcher.program}"
    elif launcher.name == "torchrun" and launcher.number("nnodes") not in (None, tasks):
        return f"--nnodes is not the job's {tasks} tasks; type `torchrun {launcher.program}`"
    else:
        return None
    return f"each of the {tasks} tasks would start a world of its own; type `{line}` instead"
