"""A pod's request and constraints, as a role that the scheduler can place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec

from muster.backends.kubernetes.api.objects import ANY_ADDRESS, Expression, KubeNode, NodeSelector
from muster.backends.kubernetes.external.objects import ExternalPod, ExternalPodSpec, Toleration
from muster.backends.kubernetes.filters import pod_affinity, selectors
from muster.backends.kubernetes.nodes.convert import is_added_label
from muster.backends.kubernetes.nodes.pod_requests import pod_request
from muster.backends.kubernetes.pods import devices
from muster.backends.kubernetes.pods.resolve import NEEDS_IMAGE, SPOT
from muster.model.cluster import ClusterSpec, node_name
from muster.model.errors import Refused
from muster.model.job.resolve import resolve_role
from muster.model.job.resolved import ResolvedRole
from muster.model.job.spec import Role
from muster.model.node import CLUSTER_LABEL, NAME_LABEL
from muster.model.resources import CPU, Resources

_NO_COMMAND = "echo 'The pods of this job were created by their owner.' >&2; exit 1"
_HOSTNAME = "kubernetes.io/hostname"
_ANY = ("*",)


def request_of(cluster: ClusterSpec, spec: ExternalPodSpec) -> dict[str, int]:
    return devices.from_kubernetes(cluster, pod_request(spec))


def shape(
    cluster: ClusterSpec,
    spec: ExternalPodSpec,
    request: Mapping[str, int],
    nodes: Mapping[str, KubeNode],
    *,
    on_spot: bool,
    volumes: Sequence[NodeSelector] = (),
    bounds: pod_affinity.Bounds | None = None,
    ruled_out: Iterable[str] = (),
) -> ResolvedRole:
    """Raises Refused if no node can have the labels that it needs."""
    affinity = spec.affinity.node_affinity
    wanted = _Labels(cluster, nodes)
    for key, value in spec.node_selector.items():
        wanted.only(key, (value,))
    for selector in filter(None, (affinity.required, *volumes)):
        wanted.take(selector)
    for key, values in bounds.only if bounds else ():
        wanted.only(key, values)
    for key, values in bounds.never if bounds else ():
        wanted.never(key, values)
    wanted.never(NAME_LABEL, (node_name(cluster.name, name) for name in ruled_out))
    preferred = (e for p in affinity.preferred for e in p.preference.match_expressions)
    fields = {
        "command": _NO_COMMAND,
        "select": wanted.select,
        "avoid": wanted.avoid,
        "prefer": {e.key: e.values for e in preferred if e.operator == "In"},
        "tolerate": _tolerated(spec.tolerations, on_spot),
    }
    # A role that stated no CPU would be charged a whole one.
    return _resolved(msgspec.json.encode(fields), tuple(sorted({CPU: 1, **request}.items())))


@lru_cache(maxsize=256)
def _resolved(fields: bytes, request: tuple[tuple[str, int], ...]) -> ResolvedRole:
    resources = {"resources": Resources(dict(request))}
    return resolve_role(Role.parse(msgspec.json.decode(fields) | resources))


def kept_apart(role: ResolvedRole, pod: ExternalPod) -> ResolvedRole:
    """Adds what keeps it from pods like itself: its host ports, and its required anti-affinity."""
    keys = {term.topology_key for term in pod_affinity.replica_terms(pod)}
    if ports := pod.host_ports():
        keys.add(_HOSTNAME)
    if not keys:
        return role
    places = sorted(NAME_LABEL if key == _HOSTNAME else key for key in keys)
    whole = (p.host_port for p in ports if (p.protocol, p.host_ip) == ("TCP", ANY_ADDRESS))
    numbers = {f"port-{port}": port for port in sorted(whole)}
    return role.replace(max_per=dict.fromkeys(places, 1), ports=numbers)


class _Labels:
    """Labels are better than nodes' names, since they hold for new nodes too."""

    def __init__(self, cluster: ClusterSpec, nodes: Mapping[str, KubeNode]) -> None:
        self.select: dict[str, tuple[str, ...]] = {CLUSTER_LABEL: (cluster.name,)}
        self.avoid: dict[str, tuple[str, ...]] = {}
        self._cluster = cluster
        self._nodes = nodes

    def only(self, key: str, values: Iterable[str]) -> None:
        if is_added_label(self._cluster, key):
            key, values = NAME_LABEL, self._really_labelled(key, tuple(values))
        before, allowed = self.select.get(key, _ANY), set(values)
        if before != _ANY:
            allowed = set(before) if allowed == set(_ANY) else allowed & set(before)
        if not allowed:
            raise Refused.at((), "no node meets the pod's selector, affinity and volumes")
        self.select[key] = tuple(sorted(allowed))

    def never(self, key: str, values: Iterable[str]) -> None:
        if is_added_label(self._cluster, key):
            key, values = NAME_LABEL, self._really_labelled(key, tuple(values))
        if barred := {*self.avoid.get(key, ()), *values}:
            self.avoid[key] = tuple(sorted(barred))

    def take(self, selector: NodeSelector) -> None:
        term, *others = selector.node_selector_terms or (None,)
        stated = term.match_expressions if term and not term.match_fields and not others else ()
        if not stated or any(each.operator in ("Gt", "Lt") for each in stated):
            self.only(NAME_LABEL, self._names(lambda node: selectors.selects(selector, node)))
            return
        for each in stated:
            keep = self.only if each.operator in ("In", "Exists") else self.never
            keep(each.key, each.values or _ANY)

    def _really_labelled(self, key: str, values: tuple[str, ...]) -> list[str]:
        wanted = Expression(key, "Exists" if values == _ANY else "In", values)
        return self._names(lambda node: selectors.matches(wanted, node.metadata.labels))

    def _names(self, suits: Callable[[KubeNode], bool]) -> list[str]:
        return [node_name(self._cluster.name, n.key) for n in self._nodes.values() if suits(n)]


def _tolerated(tolerations: Iterable[Toleration], on_spot: bool) -> list[str]:
    taints = {NEEDS_IMAGE, *([SPOT] if on_spot else [])}
    for each in tolerations:
        if each.operator == "Exists":
            taints.add(each.key or "*")
        else:
            taints.add(f"{each.key}={each.value}" if each.value else each.key)
    return sorted(taints)
