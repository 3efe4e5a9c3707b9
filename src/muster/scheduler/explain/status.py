"""The status of queues, nodes, GPUs and users, as the API shows it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from muster.model.auth.visibility import Visibility, is_within
from muster.model.resources import Resources
from muster.model.units import MILLI
from muster.model.usage.ledger import amounts
from muster.model.views.occupancy import Gpu, Occupancy
from muster.model.views.scheduler import NodeStatus, QueueStatus
from muster.model.views.usage import UserShare
from muster.scheduler.resources import CPU_AT, FIELD, ZERO
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.nodes import Allocation, NodeState, amounts_of
from muster.scheduler.state.queue_tree import Association, Queue

_IDLE_BELOW = 0.05  # utilisation of a task's GPUs
_LETTERS = {0: Gpu.BUSY, MILLI: Gpu.FREE}


def of_queues(state: SchedulerState, removed: Collection[str]) -> list[QueueStatus]:
    """Parents come first. An on-demand queue is listed only while it has jobs."""
    queues = (queue for queue in state.tree.root.descendants() if queue.jobs or not queue.on_demand)
    return [_of_queue(state, q, draining=q.on_demand and q.name in removed) for q in queues]


def _of_queue(state: SchedulerState, queue: Queue, *, draining: bool) -> QueueStatus:
    assocs = (m for below in (queue, *queue.descendants()) for m in below.assocs.values())
    running = sum(len(assoc.running) for assoc in assocs)
    return QueueStatus(
        name=queue.name,
        state="draining" if draining else queue.state,
        order=queue.order.name,
        weight=queue.weight,
        guaranteed=Resources(queue.guaranteed),
        max=queue.spec.max,
        used=state.layout.unpack(queue.used),
        running=running,
        waiting=queue.jobs - running,
        share=min(state.cluster.share(queue.used), 1.0),
    )


def of_node(state: SchedulerState, node: NodeState) -> NodeStatus:
    spec = node.spec
    used = state.layout.unpack(amounts_of(node.tasks))
    return NodeStatus(
        name=spec.name,
        cluster=spec.cluster,
        state="down" if not spec.ready else "cordoned" if spec.cordoned else "ready",
        resources=spec.resources,
        used=Resources({name: used.get(name, 0) for name in spec.resources}),
        tasks=len(node.tasks),
        labels=dict(spec.labels),
        taints=tuple(map(str, spec.taints)),
        held_for=tuple(dict.fromkeys(claim.request.job.id for claim in node.claims)),
    )


def occupancy_of(node: NodeState) -> Occupancy:
    idle, devices = node.idle()
    gpus = _letters(devices)
    for task in node.tasks if devices else ():
        if _is_idle(task):
            gpus = _marked(gpus, task.devices, Gpu.BUSY, Gpu.IDLE)
            gpus = _marked(gpus, task.devices, Gpu.SHARED, Gpu.IDLE)
    for claim in node.claims:
        for task in claim.planned[node]:
            gpus = _marked(gpus, task.devices, Gpu.FREE, Gpu.RESERVED)
    return Occupancy(node.spec, gpus, idle >> CPU_AT & FIELD, bool(node.claims))


def idle_tasks(state: SchedulerState) -> dict[str, list[tuple[str, str]]]:
    found = defaultdict(list)
    for name, node in state.cluster.nodes.items():
        for task in filter(_is_idle, node.tasks):
            found[task.job].append((name, task.role))
    return found


def _is_idle(task: Allocation) -> bool:
    used = task.usage.gpu if task.usage else None
    return used is not None and used < _IDLE_BELOW * len(task.devices)


def user_shares(state: SchedulerState, top: str, scope: Visibility) -> list[UserShare]:
    """In a queue and its descendants, the largest usage first."""
    assocs: dict[str, list[Association]] = defaultdict(list)
    for queue in state.tree.root.descendants():
        for user, assoc in queue.assocs.items() if not top or is_within(queue.name, top) else ():
            if assoc.jobs and scope.holds(user, queue.name):
                assocs[user].append(assoc)
    shares = []
    for user, own in assocs.items():
        running = sum(len(assoc.running) for assoc in own)
        used = amounts(state.layout.unpack(sum((assoc.used for assoc in own), ZERO)))
        shares.append(UserShare(user, running, sum(assoc.jobs for assoc in own) - running, used))
    return sorted(shares, key=lambda share: (-share.used.gpu, -share.used.cpu, share.user))


@lru_cache(maxsize=4096)
def _letters(devices: tuple[int, ...]) -> str:
    return "".join(_LETTERS.get(free, Gpu.SHARED) for free in devices)


def _marked(gpus: str, devices: tuple[int, ...], old: Gpu, new: Gpu) -> str:
    return "".join(new if at in devices and gpu == old else gpu for at, gpu in enumerate(gpus))
