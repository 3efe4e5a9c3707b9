"""Label selectors, node selectors and tolerations, as Kubernetes evaluates them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from muster.backends.kubernetes.api.objects import (
    Expression,
    KubeNode,
    LabelSelector,
    NodeSelector,
    NodeTaint,
    NodeTerm,
)
from muster.backends.kubernetes.external.objects import ExternalPodSpec, Toleration


def expressions(selector: LabelSelector) -> tuple[Expression, ...]:
    exact = (Expression(key, "In", (value,)) for key, value in selector.match_labels.items())
    return (*exact, *selector.match_expressions)


def picks(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """No selector picks nothing, and an empty one everything."""
    return selector is not None and all(matches(each, labels) for each in expressions(selector))


def accepts(spec: ExternalPodSpec, node: KubeNode) -> bool:
    required = spec.affinity.node_affinity.required
    labelled = spec.node_selector.items() <= node.metadata.labels.items()
    return labelled and (required is None or selects(required, node))


def untolerated(tolerations: Iterable[Toleration], taints: Iterable[NodeTaint]) -> NodeTaint | None:
    def covers(toleration: Toleration, taint: NodeTaint) -> bool:
        return (
            toleration.effect in ("", taint.effect)
            and toleration.key in ("", taint.key)
            and (toleration.operator == "Exists" or toleration.value == taint.value)
        )

    barring = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    return next((t for t in barring if not any(covers(each, t) for each in tolerations)), None)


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
    return (operator == "Gt" and difference > 0) or (operator == "Lt" and difference < 0)
