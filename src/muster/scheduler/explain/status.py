"""The queues and nodes as people see them."""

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
from muster.scheduler.requests.resource_vector import CPU_AT, FIELD
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.nodes import NodeState
from muster.scheduler.state.queue_tree import Queue, UserNode

_IDLE_BELOW = 0.05  # of the devices that a task has
_LETTERS = {0: Gpu.BUSY, MILLI: Gpu.FREE}


def of_queues(state: SchedulerState, removed: Collection[str]) -> list[QueueStatus]:
    """Parents come first. A queue that is made on demand is listed while it has jobs."""
    queues = (queue for queue in state.tree.root.descendants() if queue.jobs or not queue.on_demand)
    return [_of_queue(state, q, draining=q.on_demand and q.name in removed) for q in queues]


def of_nodes(state: SchedulerState) -> list[NodeStatus]:
    return [of_node(state, host) for host in state.cluster.hosts.values()]


def _of_queue(state: SchedulerState, queue: Queue, *, draining: bool) -> QueueStatus:
    members = (m for below in (queue, *queue.descendants()) for m in below.members.values())
    running = sum(len(member.running) for member in members)
    return QueueStatus(
        name=queue.name,
        state="draining" if draining else queue.state,
        order=queue.order.name,
        weight=queue.weight,
        guaranteed=Resources(queue.promised),
        max=queue.spec.max,
        used=state.layout.unpack(queue.used),
        running=running,
        waiting=queue.jobs - running,
        share=min(state.cluster.share(queue.used), 1.0),
    )


def of_node(state: SchedulerState, host: NodeState) -> NodeStatus:
    node = host.node
    used = state.layout.unpack(sum(task.need.amounts for task in host.tasks))
    return NodeStatus(
        name=node.name,
        cluster=node.cluster,
        state="down" if not node.ready else "cordoned" if node.cordoned else "ready",
        resources=node.resources,
        used=Resources({name: used.get(name, 0) for name in node.resources}),
        tasks=len(host.tasks),
        labels=dict(node.labels),
        taints=tuple(map(str, node.taints)),
        held_for=tuple(dict.fromkeys(hold.ticket.job.id for hold in host.holds)),
    )


def occupancy_of(host: NodeState) -> Occupancy:
    idle, devices = host.idle()
    gpus = _letters(devices)
    for task in host.tasks if devices else ():
        used = task.usage.gpu if task.usage else None
        if used is not None and used < _IDLE_BELOW * len(task.devices):
            gpus = _marked(gpus, task.devices, Gpu.BUSY, Gpu.IDLE)
    for hold in host.holds:
        for task in hold.planned[host]:
            gpus = _marked(gpus, task.devices, Gpu.FREE, Gpu.RESERVED)
    return Occupancy(host.node, gpus, idle >> CPU_AT & FIELD, bool(host.holds))


def user_shares(state: SchedulerState, top: str, scope: Visibility) -> list[UserShare]:
    """In a queue and below it. Those who hold most come first."""
    members: dict[str, list[UserNode]] = defaultdict(list)
    for queue in state.tree.root.descendants():
        for user, member in queue.members.items() if not top or is_within(queue.name, top) else ():
            if member.jobs and scope.holds(user, queue.name):
                members[user].append(member)
    shares = []
    for user, own in members.items():
        running = sum(len(member.running) for member in own)
        used = amounts(state.layout.unpack(sum(member.used for member in own)))
        shares.append(UserShare(user, running, sum(member.jobs for member in own) - running, used))
    return sorted(shares, key=lambda share: (-share.used.gpu, -share.used.cpu, share.user))


@lru_cache(maxsize=4096)
def _letters(devices: tuple[int, ...]) -> str:
    return "".join(_LETTERS.get(free, Gpu.SHARED) for free in devices)


def _marked(gpus: str, devices: tuple[int, ...], old: Gpu, new: Gpu) -> str:
    return "".join(new if at in devices and gpu == old else gpu for at, gpu in enumerate(gpus))
