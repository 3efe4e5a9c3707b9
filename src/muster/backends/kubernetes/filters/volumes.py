"""Where a pod's volumes let it run, and the binding of claims that must come before its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.objects import KubeNode, NodeSelector, Pod, Volume
from muster.backends.kubernetes.filters.neighbours import Neighbours
from muster.backends.kubernetes.filters.selectors import picks, selects
from muster.backends.kubernetes.filters.storage import (
    Claim,
    PersistentVolume,
    Storage,
    StorageClass,
    class_name,
)
from muster.backends.kubernetes.nodes.pod_requests import parse_quantity
from muster.model.errors import Refused

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ZONES = {  # each with the name that replaced it
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for level in ("zone", "region")
}


@dataclass(slots=True)
class Choice:
    """What an unbound claim is to get: this volume, or else a new one for this node."""

    pod: str  # the uid of the one for which it was chosen
    node: str
    volume: str | None
    is_sent: bool = False


class Volumes:
    def __init__(self, storage: Storage, neighbours: Neighbours) -> None:
        self._storage = storage
        self._neighbours = neighbours
        self._chosen: dict[str, Choice] = {}  # by the claim's key, until its pod is bound

    def claims_of(self, pod: Pod, *, all_must_exist: bool) -> list[Claim]:
        """Raises Refused while they keep the pod off every node."""
        keys, claims = dict.fromkeys(pod.claims()), list[Claim]()
        if keys and not self._storage.is_known:
            if all_must_exist:
                raise Refused.at((), "Muster may not list volumes and claims; see `muster doctor`")
            return []
        for key in keys:
            claim = self._storage.claims.objects.get(key)
            if claim is None and not all_must_exist:
                continue
            if problem := self._problem(claim, pod) if claim else "to be created":
                raise Refused.at((), f"waits for its claim {key.partition('/')[2]} {problem}")
            claims += filter(None, [claim])
        return claims

    def selectors(self, claims: list[Claim]) -> Iterator[NodeSelector]:
        for volume in filter(None, map(self._bound_to, claims)):
            if required := volume.spec.node_affinity.required:
                yield required

    def objection(self, pod: Pod, claims: list[Claim], node: KubeNode) -> str | None:
        for claim in claims:
            if (volume := self._bound_to(claim)) and not _reaches(volume, node):
                return f"the volume of claim {claim.metadata.name} is elsewhere"
        if isinstance(choices := self._choices(pod, claims, node), str):
            return choices
        others = self._neighbours.with_volumes_on(node.key)
        theirs = (volume for other in others for volume in other.spec.volumes if volume.disk)
        if any(_conflict(one, other) for other in theirs for one in pod.spec.volumes):
            return "another pod has one of its disks"
        return self._over_limit(claims, node)

    def assume(self, pod: Pod, claims: list[Claim], node: KubeNode) -> None:
        if not isinstance(choices := self._choices(pod, claims, node), str):
            self._chosen = choices | self._chosen

    def unassume(self, pod: Pod) -> None:
        for key in pod.claims():
            if (choice := self._chosen.get(key)) and choice.pod == pod.metadata.uid:
                del self._chosen[key]

    def are_bound(self, pod: Pod) -> bool:
        claims = self._storage.claims.objects
        return all(key in claims and claims[key].is_bound for key in pod.claims())

    async def bind(self, client: Client, pod: Pod) -> bool:
        """Carry out what was chosen. False if a provisioner has asked for another node."""
        for key in pod.claims():
            claim, choice = self._storage.claims.objects.get(key), self._chosen.get(key)
            if claim is None or (choice is None and not claim.is_bound):
                return False
            if choice is None or claim.is_bound:
                continue
            if not choice.is_sent:
                await self._send(client, claim, choice)
                choice.is_sent = True
            elif not choice.volume and _SELECTED_NODE not in claim.metadata.annotations:
                latest = (await client.get(claim.path))["metadata"]  # the watch may be behind
                if _SELECTED_NODE not in latest.get("annotations", {}):
                    return False
        return True

    async def _send(self, client: Client, claim: Claim, choice: Choice) -> None:
        meta, volume = claim.metadata, self._storage.volumes.objects.get(choice.volume or "")
        if choice.volume is None:
            note = {"metadata": {"annotations": {_SELECTED_NODE: choice.node}}}
            await client.call("PATCH", claim.path, note, content_type=MERGE)
        elif volume and volume.spec.claim_ref is None:
            reference = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            patch = {
                "metadata": {
                    "resourceVersion": volume.metadata.resource_version,  # it must still be free
                    "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
                },
                "spec": {
                    "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **reference}
                },
            }
            path = f"/api/v1/persistentvolumes/{volume.key}"
            await client.call("PATCH", path, patch, content_type=MERGE)

    def _problem(self, claim: Claim, pod: Pod) -> str | None:
        meta = claim.metadata
        if meta.deletion_timestamp:
            return "to be created again, since it is being deleted"
        is_ephemeral = any(
            each.ephemeral and meta.name == f"{pod.metadata.name}-{each.name}"
            for each in pod.spec.volumes
        )
        if is_ephemeral and all(owner.uid != pod.metadata.uid for owner in meta.owner_references):
            return "to be its own"
        if "ReadWriteOncePod" in claim.spec.access_modes and self._neighbours.with_claim(claim.key):
            return "to be free: it is ReadWriteOncePod, and another pod has it"
        if claim.is_bound:
            return None if self._bound_to(claim) else "to have a volume again"
        kind = self._class_of(claim)
        waits = kind is not None and kind.volume_binding_mode == "WaitForFirstConsumer"
        return None if waits and not claim.spec.volume_name else "to be bound to a volume"

    def _choices(self, pod: Pod, claims: list[Claim], node: KubeNode) -> dict[str, Choice] | str:
        """For each unbound claim, or why there is none for one of them."""
        choices: dict[str, Choice] = {}
        for claim in sorted((c for c in claims if not c.is_bound), key=lambda claim: claim.size):
            earlier = self._chosen.get(claim.key)
            selected = earlier.node if earlier else claim.metadata.annotations.get(_SELECTED_NODE)
            if selected not in (None, node.key):
                return f"the volume of claim {claim.metadata.name} is being made elsewhere"
            taken = {choice.volume for choice in (*self._chosen.values(), *choices.values())}
            volume = None if selected else self._free_volume(claim, node, taken)
            if volume is None and not earlier and not self._can_provision(claim, node):
                return f"there is no volume for claim {claim.metadata.name}, and none can be made"
            choices[claim.key] = Choice(pod.metadata.uid, node.key, volume.key if volume else None)
        return choices

    def _free_volume(
        self, claim: Claim, node: KubeNode, taken: set[str | None]
    ) -> PersistentVolume | None:
        """The one that is kept for this claim, or else the smallest that suits it."""
        suited, wanted = [], claim.spec
        for volume in self._storage.volumes.objects.values():
            spec, owner = volume.spec, volume.spec.claim_ref
            is_alike = (
                class_name(volume) == class_name(claim)
                and spec.volume_mode == wanted.volume_mode
                and spec.volume_attributes_class_name == wanted.volume_attributes_class_name
            )
            is_gone = volume.key in taken or volume.metadata.deletion_timestamp
            if not is_alike or is_gone or volume.size < claim.size:
                continue
            is_near = (required := spec.node_affinity.required) is None or selects(required, node)
            if owner is not None:
                is_its = f"{owner.namespace}/{owner.name}" == claim.key
                if is_its and owner.uid in ("", claim.metadata.uid):
                    return volume if is_near else None
            elif (
                is_near
                and volume.status.phase == "Available"
                and set(wanted.access_modes) <= set(spec.access_modes)
                and (wanted.selector is None or picks(wanted.selector, volume.metadata.labels))
            ):
                suited.append(volume)
        return min(suited, key=lambda volume: volume.size, default=None)

    def _can_provision(self, claim: Claim, node: KubeNode) -> bool:
        kind, labels = self._class_of(claim), node.metadata.labels
        if kind is None or kind.provisioner in ("", "kubernetes.io/no-provisioner"):
            return False
        terms = [term.get("matchLabelExpressions", []) for term in kind.allowed_topologies]
        if terms and not any(
            term and all(labels.get(each["key"]) in each["values"] for each in term)
            for term in terms
        ):
            return False
        driver = self._storage.drivers.objects.get(kind.provisioner)
        return not (driver and driver.spec.storage_capacity) or any(
            each.storage_class_name == kind.key
            and picks(each.node_topology, labels)
            and claim.size <= parse_quantity(each.maximum_volume_size or each.capacity)
            for each in self._storage.capacities.objects.values()
        )

    def _over_limit(self, claims: list[Claim], node: KubeNode) -> str | None:
        known = self._storage.nodes.objects.get(node.key)
        for driver in (known and known.spec.drivers) or ():
            if not driver.allocatable or (limit := driver.allocatable.count) is None:
                continue
            keys = (k for pod in self._neighbours.with_volumes_on(node.key) for k in pod.claims())
            theirs = [*filter(None, map(self._storage.claims.objects.get, keys))]
            attached, own = (self._handles(some, driver.name) for some in (theirs, claims))
            if own - attached and len(own | attached) > limit:
                return f"it takes no more volumes of {driver.name}"
        return None

    def _handles(self, claims: list[Claim], driver: str) -> set[str]:
        handles = set()
        for claim in claims:
            if volume := self._storage.volumes.objects.get(claim.spec.volume_name):
                if volume.spec.csi and volume.spec.csi.driver == driver:
                    handles.add(volume.spec.csi.volume_handle)
            elif (kind := self._class_of(claim)) and kind.provisioner == driver:
                handles.add(claim.key)
        return handles

    def _bound_to(self, claim: Claim) -> PersistentVolume | None:
        return self._storage.volumes.objects.get(claim.spec.volume_name) if claim.is_bound else None

    def _class_of(self, claim: Claim) -> StorageClass | None:
        return self._storage.classes.objects.get(class_name(claim))


def _reaches(volume: PersistentVolume, node: KubeNode) -> bool:
    """A node with no zone's label at all is in a cluster of one zone."""
    labels, required = node.metadata.labels, volume.spec.node_affinity.required
    if required is not None and not selects(required, node):
        return False
    return labels.keys().isdisjoint(_ZONES) or all(
        labels.get(key, labels.get(_ZONES[key])) in zones.split("__")
        for key, zones in volume.metadata.labels.items()
        if key in _ZONES
    )


def _conflict(one: Volume, other: Volume) -> bool:
    if not (one.disk and other.disk):
        return False
    first, second = (
        (d.pd_name, d.volume_id, d.iqn, d.pool, d.image) for d in (one.disk, other.disk)
    )
    shared = one.disk.read_only and other.disk.read_only and not one.aws_elastic_block_store
    return first == second and not shared
