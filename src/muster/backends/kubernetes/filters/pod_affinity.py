"""Evaluates required affinity, anti-affinity and spread.

The scheduler knows jobs and not pods' labels, so each rule about other pods becomes the values of
a label that the pod's node may or may not have, as the cluster is now.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from muster.backends.kubernetes.api.objects import Expression, KubeNode, Pod, PodTerm
from muster.backends.kubernetes.external.objects import ExternalPod, Spread
from muster.backends.kubernetes.filters.selectors import accepts, expressions, matches, untolerated
from muster.model.errors import Refused

if TYPE_CHECKING:
    from muster.backends.kubernetes.filters.neighbours import Neighbours

ANY = frozenset("*")

LabelsOf = Callable[[str], Mapping[str, str]]  # a namespace's


@dataclass(frozen=True, slots=True)
class PodSelector:
    """Picks the pods that a rule is about."""

    namespaces: frozenset[str]
    labels: tuple[Expression, ...]
    namespace_labels: tuple[Expression, ...] | None = None  # picks more namespaces

    def has(self, pod: Pod, labels_of: LabelsOf) -> bool:
        meta, wanted = pod.metadata, self.namespace_labels
        if meta.namespace not in self.namespaces and (
            wanted is None or not all(matches(each, labels_of(meta.namespace)) for each in wanted)
        ):
            return False
        return all(matches(expression, meta.labels) for expression in self.labels)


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


def selector_of(term: PodTerm, pod: Pod) -> PodSelector:
    if term.label_selector is None:
        return _NOBODY
    labels = expressions(term.label_selector)
    if term.namespace_selector is not None:
        return PodSelector(frozenset(term.namespaces), labels, expressions(term.namespace_selector))
    return PodSelector(frozenset(term.namespaces or (pod.metadata.namespace,)), labels)


def has_rules(pod: ExternalPod) -> bool:
    return next(_selectors(pod), None) is not None


def clash(one: ExternalPod, other: ExternalPod, labels_of: LabelsOf) -> bool:
    """Whether the place of either changes where the other may go."""
    pairs = (one, other), (other, one)
    return any(each.has(second, labels_of) for first, second in pairs for each in _selectors(first))


def replica_terms(pod: ExternalPod) -> list[PodTerm]:
    """Its anti-affinities to pods like itself."""
    return [term for term in pod.spec.affinity.pod_anti_affinity.required if _is_to(term, pod, pod)]


def shared_place(pods: Sequence[ExternalPod]) -> str | None:
    """The label of which all of these ask to share one value, by an affinity to each other."""
    terms = pods[0].spec.affinity.pod_affinity.required
    alike = all(pod.spec.affinity.pod_affinity.required == terms for pod in pods)
    if len(terms) == 1 and alike and all(_is_to(terms[0], pods[0], pod) for pod in pods):
        return terms[0].topology_key
    return None


def group_objection(pods: Sequence[ExternalPod]) -> Refused | None:
    """Pods that wait in one group are placed at once, so none can go by where another is."""
    if any(map(_spreads, pods)):
        return unsupported("a topology spread constraint with DoNotSchedule in a group")
    for pod in {repr(each.spec.affinity): each for each in pods}.values():
        terms = pod.spec.affinity.pod_anti_affinity.required
        if any(_is_to(t, pod, mate) for t in terms if not _is_to(t, pod, pod) for mate in pods):
            return unsupported("required anti-affinity to other kinds of pod in its own group")
        terms = pod.spec.affinity.pod_affinity.required
        if any(_is_to(t, pod, mate) for t in terms for mate in pods) and not shared_place(pods):
            return unsupported("required affinity within a group, but for one that all of it has")
    return None


def unsupported(what: str) -> Refused:
    return Refused.at((), f"Muster cannot honour {what}; drop it, or use the default scheduler")


def bounds(pod: ExternalPod, neighbours: Neighbours, nodes: Mapping[str, KubeNode]) -> Bounds:
    """By kube-scheduler's rules. Raises Refused while no node could meet them."""

    def values(key: str, pods: Collection[Pod]) -> frozenset[str]:
        hosts = filter(None, (nodes.get(each.spec.node_name) for each in pods))
        return frozenset(host.metadata.labels[key] for host in hosts if key in host.metadata.labels)

    def has_all(other: Pod) -> bool:
        return all(each.has(other, neighbours.labels_of) for each in selectors)

    result = Bounds()
    if terms := pod.spec.affinity.pod_affinity.required:
        selectors = [selector_of(term, pod) for term in terms]
        targets = [*filter(has_all, neighbours.selected(selectors[0]))]
        found = [(term.topology_key, values(term.topology_key, targets)) for term in terms]
        if not any(places for _, places in found) and has_all(pod):
            found = [(key, ANY) for key, _ in found]  # it is the first of its kind
        for key, places in found:
            if not places:
                raise Refused.at((), f"waits for a pod that it must share a {key} with")
        result.only += found
    for term in pod.spec.affinity.pod_anti_affinity.required:
        key = term.topology_key
        result.never.append((key, values(key, neighbours.selected(selector_of(term, pod)))))
    for (selector, key), owners in neighbours.repelling.items():
        if selector.has(pod, neighbours.labels_of):
            result.never.append((key, values(key, owners.values())))
    for spread in _spreads(pod):
        result.only.append((spread.topology_key, ANY))
        result.never.append((spread.topology_key, _too_full(spread, pod, neighbours, nodes)))
    return result


