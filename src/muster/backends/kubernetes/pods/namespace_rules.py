"""Makes a pod meet its namespace's LimitRanges, ResourceQuotas and Pod Security Standard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec

from muster.backends.kubernetes.api.objects import Object, PodSpec, Unstructured
from muster.backends.kubernetes.nodes.pod_requests import (
    PODS,
    Amounts,
    add,
    amounts,
    parse_quantity,
    pod_request,
    quantities,
)
from muster.backends.kubernetes.pods.parts import UNPRIVILEGED
from muster.backends.kubernetes.pods.patching import Manifest, merged
from muster.model.resources import CPU, MEMORY, describe
from muster.model.units import MIB, MILLI

_ORDINARY_USER = 1000
_WHERE_REQUIRED = {CPU: 100, MEMORY: 1024 * MIB}  # if a quota needs it stated, and nothing does
_OTHER_NAMES = {"count/pods": PODS}


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    hard: Amounts  # of requests by the resource's name, and of limits as `limits.NAME`
    used: Amounts
    is_scoped: bool  # it counts only some pods


@dataclass(frozen=True, slots=True)
class NamespaceRules:
    name: str = ""
    limits: Sequence[Manifest] = ()  # the entries of its LimitRanges that are for containers
    quotas: Sequence[Quota] = ()
    security: Manifest = field(default_factory=dict)  # for the pod, if it is `restricted`

    @classmethod
    def of(
        cls,
        name: str,
        namespace: Object | None,
        ranges: Sequence[Unstructured],
        quotas: Sequence[Unstructured],
    ) -> Self:
        entries = (entry for each in ranges for entry in each.spec.get("limits") or ())
        meta, security = (namespace or Object()).metadata, dict[str, object]()
        if meta.labels.get("pod-security.kubernetes.io/enforce") == "restricted":
            security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
            if "openshift.io/sa.scc.uid-range" not in meta.annotations:  # which chooses the user
                security |= dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _ORDINARY_USER)
        limits = [entry for entry in entries if entry.get("type") == "Container"]
        return cls(name, limits, [*map(_quota, quotas)], security)

    def sized(self, pod: Manifest) -> Manifest:
        """The pod, with the requests and limits that the namespace would add or insist on."""
        if not (self.limits or self.quotas):
            return pod
        lists = (key for key in ("containers", "initContainers") if key in pod["spec"])
        sized = {key: [*map(self._sized, pod["spec"][key])] for key in lists}
        return pod | {"spec": pod["spec"] | sized}

    def shortfall(self, need: Mapping[str, int], *, now: bool) -> str | None:
        """Why a gang exceeds a quota: beside what is in use `now`, or even alone."""
        for quota in (each for each in self.quotas if not each.is_scoped):
            for name in sorted(quota.hard.keys() & need.keys()):
                left = max(quota.hard[name] - quota.used.get(name, 0) * now, 0)
                if need[name] > left:
                    return (
                        f"needs {_in_words(name, need[name])}, but ResourceQuota {quota.name} of "
                        f"namespace {self.name} {'has left' if now else 'allows'} "
                        f"{_in_words(name, left)}"
                    )
        return None

    def _sized(self, container: Manifest) -> Manifest:
        stated = container.get("resources", {})
        limits = amounts(stated.get("limits"))
        requests = limits | amounts(stated.get("requests"))
        for entry in self.limits:
            requests = amounts(entry.get("defaultRequest")) | requests
            for name, least in amounts(entry.get("min")).items():
                requests[name] = max(requests.get(name, 0), least)
            for name, usual in amounts(entry.get("default")).items():
                ratio = entry.get("maxLimitRequestRatio", {}).get(name)
                if ratio and name in requests:
                    usual = min(usual, requests[name] * parse_quantity(ratio, MILLI) // MILLI)
                limits.setdefault(name, usual)
        for name, hard in self._required():
            resource = name.removeprefix("limits.")
            requests.setdefault(resource, min(_WHERE_REQUIRED[resource], hard))
            if name != resource:
                limits.setdefault(resource, requests[resource] or _WHERE_REQUIRED[resource])
        limits = {name: max(amount, requests.get(name, 0)) for name, amount in limits.items()}
        sizes = {"requests": quantities(requests), "limits": quantities(limits)}
        return container | {"resources": stated | sizes}

    def _required(self) -> Iterator[tuple[str, int]]:
        for quota in self.quotas:
            for name, hard in quota.hard.items():
                if name.removeprefix("limits.") in _WHERE_REQUIRED:
                    yield name, hard


NO_RULES = NamespaceRules()


def confined(pod: Manifest, security: Manifest) -> Manifest:
    """What the pod states itself stands, and the API server judges it."""
    spec = merged({"securityContext": security}, pod["spec"])
    for key in ("containers", "initContainers"):
        spec[key] = [merged({"securityContext": UNPRIVILEGED}, each) for each in spec[key]]
    return pod | {"spec": spec}


def quota_use(pod: Manifest) -> Amounts:
    """What one such pod counts against a quota."""
    spec = msgspec.convert(pod["spec"], PodSpec)
    use = pod_request(spec)
    for container in (*spec.containers, *spec.init_containers):
        if container.resources:
            container.resources.requests = None
    add(use, {f"limits.{name}": amount for name, amount in pod_request(spec).items()})
    return use


def _quota(found: Unstructured) -> Quota:
    def read(written: Mapping[str, str] | None) -> Amounts:
        return {
            _OTHER_NAMES.get(name, name.removeprefix("requests.")): parse_quantity(
                amount, MILLI if name.endswith(CPU) and "/" not in name else 1
            )
            for name, amount in (written or {}).items()
        }

    is_scoped = bool(found.spec.get("scopes") or found.spec.get("scopeSelector"))
    hard, used = read(found.spec.get("hard")), read(found.status.get("used"))
    return Quota(found.metadata.name, hard, used, is_scoped)


def _in_words(name: str, amount: int) -> str:
    resource = name.removeprefix("limits.")
    return describe(resource, amount) + " as limits" * (resource != name)
