"""Where a gang might fit if all that it could possibly preempt were gone.

A busy cluster has many requests that can preempt nothing. These bounds say so without a search, and
otherwise name the nodes that are worth one. They may be too hopeful, but never the opposite.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.slots import SlotIndex, leading_need
from muster.scheduler.requests.gangs import Gang, RoleRequest
from muster.scheduler.resources import FIELD
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import NodeState

EVERY_PRIORITY = math.inf
_STEPS = 4  # per doubling of a share, so that gangs of about one size share an index

Prospects = dict[str, SlotIndex]  # by role


def find(state: SchedulerState, gang: Gang, priority: float) -> Prospects | None:
    """None if there are none."""
    share, found = 0.0, {}
    if priority != EVERY_PRIORITY and state.running.checkpointing:
        share = state.cluster.share(gang.charge) / state.tree.max_weight
        share = share and math.exp2(math.floor(math.log2(share) * _STEPS) / _STEPS)
    labels = state.placer.required_labels(gang) if gang.size > 1 else ()
    for role_req in gang.role_reqs:
        index = found[role_req.role] = _index(state, role_req, labels, priority, share)
        if not index.has(role_req.count):
            return None
    return found


def _index(
    state: SchedulerState,
    role_req: RoleRequest,
    labels: tuple[str, ...],
    priority: float,
    share: float,
) -> SlotIndex:
    key = *leading_need(role_req.resreq), priority, share
    slots_of = partial(_slots, state.jobs, state.cluster, *key)
    return state.cluster.node_set(role_req.filter).slot_index(key, labels, slots_of)


def _slots(
    jobs: Mapping[str, JobInfo],
    cluster: Cluster,
    at: int,
    need: int,
    priority: float,
    share: float,
    node: NodeState,
) -> int:
    amounts = node.free + node.claimed
    for task in node.tasks:
        job = jobs[task.job]
        if task.exit_by is not None or (job.preemptible and job.priority < priority):
            amounts += task.resreq.amounts
        elif job.is_yielding and job.preemptible:
            queue = job.assoc.queue
            if job.priority > priority and queue.order.uses_job_priority:
                continue
            if (job.elastic and job.can_lose(task)) or (
                job.spec.checkpoints is not None
                and not (
                    job.assoc.is_small
                    and cluster.share(queue.settled - job.gang.charge) < share * queue.weight
                )
            ):
                amounts += task.resreq.amounts
    return (amounts >> at & FIELD) // need
