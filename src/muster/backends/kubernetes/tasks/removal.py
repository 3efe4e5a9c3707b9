"""Taking a pod away, and giving up on one that does not go."""

from __future__ import annotations

import time
from http import HTTPStatus

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Pod
from muster.backends.kubernetes.view import ClusterView
from muster.model.units import round_duration


async def take_away(view: ClusterView, pod: Pod, preempted_at: float | None) -> str | None:
    """Delete a pod, or say what keeps it. Disruption budgets may delay a preemption."""
    patience = view.spec.budget_timeout
    if preempted_at is None or time.monotonic() - preempted_at >= patience:
        await view.client.delete(pod.path, pod.metadata.uid)
        return None
    objection = await _evict(view.client, pod)
    return objection and f"is kept for up to {round_duration(patience)}: {objection}"


async def _evict(client: Client, pod: Pod) -> str | None:
    """Delete a pod unless a disruption budget objects, and if one does, return its words."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.metadata.name},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    try:
        await client.call("POST", f"{pod.path}/eviction", eviction, patient=False)
    except ApiError as error:
        if "disruption" in str(error).lower():  # 429, or 500 for a pod with two budgets
            return str(error)
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
    return None


def patience_left(
    view: ClusterView, node: str, deleted_at: float | None, grace: float, replaceable: bool = True
) -> float | str | None:
    """Seconds until a pod that has not ended counts as lost or, once it does, why."""
    spec = view.spec
    if node not in view.nodes.objects:
        return f"was lost with node {node}, which was removed from the cluster"
    if not replaceable:
        return None
    waits = []
    if (down := view.down_for(node)) is not None:
        if down >= spec.node_timeout:
            return f"was lost with node {node}, which is down for {round_duration(down)}"
        waits.append(spec.node_timeout - down)
    if deleted_at is not None:
        stuck = time.monotonic() - deleted_at
        if stuck >= grace + spec.stuck_timeout:
            return f"was given up: its pod on {node} is terminating for {round_duration(stuck)}"
        waits.append(grace + spec.stuck_timeout - stuck)
    return min(waits, default=None)
