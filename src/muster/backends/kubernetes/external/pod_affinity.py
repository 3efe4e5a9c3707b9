"""Evaluates a pod's node selectors, tolerations, required affinity, anti-affinity and spread.

The scheduler knows jobs and not pods' labels, so each rule about other pods becomes the values of
a label that the pod's node may or may not have, as the cluster is now.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from muster.backends.kubernetes.api.objects import KubeNode, NodeTaint, Pod
from muster.backends.kubernetes.external.objects import (
    Expression,
    ExternalPod,
    ExternalPodSpec,
    LabelSelector,
    NodeSelector,
    NodeTerm,
    PodTerm,
    Spread,
    Toleration,
)
from muster.model.errors import Refused

ANY = frozenset("*")


@dataclass(frozen=True, slots=True)
class PodSelector:
    """Picks the pods that a rule is about."""

    namespaces: frozenset[str] | None  # None for all
    labels: tuple[Expression, ...]

    def has(self, pod: Pod) -> bool:
        meta = pod.metadata
        if self.namespaces is not None and meta.namespace not in self.namespaces:
            return False
        return all(_matches(expression, meta.labels) for expression in self.labels)


Placed = Callable[[PodSelector], Collection[Pod]]  # those that have a node and are not over
_NOBODY = PodSelector(frozenset(), ())


@dataclass(slots=True)
class Bounds:
    """By label: the values of which a node must have one, and those that it must not have."""

    only: list[tuple[str, frozenset[str]]] = field(default_factory=list)
    never: list[tuple[str, frozenset[str]]] = field(default_factory=list)

    def admit(self, node: KubeNode) -> bool:
        labels = node.metadata.labels
        return all(
            key in labels and (values == ANY or labels[key] in values) for key, values in self.only
        ) and not any(labels.get(key) in values for key, values in self.never)


def has_rules(pod: ExternalPod) -> bool:
    """Anti-affinity to its own replicas does not count: the scheduler keeps that by itself."""
    return next(_selectors(pod), None) is not None


def clash(one: ExternalPod, other: ExternalPod) -> bool:
    """Whether the place of either changes where the other may go."""
    return _depends_on(one, other) or _depends_on(other, one)


def replica_terms(pod: ExternalPod) -> list[PodTerm]:
    terms = pod.spec.affinity.pod_anti_affinity.required
    return [term for term in terms if _selector_of(term, pod).has(pod)]


def shared_place(pods: Sequence[ExternalPod]) -> str | None:
    """The label of which all of these ask to share one value, by an affinity to each other."""
    terms = pods[0].spec.affinity.pod_affinity.required
    alike = all(pod.spec.affinity.pod_affinity.required == terms for pod in pods)
    if len(terms) == 1 and alike and all(map(_selector_of(terms[0], pods[0]).has, pods)):
        return terms[0].topology_key
    return None


def group_objection(pods: Sequence[ExternalPod]) -> Refused | None:
    """Pods that wait in one group are placed at once, so none can go by where another is."""
    if any(map(_spreads, pods)):
        return _unsupported("a topology spread constraint with DoNotSchedule in a group")
    for pod in {repr(each.spec.affinity): each for each in pods}.values():
        terms: Sequence[PodTerm] = _anti_affinities(pod)
        if any(_selector_of(term, pod).has(mate) for term in terms for mate in pods):
            return _unsupported("required anti-affinity to other kinds of pod in its own group")
        terms = pod.spec.affinity.pod_affinity.required
        inward = any(_selector_of(term, pod).has(mate) for term in terms for mate in pods)
        if inward and shared_place(pods) is None:
            return _unsupported("required affinity within a group, but for one that all of it has")
    return None


def bounds(pod: ExternalPod, placed: Placed, nodes: Mapping[str, KubeNode]) -> Bounds:
    """By kube-scheduler's rules. Raises Refused while no node could meet them."""

    def values(key: str, pods: Collection[Pod]) -> frozenset[str]:
        hosts = filter(None, (nodes.get(each.spec.node_name) for each in pods))
        return frozenset(host.metadata.labels[key] for host in hosts if key in host.metadata.labels)

    result = Bounds()
    if terms := pod.spec.affinity.pod_affinity.required:
        selectors = [_selector_of(term, pod) for term in terms]
        targets = [each for each in placed(selectors[0]) if all(c.has(each) for c in selectors)]
        found = [(term.topology_key, values(term.topology_key, targets)) for term in terms]
        if not any(places for _, places in found) and all(each.has(pod) for each in selectors):
            found = [(key, ANY) for key, _ in found]  # it is the first of its kind
        for key, places in found:
            if not places:
                raise Refused.at((), f"waits for a pod that it must share a {key} with")
        result.only += found
    for term in _anti_affinities(pod):
        key = term.topology_key
        result.never.append((key, values(key, placed(_selector_of(term, pod)))))
    for spread in _spreads(pod):
        result.only.append((spread.topology_key, ANY))
        result.never.append((spread.topology_key, _too_full(spread, pod, placed, nodes)))
    return result


