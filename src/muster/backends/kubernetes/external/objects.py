"""The fields that are read of external pods and PodGroups. Other pods keep far fewer."""

from __future__ import annotations

from datetime import datetime

import msgspec
from msgspec import field

from muster.backends.kubernetes.api.objects import (
    Affinity,
    LabelSelector,
    Metadata,
    Object,
    Part,
    Pod,
    PodSpec,
    Quantities,
)

GATE = "muster.dev/admission"

# A pod's, as of Kubernetes 1.34. Each is either evaluated, or has no say in where the pod may run.
_KNOWN_FIELDS = frozenset({
    "activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "containers", "dnsConfig",
    "dnsPolicy", "enableServiceLinks", "ephemeralContainers", "hostAliases", "hostIPC",
    "hostNetwork", "hostPID", "hostUsers", "hostname", "hostnameOverride", "imagePullSecrets",
    "initContainers", "nodeName", "nodeSelector", "os", "overhead", "preemptionPolicy", "priority",
    "priorityClassName", "readinessGates", "resourceClaims", "resources", "restartPolicy",
    "runtimeClassName", "schedulerName", "schedulingGates", "securityContext", "serviceAccount",
    "serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace", "subdomain",
    "terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints", "volumes",
})  # fmt: skip
_AFFINITIES = ("nodeAffinity", "podAffinity", "podAntiAffinity")


class Spread(Part):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = 1
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Toleration(Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class ExternalPodSpec(PodSpec):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30


class ExternalPodMetadata(Metadata):
    creation_timestamp: datetime | None = None


class ExternalPod(Pod):
    metadata: ExternalPodMetadata = field(default_factory=ExternalPodMetadata)
    spec: ExternalPodSpec = field(default_factory=ExternalPodSpec)
    unknown: tuple[str, ...] = ()  # what it states that may constrain its place in unknown ways
    is_gated: bool = False  # Muster only admits it, and another scheduler places it

    @property
    def waiting(self) -> bool:
        gates = [gate["name"] for gate in self.spec.scheduling_gates]
        held_back = gates != [GATE] * self.is_gated or self.deleting or self.finished
        return not self.spec.node_name and not held_back

    def mark(self, *keys: str) -> str | None:
        """The first of these that the pod has, as a label or as an annotation."""
        meta = self.metadata
        found = (meta.labels.get(key) or meta.annotations.get(key) for key in keys)
        return next(filter(None, found), None)


class _Fields(msgspec.Struct):
    spec: dict[str, msgspec.Raw]


_decode_pod = msgspec.json.Decoder(ExternalPod).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode


def decode_pod(raw: msgspec.Raw | bytes) -> ExternalPod:
    pod, fields = _decode_pod(raw), _decode_fields(raw).spec
    affinities = msgspec.json.decode(fields["affinity"]) if "affinity" in fields else {}
    operators = {each.operator for each in pod.spec.tolerations} - {"", "Equal", "Exists"}
    pod.unknown = (
        *(f"the field {name}" for name in sorted(fields.keys() - _KNOWN_FIELDS)),
        *(
            f"the field affinity.{kind}.{name}"
            for kind, rules in affinities.items()
            for name in rules
            if kind not in _AFFINITIES or not name.endswith("SchedulingIgnoredDuringExecution")
        ),
        *(f"a toleration with the operator {operator}" for operator in sorted(operators)),
    )
    return pod


def decode_gated_pod(raw: msgspec.Raw) -> ExternalPod:
    pod = _decode_pod(raw)
    pod.is_gated = True
    return pod


class PodGroupSpec(Part):
    min_member: int = 1
    min_task_member: dict[str, int] = field(default_factory=dict)
    min_resources: Quantities | None = None
    queue: str = ""


class PodGroupStatus(Part):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Object):
    """Volcano's or the coscheduling plugin's, which agree on these fields."""

    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    status: PodGroupStatus = field(default_factory=PodGroupStatus)


class TaskGroup(Part):
    """An entry of YuniKorn's annotation."""

    name: str
    min_member: int
    min_resource: Quantities
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
