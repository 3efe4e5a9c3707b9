"""YuniKorn's `queues.yaml`, bare or in its ConfigMap."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from muster.formats.importers.pods.container import amount
from muster.formats.parsing.document import parse_document
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import InvalidInput
from muster.model.resources import Resources
from muster.model.units import MIB

_KEY = "queues.yaml"
_NAMES = {"vcore": "cpu", "nvidia.com/gpu": "gpu"}
_PLACEMENTS = {"binpacking": "best_fit", "fair": "spread"}
_PLAIN_NAME = re.compile(r"[\w.@:#/$-]+")


def holds_queues(root: Field) -> bool:
    is_config_map = root["kind"].text() == "ConfigMap" and bool(root["data"][_KEY])
    return is_config_map or bool(root["partitions"])


def read_queues(root: Field) -> Fields:
    if not root["partitions"]:
        root.skip("apiVersion", "metadata")
        root = _embedded(root["data"][_KEY])
    root.skip("checksum")
    partitions = root["partitions"].required().items()
    partition = next(
        (p for p in partitions if p["name"].text("default").lower() == "default"), partitions[0]
    )
    for other in partitions:
        if other is not partition:
            other.ignore("Muster has one tree of queues, that of the partition `default`")
    top = partition["queues"].required().items()
    has_root = len(top) == 1 and top[0]["name"].text().lower() == "root"
    config = _top(top[0] if has_root else partition, partition)
    node_sort = partition["nodesortpolicy"]
    config |= compact(placement=_PLACEMENTS.get(node_sort["type"].choice(*_PLACEMENTS)))
    if not partition["preemption"]["enabled"].boolean(True):
        config |= _no_preemption(partition["preemption"]["enabled"])
    queues = config.pop("queues")
    rules = [rule for each in partition["placementrules"].items() for rule in _rules(each, queues)]
    if any(queue["name"] == "default" and "queues" not in queue for queue in queues):
        rules.append({"queue": "default"})
    return config | {"queues": queues} | compact(rules=rules)


def _embedded(field: Field) -> Field:
    """The file within the ConfigMap, with the ConfigMap's line numbers."""
    outer = field.reader.document
    above = outer.lines.get(field.path, 0)
    try:
        inner = parse_document("\n" * above + str(field.value), outer.source)
    except InvalidInput as error:
        raise InvalidInput(
            *(replace(p, path=field.path + p.path) for p in error.problems)
        ) from None
    outer.lines.update({field.path + path: line for path, line in inner.lines.items() if path})
    outer.data["data"][_KEY] = inner.data
    return replace(field, value=inner.data)


def _top(root: Field, partition: Field) -> Fields:
    """Muster's file has no root queue, so the root's settings go to its children."""
    queues = _children(root, root["childtemplate"])
    root.skip("parent")
    template = _template(root["childtemplate"])
    limited = root["limits"] or partition["limits"]
    if root["limits"]:  # YuniKorn insists that the partition's are the same
        partition.skip("limits")
    limits, admins = _limits(limited), _acl(root["adminacl"])
    if limits and len(queues) != 1:
        limited.warn("these hold in each queue below the root, and not for all of them together")
    template["access"] = {}  # users get no queue of their own that an ACL does not give them
    for queue in (*queues, template):
        for key, value in limits.items():
            queue[key] = value | queue.get(key, {})
        if admins:  # one at the top of Muster's file would run the whole server
            own = queue.setdefault("access", {}).get("admins", {})
            both = {k: admins.get(k, []) + own.get(k, []) for k in ("users", "groups")}
            queue["access"]["admins"] = {k: [*dict.fromkeys(v)] for k, v in both.items() if v}
    for queue in queues:
        queue |= compact(queues=queue.pop("queues", None))
    policy = _properties(root)
    policy.pop("priority", None)  # added to every job, it would order none
    return (
        {"order": "priority"}
        | policy
        | compact(access=compact(submitters=_acl(root["submitacl"])), template=template)
        | {"queues": queues}
    )


def _children(parent: Field, template: Field) -> list[Fields]:
    queues = []
    for written in parent["queues"].items():
        own_template = written["childtemplate"] or template
        below = _children(written, own_template)
        is_parent = written["parent"].boolean() or bool(below)
        name = written["name"].required()
        access = compact(submitters=_acl(written["submitacl"]), admins=_acl(written["adminacl"]))
        queues.append(
            {"name": name.located(name.text().lower())}
            | _quota(written)
            | _limits(written["limits"])
            | _properties(written)
            | compact(
                access=access, template=_template(own_template) if is_parent else None, queues=below
            )
        )
    _set_weights(queues)
    return queues


def _set_weights(siblings: list[Fields]) -> None:
    """YuniKorn has no weights: a queue's share is measured against its guarantee."""
    for name in ("gpu", "cpu", "memory"):
        try:
            sizes = [Resources.parse(queue["guaranteed"])[name] for queue in siblings]
        except (KeyError, ValueError):  # the model reports a wrong amount, at its line
            continue
        if len(set(sizes)) > 1 and all(sizes):
            unit = max(math.gcd(*sizes), max(sizes) / 1000)
            for queue, size in zip(siblings, sizes, strict=True):
                rest = {key: queue.pop(key) for key in list(queue) if key != "name"}
                queue |= {"weight": max(round(size / unit), 1)} | rest
        return


