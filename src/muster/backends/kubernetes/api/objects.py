"""The fields of Kubernetes objects that Muster reads. All others are skipped while decoding."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import field

Quantities = Mapping[str, str | int | float]
T = TypeVar("T")

ANY_ADDRESS = "0.0.0.0"

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DURING = "DuringSchedulingIgnoredDuringExecution"
_MAX_SHARED = 4096
_seen: dict[bytes, Any] = {}
_encode = msgspec.msgpack.Encoder().encode


def _shared(part: T) -> T:
    """An equal value that is in memory already, if there is one."""
    if not part:
        return part
    if len(_seen) >= _MAX_SHARED:
        _seen.clear()
    earlier: T = _seen.setdefault(_encode(part), part)
    return earlier if earlier == part else part


class Part(msgspec.Struct, rename="camel", gc=False, kw_only=True):
    pass


class Owner(Part):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: datetime | None = None  # when its grace period ends
    deletion_grace_period_seconds: int | None = None


class Object(Part):
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Unstructured(Object):
    """Of a kind that is read field by field."""

    spec: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)


class Condition(Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Requirements(Part):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(Part):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""

    def __post_init__(self) -> None:
        self.host_ip, self.protocol = self.host_ip or ANY_ADDRESS, self.protocol or "TCP"


class Container(Part):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str = ""  # "Always" makes an init container a sidecar
    ports: tuple[Port, ...] = ()


class Expression(msgspec.Struct, frozen=True, gc=False):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeTerm(Part):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Part):
    node_selector_terms: tuple[NodeTerm, ...] = ()  # a node must match one of them


class Preference(Part):
    preference: NodeTerm = field(default_factory=NodeTerm)


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name=f"required{_DURING}")
    preferred: tuple[Preference, ...] = field(default=(), name=f"preferred{_DURING}")


class LabelSelector(Part):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class PodTerm(Part):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Part):
    required: tuple[PodTerm, ...] = field(default=(), name=f"required{_DURING}")


class Affinity(Part):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)


_NO_AFFINITY = Affinity()


class _Source(Part):
    """Of a volume. Each kind has some of these fields."""

    claim_name: str = ""
    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    iqn: str = ""
    pool: str = ""
    image: str = ""
    read_only: bool = False


class Volume(Part):
    name: str = ""
    persistent_volume_claim: _Source | None = None
    ephemeral: Part | None = None
    gce_persistent_disk: _Source | None = None
    aws_elastic_block_store: _Source | None = None
    iscsi: _Source | None = None
    rbd: _Source | None = None

    @property
    def disk(self) -> _Source | None:
        return self.gce_persistent_disk or self.aws_elastic_block_store or self.iscsi or self.rbd

    @property
    def constrains(self) -> bool:
        return bool(self.persistent_volume_claim or self.ephemeral or self.disk)


class PodSpec(Part):
    node_name: str = ""
    scheduler_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Quantities | None = None
    resources: Requirements | None = None
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None
    scheduling_gates: tuple[Any, ...] = ()
    resource_claims: tuple[Any, ...] = ()
    affinity: Affinity = field(default_factory=lambda: _NO_AFFINITY)
    volumes: tuple[Volume, ...] = ()  # of a Pod, only those that constrain its place


class Waiting(Part):
    reason: str = ""
    message: str = ""


class Running(Part):
    started_at: datetime | None = None


class Terminated(Part):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Part):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Part):
    name: str = ""
    image: str = ""
    image_id: str = field(default="", name="imageID")
    ready: bool = False
    state: ContainerState = field(default_factory=ContainerState)
    resources: Requirements | None = None  # what it really has, during a resize


class PodStatus(Part):
    phase: str = "Pending"
    start_time: datetime | None = None
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    def __post_init__(self) -> None:
        """Equal parts are shared between pods to save memory, so never change them."""
        meta, spec, status = self.metadata, self.spec, self.status
        meta.labels = {key: sys.intern(value) for key, value in meta.labels.items()}
        meta.annotations.pop(_LAST_APPLIED, None)
        meta.annotations, meta.finalizers = _shared(meta.annotations), _shared(meta.finalizers)
        spec.containers = _shared(spec.containers)
        spec.init_containers = _shared(spec.init_containers)
        spec.volumes = tuple([volume for volume in spec.volumes if volume.constrains])
        if spec.affinity is not _NO_AFFINITY:
            spec.affinity = _shared(spec.affinity)
        status.conditions = _shared(status.conditions)
        for container in status.container_statuses + status.init_container_statuses:
            container.resources = _shared(container.resources)

    @property
    def path(self) -> str:
        return pod_path(self.metadata.namespace, self.metadata.name)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def host_ports(self) -> list[Port]:
        sidecars = (each for each in self.spec.init_containers if each.restart_policy == "Always")
        containers = (*self.spec.containers, *sidecars)
        return [port for each in containers for port in each.ports if port.host_port]

    def claims(self) -> list[str]:
        """The keys of its PersistentVolumeClaims."""
        meta = self.metadata
        return [
            f"{meta.namespace}/{claim.claim_name if claim else f'{meta.name}-{volume.name}'}"
            for volume in self.spec.volumes
            if (claim := volume.persistent_volume_claim) or volume.ephemeral
        ]

    def condition(self, kind: str) -> Condition | None:
        return next((c for c in self.status.conditions if c.type == kind), None)

    def state_of(self, container: str) -> ContainerState:
        statuses = self.status.container_statuses + self.status.init_container_statuses
        return next((s.state for s in statuses if s.name == container), ContainerState())


class NodeTaint(Part):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Part):
    unschedulable: bool = False
    taints: tuple[NodeTaint, ...] = ()


class NodeStatus(Part):
    allocatable: Quantities = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()


class KubeNode(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def readiness(self) -> str:
        """One of True, False, and Unknown for a kubelet that has gone silent."""
        return next((c.status for c in self.status.conditions if c.type == "Ready"), "Unknown")


class WarningEvent(Object):
    involved_object: Owner = field(default_factory=Owner)
    reason: str = ""
    message: str = ""


class _Overhead(Part):
    pod_fixed: Quantities = field(default_factory=dict)


class RuntimeClass(Object):
    overhead: _Overhead = field(default_factory=_Overhead)


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def pod_path(namespace: str, name: str) -> str:
    return f"{pods_path(namespace)}/{name}"


def services_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/services"
