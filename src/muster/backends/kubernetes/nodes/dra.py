"""Devices that a cluster offers through Dynamic Resource Allocation, and the claims on them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import field

from muster.backends.kubernetes.api.objects import (
    KubeNode,
    NodeSelector,
    Object,
    Owner,
    Part,
    Pod,
    Unstructured,
)
from muster.backends.kubernetes.filters.selectors import selects
from muster.backends.kubernetes.nodes.pod_requests import Amounts
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.view import ClusterView

_API = "/apis/resource.k8s.io/v1"
_CLAIM = "muster-gpus"
_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']""")

DEVICES = "/devices"  # after a driver's name, it makes that of a resource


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

    def requests(self) -> Iterator[list[dict[str, Any]]]:
        """Each with its alternatives."""
        for request in self.spec.get("spec", self.spec).get("devices", {}).get("requests", ()):
            yield request.get("firstAvailable") or [request.get("exactly", {})]


class DynamicDevices:
    """A driver's devices are the resource `DRIVER/devices`, and those of `gpu_driver` are GPUs."""

    def __init__(
        self, view: ClusterView, on_node: Callable[[str], None], on_pod: Callable[[str], None]
    ) -> None:
        """The listeners get the key of a node whose devices, or a pod whose claims, changed."""
        self._view = view
        self._on_node, self._on_pod = on_node, on_pod
        self._slices: dict[str, dict[str, _SliceSpec]] = {}  # by node, then by name
        self._held: dict[str, dict[str, Counter[str]]] = {}  # by pod, then by claim
        self._classes = view.watch(f"{_API}/deviceclasses", Unstructured, optional=True)
        view.watch(f"{_API}/resourceslices", ResourceSlice, self._slice_changed, optional=True)
        self._claims = view.watch(
            f"{_API}/resourceclaims", ResourceClaim, self._claim_changed, optional=True
        )
        self._templates = view.watch(f"{_API}/resourceclaimtemplates", ResourceClaim, optional=True)

    def gpus_on(self, node: str) -> tuple[int, str | None]:
        """How many whole GPUs the node has, and their model."""
        driver = self._view.spec.gpu_driver
        gpus = [each for whose, each in self._on(node) if whose == driver and not _is_part(each)]
        return len(gpus), gpus[0].text("productName") if gpus else None

    def others_on(self, node: str) -> Amounts:
        gpus = self._view.spec.gpu_driver
        return Counter(driver + DEVICES for driver, _ in self._on(node) if driver != gpus)

    def held_by(self, pod: str) -> Amounts | None:
        return sum(self._held[pod].values(), Counter()) if pod in self._held else None

    def claimed(self, namespace: str, references: Iterable[Manifest]) -> Amounts:
        """What each pod with these `resourceClaims` takes for itself. Any thread may call it."""
        total: Counter[str] = Counter()
        for each in references:
            template = self._find(namespace, each) if "resourceClaimTemplateName" in each else None
            for first, *others in template.requests() if template else ():
                driver = self._driver_of(first)
                if not (others or first.get("adminAccess")) and self._is_on_nodes(driver):
                    total[self._resource(driver)] += first.get("count", 1)
        return total

    def asks_for_gpus(self, namespace: str, reference: Manifest) -> bool:
        """Whether an entry of a pod's `resourceClaims` does. It may be called from any thread."""
        claim = self._find(namespace, reference)
        choices = [each for request in claim.requests() for each in request] if claim else []
        return self._view.spec.gpu_driver in map(self._driver_of, choices)

    def objections(self, pod: Pod, nodes: Mapping[str, KubeNode]) -> dict[str, str]:
        """The nodes on which one of the pod's claims cannot be met, whatever is free there."""
        found: dict[str, str] = {}
        namespace = pod.metadata.namespace
        for claim in filter(None, (self._find(namespace, r) for r in pod.spec.resource_claims)):
            problem = f"the devices of claim {claim.metadata.name} are elsewhere"
            if where := claim.status.allocation.get("nodeSelector"):
                selector = msgspec.convert(where, NodeSelector)
                found |= {name: problem for name in nodes if not selects(selector, nodes[name])}
            for request in claim.requests():
                drivers = {*map(self._driver_of, request)}
                for name in nodes if all(map(self._is_on_nodes, drivers)) else ():
                    if drivers.isdisjoint(driver for driver, _ in self._on(name)):
                        found[name] = problem
        return found

    def _on(self, node: str) -> Iterator[tuple[str, _Device]]:
        """With their drivers. Only the newest generation of a pool counts."""
        slices = sorted(self._slices.get(node, {}).values(), key=lambda each: each.pool.generation)
        newest = {(each.driver, each.pool.name): each.pool.generation for each in slices}
        for each in slices:
            if each.pool.generation == newest[each.driver, each.pool.name]:
                yield from ((each.driver, device) for device in each.devices or ())

    def _is_on_nodes(self, driver: str) -> bool:
        """Whether it has devices, and each belongs to one node."""
        homes = {
            node
            for node, by in [*self._slices.items()]
            for s in [*by.values()]
            if s.driver == driver
        }
        return bool(homes) and "" not in homes

    def _find(self, namespace: str, reference: Manifest) -> ResourceClaim | None:
        template = reference.get("resourceClaimTemplateName")
        known = self._templates if template else self._claims
        return known.objects.get(f"{namespace}/{template or reference.get('resourceClaimName')}")

    def _driver_of(self, request: Manifest) -> str:
        """Selectors are not evaluated: kube-scheduler has the last word on a node."""
        name: str = request.get("deviceClassName", "")
        kind = self._classes.objects.get(name)
        stated = kind.spec.get("selectors", ()) if kind else ()
        found = _DRIVER.search(" ".join(s.get("cel", {}).get("expression", "") for s in stated))
        return found[1] if found else name

    def _resource(self, driver: str) -> str:
        cluster = self._view.spec
        return cluster.gpu_resource if driver == cluster.gpu_driver else driver + DEVICES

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
                    drivers = (r.get("driver", "") for r in results if not r.get("adminAccess"))
                    held = Counter(map(self._resource, drivers))
                    self._held.setdefault(pod, {})[claim.key] = held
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
