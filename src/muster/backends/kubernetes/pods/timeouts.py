"""Ends a pod that outlives its timeout while no server runs.

Kubernetes lets nobody raise `activeDeadlineSeconds`, so the pod's first process keeps the time, and
reads the limit from an annotation. Only a pod whose first process is not Muster's has that field.
"""

from __future__ import annotations

import math

from muster.backends.kubernetes.api.objects import Pod
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest, merged
from muster.backends.kubernetes.pods.pod_status import started_at
from muster.backends.kubernetes.pods.user_spec import in_main
from muster.model.cluster import ClusterSpec
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.job.resolved import ResolvedJob

_ANNOTATION = f"{names.PREFIX}stop-after-seconds"
_VOLUME = "muster-timeout"
_MAX_SECONDS = 2**31 - 1
_LONGEST_START = 1800  # the field counts the pull of the image too, which a timeout does not


def limited(pod: Manifest, cluster: ClusterSpec, spec: ResolvedJob, role: str) -> Manifest:
    if (seconds := _seconds(cluster, spec.timeout)) is None:
        return pod
    shares_processes = pod["spec"].get("shareProcessNamespace") or pod["spec"].get("hostPID")
    if spec.roles[role].runs_entrypoint or shares_processes:
        limit = min(seconds + _LONGEST_START, _MAX_SECONDS)
        return merged({"spec": {"activeDeadlineSeconds": limit}}, pod)
    source = {"fieldPath": f"metadata.annotations['{_ANNOTATION}']"}
    volume = {"name": _VOLUME, "downwardAPI": {"items": [{"path": "seconds", "fieldRef": source}]}}
    mount = {"name": _VOLUME, "mountPath": f"{OWN_DIRECTORY}/timeout", "readOnly": True}
    noted = {"metadata": {"annotations": {_ANNOTATION: str(seconds)}}}
    return merged(pod, noted, in_main(volumeMounts=[mount]), {"spec": {"volumes": [volume]}})


def patch_for(pod: Pod, cluster: ClusterSpec, timeout: float | None) -> Manifest | None:
    """What tells the pod of this timeout, if it has another."""
    wanted = str(_seconds(cluster, timeout) or "")
    if pod.metadata.annotations.get(_ANNOTATION, wanted) == wanted:
        return None
    return {"metadata": {"annotations": {_ANNOTATION: wanted}}}


def can_reach(pod: Pod, cluster: ClusterSpec, timeout: float | None) -> bool:
    """Whether Kubernetes would let the pod run for that long."""
    fixed = pod.spec.active_deadline_seconds
    began, working = pod.status.start_time, started_at(pod)
    spent = working - began.timestamp() if began and working else _LONGEST_START
    return fixed is None or spent + (_seconds(cluster, timeout) or math.inf) <= fixed


def _seconds(cluster: ClusterSpec, timeout: float | None) -> int | None:
    """Later than the server's own stop, and late enough for a change to get to the pod."""
    return (
        None if timeout is None else min(math.ceil(timeout + cluster.start_timeout), _MAX_SECONDS)
    )
