"""A pod's selectors, affinity and tolerations, as a role's fields."""

from __future__ import annotations

from muster.formats.importers.metadata import HOSTNAME_LABEL
from muster.formats.importers.pods.affinity import REQUIRED
from muster.formats.parsing.fields import Field, Fields, compact

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def placement(spec: Field) -> Fields:
    select: Fields = {key: value.text() for key, value in spec["nodeSelector"].entries().items()}
    if spec["nodeName"]:
        select[HOSTNAME_LABEL] = spec["nodeName"].text()
    avoid: Fields = {}
    affinity = spec["affinity"]
    _require(affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"], select, avoid)
    spec["topologySpreadConstraints"].ignore("use `max_per` or `placement: spread`")
    return compact(
        select=select,
        avoid=avoid,
        prefer=_preferences(affinity["nodeAffinity"][_PREFERRED]),
        tolerate=list(dict.fromkeys(map(toleration, spec["tolerations"].items()))),
    )


def _require(terms: Field, select: Fields, avoid: Fields) -> None:
    alternatives: list[tuple[Fields, Fields]] = [({}, {}) for _ in terms.items()]
    for term, wanted in zip(terms.items(), alternatives, strict=True):
        _require_all(term, *wanted)
    for term, (also, never) in [*zip(terms.items(), alternatives, strict=True)][1:]:
        differs_in_values = len(also) == 1 and also.keys() == alternatives[0][0].keys()
        if not differs_in_values or never != alternatives[0][1]:
            term.refuse("`select` has no alternatives; write one term, with several `values`")
    for key in alternatives[0][0] if alternatives else ():
        each = (also[key] for also, _ in alternatives)
        values = [
            *dict.fromkeys(v for some in each for v in ([some] if isinstance(some, str) else some))
        ]
        if (stated := select.get(key)) is not None and values != ["*"] and stated not in values:
            terms.refuse(f"no node has both these values of {key} and the one in `nodeSelector`")
        select.setdefault(key, values if len(values) > 1 else values[0])
    avoid |= alternatives[0][1] if alternatives else {}


def _require_all(term: Field, select: Fields, avoid: Fields) -> None:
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


def toleration(written: Field) -> str:
    written.skip("effect", "operator")
    key, value = written["key"].text(), written["value"].text()
    return written.located(f"{key}={value}" if value else key or "*")