def _unsupported(what: str) -> Refused:
    return Refused.at((), f"Muster cannot honour {what}; drop it, or use the default scheduler")


def _too_full(
    spread: Spread, pod: ExternalPod, placed: Placed, nodes: Mapping[str, KubeNode]
) -> frozenset[str]:
    keys = {each.topology_key for each in _spreads(pod)}
    places = {
        name: node.metadata.labels[spread.topology_key]
        for name, node in nodes.items()
        if keys <= node.metadata.labels.keys()
        and (spread.node_affinity_policy == "Ignore" or _accepts(pod.spec, node))
        and (spread.node_taints_policy == "Ignore" or _tolerates(pod.spec, node))
    }
    selector = _spread_selector(spread, pod)
    hosts = (each.spec.node_name for each in placed(selector) if not each.deleting)
    counts = Counter(places[host] for host in hosts if host in places)
    domains = set(places.values())
    minimum = min(counts[each] for each in domains) if len(domains) >= spread.min_domains else 0
    maximum = minimum + spread.max_skew - selector.has(pod)
    return frozenset(place for place, count in counts.items() if count > maximum)


def _depends_on(pod: ExternalPod, other: ExternalPod) -> bool:
    """Affinity holds wherever its target lands, unless the pod could be the first target itself."""
    attracting = [_selector_of(term, pod) for term in pod.spec.affinity.pod_affinity.required]
    return any(
        selector.has(other) and (selector not in attracting or selector.has(pod))
        for selector in _selectors(pod)
    )


def _selectors(pod: ExternalPod) -> Iterator[PodSelector]:
    for term in (*pod.spec.affinity.pod_affinity.required, *_anti_affinities(pod)):
        yield _selector_of(term, pod)
    for spread in _spreads(pod):
        yield _spread_selector(spread, pod)


def _anti_affinities(pod: ExternalPod) -> list[PodTerm]:
    terms = pod.spec.affinity.pod_anti_affinity.required
    return [term for term in terms if not _selector_of(term, pod).has(pod)]


def _spreads(pod: ExternalPod) -> list[Spread]:
    stated = pod.spec.topology_spread_constraints
    return [spread for spread in stated if spread.when_unsatisfiable == "DoNotSchedule"]


def _selector_of(term: PodTerm, pod: ExternalPod) -> PodSelector:
    if term.namespace_selector is not None:  # only an empty one gets past `check_supported`
        return _selector(None, term.label_selector)
    return _selector(frozenset(term.namespaces or (pod.metadata.namespace,)), term.label_selector)


def _spread_selector(spread: Spread, pod: ExternalPod) -> PodSelector:
    own = pod.metadata.labels
    same = (Expression(key, "In", (own[key],)) for key in spread.match_label_keys if key in own)
    return _selector(frozenset((pod.metadata.namespace,)), spread.label_selector, *same)


def _selector(
    namespaces: frozenset[str] | None, labels: LabelSelector | None, *more: Expression
) -> PodSelector:
    if labels is None:
        return _NOBODY
    exact = (Expression(key, "In", (value,)) for key, value in labels.match_labels.items())
    return PodSelector(namespaces, (*exact, *labels.match_expressions, *more))


def check_supported(pod: ExternalPod) -> None:
    affinity = pod.spec.affinity
    for term in affinity.pod_affinity.required + affinity.pod_anti_affinity.required:
        if term.namespace_selector not in (None, LabelSelector()):
            raise _unsupported("a namespaceSelector with labels in a required affinity")
    if pod.spec.resource_claims:
        raise _unsupported("resource claims")


def _accepts(spec: ExternalPodSpec, node: KubeNode) -> bool:
    required = spec.affinity.node_affinity.required
    labelled = spec.node_selector.items() <= node.metadata.labels.items()
    return labelled and (required is None or selects(required, node))


def _tolerates(spec: ExternalPodSpec, node: KubeNode) -> bool:
    def covers(toleration: Toleration, taint: NodeTaint) -> bool:
        return (
            toleration.effect in ("", taint.effect)
            and toleration.key in ("", taint.key)
            and (toleration.operator == "Exists" or toleration.value == taint.value)
        )

    barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    return all(any(covers(each, taint) for each in spec.tolerations) for taint in barring)


def selects(selector: NodeSelector, node: KubeNode) -> bool:
    def holds(term: NodeTerm) -> bool:
        checks = [_matches(e, node.metadata.labels) for e in term.match_expressions]
        checks += [_matches(e, {"metadata.name": node.key}) for e in term.match_fields]
        return bool(checks) and all(checks)

    return any(map(holds, selector.node_selector_terms))


def _matches(expression: Expression, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(expression.key), expression.operator
    if operator in ("In", "NotIn"):
        return (value in expression.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(expression.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0