def _quota(queue: Field) -> Fields:
    return compact(
        guaranteed=_amounts(queue["resources"]["guaranteed"]),
        max=_amounts(queue["resources"]["max"]),
        max_running=queue["maxapplications"].integer() or None,
    )


def _template(template: Field) -> Fields:
    return _quota(template) | _properties(template)


def _amounts(written: Field) -> Fields:
    amounts: Fields = {}
    for name, field in written.entries().items():
        value = amount(field)
        if name == "memory" and isinstance(value, int) and 0 < value < MIB:
            field.warn(
                f"is {value} bytes; before YuniKorn 1.0 it was {value}M, and vcore was in 1/1000"
            )
            value = field.located(f"{value}B")
        amounts[_NAMES.get(name, name)] = value
    return amounts


def _limits(limits: Field) -> Fields:
    found: Fields = {}
    for limit in limits.items():
        limit.skip("limit")  # a description
        quota = compact(
            max=_amounts(limit["maxresources"]),
            max_running=limit["maxapplications"].integer() or None,
        )
        for group in limit["groups"].texts():
            found.setdefault("groups", {})[group] = quota
        for user in limit["users"].texts():
            if user == "*":
                found["per_user"] = quota
            else:
                found.setdefault("users", {})[user] = quota
    return found


def _properties(queue: Field) -> Fields:
    properties = queue["properties"]
    sorting = properties["application.sort.policy"]
    by_priority = properties["application.sort.priority"]
    found: Fields = {}
    if sorting or by_priority:
        is_fair = sorting.choice("fifo", "fair", "stateaware") == "fair"
        is_strict = by_priority.choice("enabled", "disabled") == "disabled"
        found["order"] = "fair" if is_fair else "fifo" if is_strict else "priority"
        if is_fair and is_strict:
            by_priority.ignore("in a `fair` queue, a higher priority still goes first")
    if properties["priority.policy"].choice("default", "fence") == "fence":
        properties["priority.policy"].ignore(
            "priority counts across queues; cap it with `max_priority`"
        )
    preemption = properties["preemption.policy"]
    if (kind := preemption.choice("default", "fence", "disabled")) == "fence":
        preemption.ignore("a queue takes back its guarantee from any other")
    elif kind == "disabled":
        found |= _no_preemption(preemption)
    properties["preemption.delay"].ignore(
        "Muster preempts at once; `min_runtime` protects new jobs"
    )
    return found | compact(priority=properties["priority.offset"].integer(minimum=None) or None)


def _no_preemption(field: Field) -> Fields:
    field.warn("jobs are not preempted, unless they state `checkpoints` or are elastic")
    return {"max_evictions": 0}


def _acl(acl: Field) -> Fields:
    """Users, then one space, then groups."""
    users, _, groups = acl.text().rstrip().partition(" ")
    if " " in groups:
        raise acl.error('has more than one space; write it like "ann,li staff,ops"')
    if "*" in (users, groups):
        return {"users": ["*"]}
    return compact(
        users=[*filter(None, users.split(","))], groups=[*filter(None, groups.split(","))]
    )


def _rules(rule: Field, queues: list[Fields]) -> Iterator[Fields]:
    kind = rule["name"].required().choice("provided", "user", "fixed", "tag")
    if kind == "provided":  # Muster's first rule in any case
        if rule["create"].boolean() or rule["parent"] or rule["filter"]:
            rule.ignore("a job may name any queue that exists and admits it, by its whole path")
        return
    if kind == "tag" and rule["value"].required().text().lower() != "namespace":
        rule.ignore("the only tag that Muster knows is `namespace`")
        return
    parent, path = rule["parent"], list[str]()
    while parent:
        if parent["name"].required().choice("provided", "user", "fixed", "tag") != "fixed":
            rule.ignore(
                "only the last part of a queue's path may vary, so a parent must be `fixed`"
            )
            return
        path = _path(parent) + path
        _create(queues, path, parent)
        parent = parent["parent"]
    if kind == "fixed":
        path += _path(rule)
        _create(queues, path, rule)
    else:
        path.append("{user}" if kind == "user" else "{namespace}")
        if not rule["create"].boolean():
            rule.warn("Muster makes this queue on demand, as with `create: true`")
    for match in _filters(rule["filter"]):
        yield match | {"queue": rule.located(".".join(path))}


def _path(rule: Field) -> list[str]:
    steps = rule["value"].required().text().lower().split(".")
    return steps[1:] if steps[0] == "root" else steps


def _create(queues: list[Fields], path: list[str], rule: Field) -> None:
    for depth, step in enumerate(path if rule["create"].boolean() else (), 1):
        if (queue := next((q for q in queues if q["name"] == step), None)) is None:
            queues.append(queue := {"name": rule["value"].located(step)})
        queues = queue.setdefault("queues", []) if depth < len(path) else []


def _filters(written: Field) -> list[Fields]:
    """A YuniKorn filter matches a user or a group. A Muster rule needs both: one rule each."""
    lists = compact(users=written["users"].texts(), groups=written["groups"].texts())
    if written["type"].choice("allow", "deny") == "deny" and lists:
        written["type"].refuse("a rule says whom it is for; put a rule for the others first")
    for key, names in lists.items():
        if not all(map(_PLAIN_NAME.fullmatch, names)):
            written[key].refuse("a rule takes no regular expression; list the names")
    return [{key: names} for key, names in lists.items()] or [{}]
