"""A cluster's claims, volumes and storage classes."""

from __future__ import annotations

from typing import Any

from msgspec import field

from muster.backends.kubernetes.api.objects import (
    LabelSelector,
    NodeSelector,
    Object,
    Owner,
    Part,
    Quantities,
    Requirements,
)
from muster.backends.kubernetes.nodes.pod_requests import amounts
from muster.backends.kubernetes.view import ClusterView

_API = "/apis/storage.k8s.io/v1"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Shared(Part):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class _ClaimSpec(_Shared):
    volume_name: str = ""
    selector: LabelSelector | None = None
    resources: Requirements = field(default_factory=Requirements)


class _Phase(Part):
    phase: str = ""


class Claim(Object):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Phase = field(default_factory=_Phase)

    @property
    def path(self) -> str:
        meta = self.metadata
        return f"/api/v1/namespaces/{meta.namespace}/persistentvolumeclaims/{meta.name}"

    @property
    def is_bound(self) -> bool:
        completed = "pv.kubernetes.io/bind-completed" in self.metadata.annotations
        return completed and bool(self.spec.volume_name)

    @property
    def size(self) -> int:
        return amounts(self.spec.resources.requests).get("storage", 0)


class _Reference(Owner):
    namespace: str = ""


class _Affinity(Part):
    required: NodeSelector | None = None


class _Csi(Part):
    driver: str = ""
    volume_handle: str = ""


class _VolumeSpec(_Shared):
    capacity: Quantities = field(default_factory=dict)
    claim_ref: _Reference | None = None
    node_affinity: _Affinity = field(default_factory=_Affinity)
    csi: _Csi | None = None


class PersistentVolume(Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Phase = field(default_factory=_Phase)

    @property
    def size(self) -> int:
        return amounts(self.spec.capacity).get("storage", 0)


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[dict[str, list[dict[str, Any]]], ...] = ()


class _Count(Part):
    count: int | None = None


class _NodeDriver(Part):
    name: str = ""
    allocatable: _Count | None = None


class _CsiSpec(Part):
    drivers: tuple[_NodeDriver, ...] | None = None  # of a CSINode
    storage_capacity: bool = False  # of a CSIDriver


class CsiObject(Object):
    spec: _CsiSpec = field(default_factory=_CsiSpec)


class StorageCapacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int = 0
    maximum_volume_size: str | int | None = None


def class_name(owner: Claim | PersistentVolume) -> str:
    return owner.metadata.annotations.get(_OLD_CLASS, owner.spec.storage_class_name)


class Storage:
    def __init__(self, view: ClusterView) -> None:
        self.claims = view.watch("/api/v1/persistentvolumeclaims", Claim, optional=True)
        self.volumes = view.watch("/api/v1/persistentvolumes", PersistentVolume, optional=True)
        self.classes = view.watch(f"{_API}/storageclasses", StorageClass, optional=True)
        self.nodes = view.watch(f"{_API}/csinodes", CsiObject, optional=True)
        self.drivers = view.watch(f"{_API}/csidrivers", CsiObject, optional=True)
        self.capacities = view.watch(f"{_API}/csistoragecapacities", StorageCapacity, optional=True)

    @property
    def is_known(self) -> bool:
        return all(each.watching for each in vars(self).values())
