"""The part of a pod that a job file asks for."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest, merged, typed
from muster.model.errors import FieldPath
from muster.model.job.pod import OWN_DIRECTORY, Volume
from muster.model.job.resolved import ResolvedJob, ResolvedNetwork, ResolvedRolePod, ResolvedVolume


def user_parts(spec: ResolvedJob, role: str) -> Iterator[tuple[FieldPath, Manifest]]:
    """Parts of a pod, each with the field of the job file that asks for it."""
    owners: list[tuple[FieldPath, ResolvedRolePod | None]] = [
        (("pod",), spec.pod),
        (("roles", role, "pod"), spec.roles[role].pod),
    ]
    for at, pod in owners:
        if pod is None:
            continue
        if pod.service_account:
            yield (*at, "service_account"), {"spec": {"serviceAccountName": pod.service_account}}
        if pod.pull_secrets:
            secrets = [{"name": name} for name in pod.pull_secrets]
            yield (*at, "pull_secrets"), {"spec": {"imagePullSecrets": secrets}}
        for directory, volume in pod.volumes.items():
            name = f"volume-{hashlib.sha256(directory.encode()).hexdigest()[:8]}"
            yield (*at, "volumes", directory), mounted(name, volume, mountPath=directory)
        for variable, reference in pod.secrets.items():
            secret, _, key = reference.partition("/")
            source = {"secretKeyRef": {"name": secret, "key": key}}
            yield (*at, "secrets", variable), in_main(env=[{"name": variable, "valueFrom": source}])
        if pod.patch:
            yield (*at, "patch"), typed(pod.patch, (*at, "patch"))


def network_of(spec: ResolvedJob, role: str) -> ResolvedNetwork | None:
    return next((p.network for p in (spec.roles[role].pod, spec.pod) if p and p.network), None)


def networked(network: ResolvedNetwork | None) -> Manifest:
    part: Manifest = {}
    if network and network.rdma:
        devices = {name: str(count) for name, count in network.rdma.items()}
        part = in_main(
            resources={"requests": devices, "limits": devices},
            securityContext={"capabilities": {"add": ["IPC_LOCK"]}},
        )
    if network and network.host:
        part = merged(part, {"spec": {"hostNetwork": True}})
    if network and network.attach:
        part["metadata"] = {
            "annotations": {"k8s.v1.cni.cncf.io/networks": ",".join(network.attach)}
        }
    return part


def checkpoint_mounts(spec: ResolvedJob, volume: str) -> Manifest:
    """Mounts the checkpoint directories of other jobs, read-only."""
    root = f"{OWN_DIRECTORY}/checkpoints-of"
    mounts = [
        {"name": volume, "mountPath": f"{root}/{job}", "subPath": job, "readOnly": True}
        for job in dict.fromkeys(spec.checkpoints_of.values())
    ]
    env = [{"name": name, "value": f"{root}/{job}"} for name, job in spec.checkpoints_of.items()]
    return in_main(volumeMounts=mounts, env=env)


def mounted(name: str, volume: Volume | ResolvedVolume, **mount: str) -> Manifest:
    source: Manifest
    if volume.claim:
        source = {"persistentVolumeClaim": {"claimName": volume.claim}}
    elif volume.secret:
        source = {"secret": {"secretName": volume.secret}}
    elif volume.config_map:
        source = {"configMap": {"name": volume.config_map}}
    elif volume.host_path:
        source = {"hostPath": {"path": volume.host_path}}
    else:
        source = {"emptyDir": {"sizeLimit": str(volume.scratch)}}
    part = in_main(volumeMounts=[{"name": name, "readOnly": volume.read_only, **mount}])
    part["spec"]["volumes"] = [{"name": name, **source}]
    return part


def in_main(**fields: object) -> Manifest:
    return {"spec": {"containers": [{"name": names.MAIN, **fields}]}}
