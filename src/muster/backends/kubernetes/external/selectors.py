"""Kubernetes' selectors and tolerations, as it evaluates them."""

from __future__ import annotations

from collections.abc import Mapping

from muster.backends.kubernetes.api.objects import KubeNode, NodeTaint, Toleration
from muster.backends.kubernetes.external.objects import (
    Expression,
    ExternalPodSpec,
    NodeSelector,
    NodeTerm,
)


def wants(spec: ExternalPodSpec, node: KubeNode) -> bool:
    required = spec.affinity.node_affinity.required
    labelled = spec.node_selector.items() <= node.metadata.labels.items()
    return labelled and (required is None or selects(required, node))


def tolerates(spec: ExternalPodSpec, node: KubeNode) -> bool:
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
        checks = [matches(e, node.metadata.labels) for e in term.match_expressions]
        checks += [matches(e, {"metadata.name": node.key}) for e in term.match_fields]
        return bool(checks) and all(checks)

    return any(map(holds, selector.node_selector_terms))


def matches(expression: Expression, labels: Mapping[str, str]) -> bool:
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
