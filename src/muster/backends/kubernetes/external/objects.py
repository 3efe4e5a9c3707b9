"""The fields that are read of external pods and PodGroups. Other pods keep far fewer."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

from muster.backends.kubernetes.api.objects import Metadata, Object, Part, Pod, PodSpec, Quantities

_DURING = "DuringSchedulingIgnoredDuringExecution"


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


class ClaimSource(Part):
    claim_name: str = ""


class Volume(Part):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Part | None = None


class ExternalPodSpec(PodSpec):
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Any, ...] = ()
    priority: int = 0
    termination_grace_period_seconds: int = 30


class ExternalPodMetadata(Metadata):
    creation_timestamp: datetime | None = None


class ExternalPod(Pod):
    metadata: ExternalPodMetadata = field(default_factory=ExternalPodMetadata)
    spec: ExternalPodSpec = field(default_factory=ExternalPodSpec)

    @property
    def waiting(self) -> bool:
        held_back = self.spec.scheduling_gates or self.deleting or self.finished
        return not self.spec.node_name and not held_back

    def mark(self, *keys: str) -> str | None:
        """The first of these that the pod has, as a label or as an annotation."""
        meta = self.metadata
        found = (meta.labels.get(key) or meta.annotations.get(key) for key in keys)
        return next(filter(None, found), None)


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
