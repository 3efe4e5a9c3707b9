"""What Muster writes about guests: bindings, events, and the status of PodGroups."""

from __future__ import annotations

import logging
import uuid
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.external.conventions import SEAT, VOLCANO, GroupKey
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup, PodGroupStatus

logger = logging.getLogger(__name__)


async def bind(client: Client, pod: ExternalPod, node: str, seat: str) -> None:
    metadata = {"name": pod.metadata.name, "uid": pod.metadata.uid, "annotations": {SEAT: seat}}
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"name": node},
    }
    await client.call("POST", f"{pod.path}/binding", binding)


async def post_event(client: Client, pod: ExternalPod, reason: str, message: str) -> None:
    """Only an event: the condition `Unschedulable` would have autoscalers add nodes past quota."""
    meta, now = pod.metadata, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    subject = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    event = {
        "metadata": {"name": f"{meta.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
        "type": "Warning" if reason == "FailedScheduling" else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "muster"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.call("POST", f"/api/v1/namespaces/{meta.namespace}/events", event)
    except ApiError as error:  # a pod must not wait for the sake of its explanation
        logger.debug("cannot post an event on %s: %s", pod.key, error)


def status_of(key: GroupKey, group: PodGroup, pods: Iterable[ExternalPod]) -> PodGroupStatus:
    """Kubeflow's operator creates no pod until Volcano's group is `Inqueue`, so it is at once."""
    pods = list(pods)
    phases = Counter(pod.status.phase for pod in pods)
    placed = sum(bool(pod.spec.node_name) for pod in pods)
    over = bool(pods) and all(pod.finished for pod in pods)
    whole = max(group.spec.min_member, 1)
    if key.kind == VOLCANO:
        phase = "Completed" if over else "Running" if placed >= whole else "Inqueue"
    elif over:
        phase = "Failed" if phases["Failed"] else "Finished"
    else:
        phase = "Running" if placed >= whole else "Scheduling" if len(pods) >= whole else "Pending"
    return PodGroupStatus(
        phase=phase,
        running=phases["Running"],
        succeeded=phases["Succeeded"],
        failed=phases["Failed"],
    )


async def write_status(client: Client, key: GroupKey, status: PodGroupStatus) -> None:
    path = f"/apis/{key.kind}/namespaces/{key.namespace}/podgroups/{key.name}"
    patch = {"status": msgspec.to_builtins(status)}
    for target in (f"{path}/status", path):  # not every definition has the subresource
        try:
            await client.call("PATCH", target, patch, content_type=MERGE)
        except ApiError as error:
            if not error.not_found:
                raise
        else:
            return
