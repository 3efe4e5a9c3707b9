"""GPUs that a cluster offers through Dynamic Resource Allocation, and the claims on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import field

from muster.backends.kubernetes.api.objects import Object, Owner, Part
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.view import ClusterView

_API = "/apis/resource.k8s.io/v1"
_CLAIM = "muster-gpus"


class _Device(Part):
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def text(self, attribute: str) -> str | None:
        value = self.attributes.get(attribute, {}).get("string")
        return value if isinstance(value, str) else None


class _Pool(Part):
    name: str = ""
    generation: int = 0


class _SliceSpec(Part):
    driver: str = ""
    node_name: str = ""
    pool: _Pool = field(default_factory=_Pool)
    devices: list[_Device] | None = None


class ResourceSlice(Object):
    spec: _SliceSpec = field(default_factory=_SliceSpec)


class _ClaimStatus(Part):
    allocation: dict[str, Any] = field(default_factory=dict)
    reserved_for: tuple[Owner, ...] = ()


class ResourceClaim(Object):
    """Or a template of one, whose `spec` has the claim's."""

    spec: dict[str, Any] = field(default_factory=dict)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)

    def device_classes(self) -> Iterator[str]:
        for request in self.spec.get("spec", self.spec).get("devices", {}).get("requests", ()):
            choices = request.get("firstAvailable") or [request.get("exactly", {})]
            yield from (choice.get("deviceClassName", "") for choice in choices)


class DynamicGpus:
    def __init__(
        self, view: ClusterView, on_node: Callable[[str], None], on_pod: Callable[[str], None]
    ) -> None:
        """The listeners get the key of a node whose GPUs, or a pod whose claims, have changed."""
        self._view = view
        self._on_node, self._on_pod = on_node, on_pod
        self._slices: dict[str, dict[str, _SliceSpec]] = {}  # by node, then by name
        self._held: dict[str, dict[str, int]] = {}  # GPUs by pod, then by claim
        view.watch(f"{_API}/resourceslices", ResourceSlice, self._slice_changed, optional=True)
        self._claims = view.watch(
            f"{_API}/resourceclaims", ResourceClaim, self._claim_changed, optional=True
        )
        self._templates = view.watch(f"{_API}/resourceclaimtemplates", ResourceClaim, optional=True)

    def offered(self, node: str) -> tuple[int, str | None]:
        """How many whole GPUs the node has, and their model."""
        slices = self._slices.get(node, {}).values()
        own = [each for each in slices if each.driver == self._view.spec.gpu_driver]
        own.sort(key=lambda each: each.pool.generation)
        newest = {each.pool.name: each.pool.generation for each in own}
        current = (each for each in own if each.pool.generation == newest[each.pool.name])
        devices = (device for each in current for device in each.devices or ())
        gpus = [device for device in devices if not _is_part(device)]
        return len(gpus), gpus[0].text("productName") if gpus else None

    def held_by(self, pod: str) -> int:
        return sum(self._held[pod].values()) if pod in self._held else 0

    def asks_for_gpus(self, namespace: str, reference: Manifest) -> bool:
        """Whether an entry of a pod's `resourceClaims` does. It may be called from any thread."""
        template = reference.get("resourceClaimTemplateName")
        known = self._templates if template else self._claims
        claim = known.objects.get(f"{namespace}/{template or reference.get('resourceClaimName')}")
        return claim is not None and self._view.spec.gpu_driver in claim.device_classes()

    async def claim_instead(self, pod: Manifest) -> Manifest:
        """The pod, with a claim in place of the GPUs that a device plugin would give it."""
        spec, cluster = pod["spec"], self._view.spec
        main = next(each for each in spec["containers"] if each["name"] == names.MAIN)
        count = int(main["resources"]["limits"][cluster.gpu_resource])
        template = f"{_CLAIM}-{count}-{cluster.gpu_driver}"
        wanted = {
            "name": "gpus",
            "exactly": {"deviceClassName": cluster.gpu_driver, "count": count},
        }
        namespace = pod["metadata"]["namespace"]
        if f"{namespace}/{template}" not in self._templates.objects:
            await self._view.client.create(
                f"{_API}/namespaces/{namespace}/resourceclaimtemplates",
                {
                    "metadata": {"name": template},
                    "spec": {"spec": {"devices": {"requests": [wanted]}}},
                },
            )
        resources = main["resources"] | {
            kind: {name: n for name, n in amounts.items() if name != cluster.gpu_resource}
            for kind, amounts in main["resources"].items()
            if kind != "claims"
        }
        resources["claims"] = [*resources.get("claims", ()), {"name": _CLAIM}]
        claim = {"name": _CLAIM, "resourceClaimTemplateName": template}
        containers = [c | {"resources": resources} if c is main else c for c in spec["containers"]]
        claims = [*spec.get("resourceClaims", ()), claim]
        return pod | {"spec": spec | {"containers": containers, "resourceClaims": claims}}

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            _discard(self._slices, old.spec.node_name, old.key)
        if new:
            self._slices.setdefault(new.spec.node_name, {})[new.key] = new.spec
        for each in filter(None, (old, new)):
            self._on_node(each.spec.node_name)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        """A claim that pods share counts for the first of them."""
        for claim in filter(None, (old, new)):
            for holder in claim.status.reserved_for[:1]:
                pod = f"{claim.metadata.namespace}/{holder.name}"
                if claim is new:
                    results = claim.status.allocation.get("devices", {}).get("results", ())
                    own = (r for r in results if r.get("driver") == self._view.spec.gpu_driver)
                    count = sum(not result.get("adminAccess") for result in own)
                    self._held.setdefault(pod, {})[claim.key] = count
                else:
                    _discard(self._held, pod, claim.key)
                self._on_pod(pod)


def _is_part(device: _Device) -> bool:
    """NVIDIA's driver lists MIG slices and pass-through functions beside whole cards."""
    return device.text("type") in ("mig", "vfio", "amdgpu-partition")


def _discard(index: dict[str, dict[str, Any]], outer: str, inner: str) -> None:
    index.get(outer, {}).pop(inner, None)
    if not index.get(outer, True):
        del index[outer]
