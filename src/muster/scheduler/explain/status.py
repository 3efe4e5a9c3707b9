"""The queues and nodes as people see them."""

from __future__ import annotations

from collections.abc import Collection

from muster.model.resources import Resources
from muster.model.views.scheduler import NodeStatus, QueueStatus
from muster.scheduler.state.nodes import NodeState
from muster.scheduler.state.queue_tree import Queue
from muster.scheduler.state.state import SchedulerState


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
        order=queue.order,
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
