"""A pod's request and constraints, as a role that the scheduler can place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from muster.backends.kubernetes.api.objects import KubeNode
from muster.backends.kubernetes.external import pod_affinity
from muster.backends.kubernetes.external.objects import (
    ExternalPod,
    ExternalPodSpec,
    NodeSelector,
    Toleration,
)
from muster.backends.kubernetes.nodes.pod_requests import pod_request
from muster.backends.kubernetes.pods import devices
from muster.backends.kubernetes.pods.resolve import NEEDS_IMAGE, SPOT
from muster.model.cluster import ClusterSpec, node_name
from muster.model.errors import Refused
from muster.model.job.resolve import resolve_role
from muster.model.job.resolved import ResolvedAntiAffinity, ResolvedRole
from muster.model.job.spec import Role
from muster.model.node import CLUSTER_LABEL, NODE_LABEL
from muster.model.resources import CPU, GPU, Resources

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
) -> ResolvedRole:
    """Raises InvalidInput where binding by this shape could break what the pod requires."""
    if spec.resource_claims:
        problem = "only kube-scheduler allocates these; leave `schedulerName` out"
        raise Refused.at(("resourceClaims",), problem)
    if request.get(GPU) and devices.uses_hami(cluster):
        problem = f"HAMi must choose this cluster's GPUs; use {devices.HAMI_SCHEDULER}"
        raise Refused.at(("schedulerName",), problem)
    affinity = spec.affinity.node_affinity
    wanted = _Labels()
    for key, value in {**spec.node_selector, CLUSTER_LABEL: cluster.name}.items():
        wanted.only(key, (value,))
    for selector in filter(None, (affinity.required, *volumes)):
        if not wanted.take(selector):
            fitting = (name for name in nodes if pod_affinity.selects(selector, nodes[name]))
            wanted.only(NODE_LABEL, [node_name(cluster.name, name) for name in fitting])
    for key, values in bounds.only if bounds else ():
        wanted.only(key, values)
    for key, values in bounds.never if bounds else ():
        wanted.never(key, values)
    preferred = (e for p in affinity.preferred for e in p.preference.match_expressions)
    containers = spec.containers + spec.init_containers
    host_ports = {port.host_port for c in containers for port in c.ports if port.host_port}
    fields = {
        "command": _NO_COMMAND,
        # A role that stated no CPU would be charged a whole one.
        "resources": Resources(dict(sorted({CPU: 1, **request}.items()))),
        "select": wanted.select,
        "avoid": wanted.avoid,
        "prefer": {e.key: e.values for e in preferred if e.operator == "In"},
        "tolerate": _tolerated(spec.tolerations, on_spot),
        "ports": {f"port-{port}": port for port in sorted(host_ports)},
    }
    return resolve_role(Role.parse(fields))


def kept_apart(role: ResolvedRole, pod: ExternalPod, job_name: str) -> ResolvedRole:
    """Adds the pod's required anti-affinity to pods like itself."""
    keys = {term.topology_key for term in pod_affinity.replica_terms(pod)}
    places = sorted(NODE_LABEL if key == _HOSTNAME else key for key in keys)
    if not places:
        return role
    rules = (ResolvedAntiAffinity(job=job_name, per=place, required=True) for place in places)
    return role.replace(max_per=dict.fromkeys(places, 1), anti_affinity=tuple(rules))


class _Labels:
    def __init__(self) -> None:
        self.select: dict[str, tuple[str, ...]] = {}
        self.avoid: dict[str, tuple[str, ...]] = {}

    def only(self, key: str, values: Iterable[str]) -> None:
        before, allowed = self.select.get(key, _ANY), set(values)
        if before != _ANY:
            allowed = set(before) if allowed == set(_ANY) else allowed & set(before)
        if not allowed:
            problem = "no node meets the pod's selector, affinity and volumes"
            raise Refused.at(("affinity",), problem)
        self.select[key] = tuple(sorted(allowed))

    def never(self, key: str, values: Iterable[str]) -> None:
        if barred := {*self.avoid.get(key, ()), *values}:
            self.avoid[key] = tuple(sorted(barred))

    def take(self, selector: NodeSelector) -> bool:
        """False if labels alone cannot say it. They are better, since they hold for new nodes."""
        terms = selector.node_selector_terms
        if len(terms) != 1 or terms[0].match_fields or not terms[0].match_expressions:
            return False
        if any(e.operator in ("Gt", "Lt") for e in terms[0].match_expressions):
            return False
        for e in terms[0].match_expressions:
            if e.operator in ("In", "Exists"):
                self.only(e.key, e.values or _ANY)
            else:
                self.never(e.key, e.values or _ANY)
        return True


def _tolerated(tolerations: Iterable[Toleration], on_spot: bool) -> list[str]:
    taints = {NEEDS_IMAGE, *([SPOT] if on_spot else [])}
    for each in tolerations:
        if each.operator == "Exists":
            taints.add(each.key or "*")
        else:
            taints.add(f"{each.key}={each.value}" if each.value else each.key)
    return sorted(taints)
