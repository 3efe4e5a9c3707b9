"""Kinds of object that a cluster may or may not have."""

from __future__ import annotations

from typing import NamedTuple

from muster.backends.kubernetes.api.objects import Object


class Kind(NamedTuple):
    api: str  # with its version
    name: str

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.api.partition('/')[0]}"

    def path(self, of: Object | None = None) -> str:
        """Of one object, or of all in the cluster."""
        if of is None:
            return f"/apis/{self.api}/{self.plural}"
        scope = f"/namespaces/{of.metadata.namespace}" if of.metadata.namespace else ""
        return f"/apis/{self.api}{scope}/{self.plural}/{of.metadata.name}"


SERVED = {
    "MusterJob": Kind("muster.dev/v1", "MusterJob"),
    "MusterQueue": Kind("muster.dev/v1", "MusterQueue"),
    "VolcanoJob": Kind("batch.volcano.sh/v1alpha1", "Job"),
    "VolcanoQueue": Kind("scheduling.volcano.sh/v1beta1", "Queue"),
}