def _too_full(
    spread: Spread, pod: ExternalPod, neighbours: Neighbours, nodes: Mapping[str, KubeNode]
) -> frozenset[str]:
    keys, tolerations = {each.topology_key for each in _spreads(pod)}, pod.spec.tolerations
    places = {
        name: node.metadata.labels[spread.topology_key]
        for name, node in nodes.items()
        if keys <= node.metadata.labels.keys()
        and (spread.node_affinity_policy == "Ignore" or accepts(pod.spec, node))
        and (
            spread.node_taints_policy == "Ignore" or not untolerated(tolerations, node.spec.taints)
        )
    }
    selector = _spread_selector(spread, pod)
    counted = neighbours.selected(selector) if selector.labels else ()  # an empty one counts none
    hosts = (each.spec.node_name for each in counted if not each.deleting)
    counts = Counter(places[host] for host in hosts if host in places)
    domains = set(places.values())
    minimum = min(counts[each] for each in domains) if len(domains) >= spread.min_domains else 0
    maximum = minimum + spread.max_skew - selector.has(pod, neighbours.labels_of)
    return frozenset(place for place, count in counts.items() if count > maximum)


def _is_to(term: PodTerm, pod: Pod, mate: Pod) -> bool:
    """For pods of one namespace. The check before each binding also minds that one's labels."""
    return selector_of(term, pod).has(mate, lambda name: {"kubernetes.io/metadata.name": name})


def _selectors(pod: ExternalPod) -> Iterator[PodSelector]:
    affinity = pod.spec.affinity
    for term in affinity.pod_affinity.required + affinity.pod_anti_affinity.required:
        yield selector_of(term, pod)
    for spread in _spreads(pod):
        yield _spread_selector(spread, pod)


def _spreads(pod: ExternalPod) -> list[Spread]:
    stated = pod.spec.topology_spread_constraints
    return [spread for spread in stated if spread.when_unsatisfiable == "DoNotSchedule"]


def _spread_selector(spread: Spread, pod: ExternalPod) -> PodSelector:
    if spread.label_selector is None:
        return _NOBODY
    own = pod.metadata.labels
    same = (Expression(key, "In", (own[key],)) for key in spread.match_label_keys if key in own)
    labels = (*expressions(spread.label_selector), *same)
    return PodSelector(frozenset((pod.metadata.namespace,)), labels)
