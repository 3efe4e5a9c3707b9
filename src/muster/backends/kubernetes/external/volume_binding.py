"""Where a pod's volumes let it run, and the provisioning that must come before its binding."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.external.objects import ExternalPod, NodeSelector

_SELECTED_NODE = "volume.kubernetes.io/selected-node"


@dataclass(slots=True)
class PodClaims:
    selectors: list[NodeSelector] = field(default_factory=list)  # of the volumes that exist
    to_provision: dict[str, str | None] = field(default_factory=dict)  # path: the node chosen
    problem: str | None = None  # why the pod cannot be placed yet


async def look_up(client: Client, pod: ExternalPod) -> PodClaims:
    claims = PodClaims()
    for volume in pod.spec.volumes:
        if not (claim := volume.persistent_volume_claim) and volume.ephemeral is None:
            continue
        name = claim.claim_name if claim else f"{pod.metadata.name}-{volume.name}"
        path = f"/api/v1/namespaces/{pod.metadata.namespace}/persistentvolumeclaims/{name}"
        try:
            await _add(client, claims, name, path)
        except ApiError as error:
            if error.transient:
                raise
            claims.problem = f"waits for its claim {name}: {error}"
    return claims


async def provision(client: Client, claims: PodClaims, node: str) -> None:
    """Tell each claim's provisioner where the pod will run, as kube-scheduler does."""
    for path, chosen in claims.to_provision.items():
        if chosen is None:
            patch = {"metadata": {"annotations": {_SELECTED_NODE: node}}}
            await client.call("PATCH", path, patch, content_type=MERGE)


async def _add(client: Client, claims: PodClaims, name: str, path: str) -> None:
    claim = await client.get(path)
    if claim.get("status", {}).get("phase") == "Bound":
        volume = await client.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
        if required := volume["spec"].get("nodeAffinity", {}).get("required"):
            claims.selectors.append(msgspec.convert(required, NodeSelector))
    elif await _is_made_for_its_pod(client, claim):
        claims.to_provision[path] = claim["metadata"].get("annotations", {}).get(_SELECTED_NODE)
    else:
        claims.problem = f"waits for its claim {name} to be bound to a volume"


async def _is_made_for_its_pod(client: Client, claim: Any) -> bool:
    if not (name := claim["spec"].get("storageClassName")):
        return False
    kind = await client.get(f"/apis/storage.k8s.io/v1/storageclasses/{name}")
    waits = kind.get("volumeBindingMode") == "WaitForFirstConsumer"
    return bool(waits and kind["provisioner"] != "kubernetes.io/no-provisioner")
