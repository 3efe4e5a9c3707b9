"""Who has what now: each node's devices for a map, and each user's part of a queue."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

from muster.model.auth.visibility import Visibility, is_within
from muster.model.units import MILLI
from muster.model.usage.ledger import amounts
from muster.model.views.occupancy import Gpu, Occupancy
from muster.model.views.usage import UserShare
from muster.scheduler.state.nodes import NodeState
from muster.scheduler.state.queue_tree import UserNode
from muster.scheduler.state.resource_vector import CPU_AT, FIELD
from muster.scheduler.state.state import SchedulerState

_IDLE_BELOW = 0.05  # of the devices that a task has
_LETTERS = {0: Gpu.BUSY, MILLI: Gpu.FREE}


def of_host(host: NodeState) -> Occupancy:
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


def of_users(state: SchedulerState, top: str, scope: Visibility) -> list[UserShare]:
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
