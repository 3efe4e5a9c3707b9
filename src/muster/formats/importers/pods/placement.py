"""A pod's selectors, affinity and tolerations, as a role's fields."""

from __future__ import annotations

from collections.abc import Mapping

from muster.formats.importers.metadata import HOSTNAME_LABEL, owner_name, topology_key
from muster.formats.parsing.fields import Field, Fields, compact

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ROLE_LABELS = ("volcano.sh/task-spec", "training.kubeflow.org/replica-type", "FC_TASKROLE_NAME")
_JOB_LABELS = (
    "job-name", "batch.kubernetes.io/job-name", "volcano.sh/job-name",
    "training.kubeflow.org/job-name", "FC_FRAMEWORK_NAME",
)  # fmt: skip


def placement(spec: Field, labels: Mapping[str, object]) -> tuple[Fields, Fields]:
    """The role's fields and the job's. `labels` are the pod's own."""
    select: Fields = {key: value.text() for key, value in spec["nodeSelector"].entries().items()}
    if spec["nodeName"]:
        select[HOSTNAME_LABEL] = spec["nodeName"].text()
    avoid: Fields = {}
    affinity = spec["affinity"]
    _require(affinity["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"], select, avoid)
    spread_keys, anti_affinity = _pod_affinity(affinity["podAntiAffinity"][_REQUIRED], labels)
    colocate_keys, role_affinity = _pod_affinity(affinity["podAffinity"][_REQUIRED], labels)
    spec["topologySpreadConstraints"].ignore("use `max_per` or `placement: spread`")
    role = compact(
        select=select,
        avoid=avoid,
        prefer=_preferences(affinity["nodeAffinity"][_PREFERRED]),
        tolerate=list(dict.fromkeys(map(_toleration, spec["tolerations"].items()))),
        max_per=dict.fromkeys(spread_keys, 1),
        affinity=role_affinity,
        anti_affinity=anti_affinity,
    )
    return role, compact(within=next(iter(colocate_keys), None))


def _require(terms: Field, select: Fields, avoid: Fields) -> None:
    for other in terms.items()[1:]:
        other.refuse("`select` has no alternatives; write one term, with several `values`")
    for term in terms.items():
        term["matchFields"].refuse(f"match the label {HOSTNAME_LABEL} instead")
        for rule in term["matchExpressions"].items():
            key = rule["key"].required().text()
            operator = rule["operator"].choice("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
            if operator in ("Gt", "Lt"):
                rule["operator"].refuse("labels are not compared as numbers; list the values")
            side = select if operator in ("In", "Exists") else avoid
            if side.setdefault(key, wanted := _values(rule)) != wanted:
                rule.refuse(f"{key} has a rule already; write the two as one")


def _values(rule: Field) -> str | list[str]:
    values = rule["values"].texts()
    return values if len(values) > 1 else next(iter(values), "*")


def _preferences(terms: Field) -> Fields:
    prefer = {}
    for term in terms.items():
        term.skip("weight")
        for rule in term["preference"]["matchExpressions"].items():
            if rule["operator"].text() in ("In", "Exists"):
                prefer[rule["key"].required().text()] = _values(rule)
            else:
                rule.ignore("`prefer` takes only labels that a node should have")
    return prefer


def _pod_affinity(terms: Field, labels: Mapping[str, object]) -> tuple[list[str], list[Fields]]:
    """The topology keys of terms that match all the job's pods, and the terms that name a role."""
    own = {**labels, **dict.fromkeys(_JOB_LABELS, owner_name(terms))}
    keys, rules = [], []
    for term in terms.items():
        selector, per = term["labelSelector"], topology_key(term["topologyKey"].required())
        wanted = {key: [value.text()] for key, value in selector["matchLabels"].entries().items()}
        for rule in selector["matchExpressions"].items():
            is_in = rule["operator"].text() == "In"
            wanted[rule["key"].text()] = rule["values"].texts() if is_in else []
        roles = [role for key in _ROLE_LABELS for role in wanted.pop(key, ())]
        if not (wanted or roles) or any(own.get(key) not in wanted[key] for key in wanted):
            term.refuse("Muster knows other jobs by name, not by label; see `affinity`")
        rules += [{"role": role, "per": per} for role in roles]
        keys += [] if roles else [per]
    return keys, rules


def _toleration(toleration: Field) -> str:
    toleration.skip("effect", "operator")
    key, value = toleration["key"].text(), toleration["value"].text()
    return toleration.located(f"{key}={value}" if value else key or "*")
