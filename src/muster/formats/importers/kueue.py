"""Kueue's Cohorts, ClusterQueues and LocalQueues, as one tree in that order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from muster.formats.importers import metadata
from muster.formats.importers.pods.container import amount
from muster.formats.importers.pods.placement import toleration
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import InvalidInput, quoted, suggestion
from muster.model.resources import Resources

KINDS = ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor")
_STOP_POLICIES = ("None", "Hold", "HoldAndDrain")

_Amounts = dict[str, int]


def read_queues(objects: Mapping[str, Sequence[Field]]) -> Fields:
    """`objects` are by kind."""
    flavors, cohorts, clusters = (
        _by_name(objects[k]) for k in ("ResourceFlavor", "Cohort", "ClusterQueue")
    )
    if not clusters:
        first = next(each for kind in KINDS for each in objects[kind])
        raise first["kind"].error("needs its ClusterQueue; give all of Kueue's objects at once")
    for flavor in flavors.values():
        flavor["spec"].skip("nodeLabels", "nodeTaints", "tolerations")
    tree: Fields = {"order": "priority"}
    paths, queues, in_use = {}, {}, set[str]()
    for name, manifest in clusters.items():
        spec, level = manifest["spec"].required(), tree
        above = _ancestors(spec["cohortName"] or spec["cohort"], cohorts)
        nominal, queue = _cluster_queue(spec, flavors, may_borrow=bool(above))
        in_use.update(above)
        for cohort in above:
            level = _cohort(level, cohort, cohorts.get(cohort), flavors)
            level["max"] = _sum(level["max"], nominal)
        queues[name] = {
            "name": manifest["metadata"]["name"].located(name.replace(".", "-"))
        } | queue
        level.setdefault("queues", []).append(queues[name])
        paths[name] = ".".join(step.replace(".", "-") for step in (*above, name))
    _limit_borrowing(tree, queues, paths, clusters)
    for name in cohorts.keys() - in_use:
        cohorts[name].ignore("no ClusterQueue here is in this cohort")
    rules = _attach_local_queues(objects["LocalQueue"], queues, paths)
    return _written(tree) | compact(rules=rules)


def _limit_borrowing(
    tree: Fields,
    queues: Mapping[str, Fields],
    paths: Mapping[str, str],
    clusters: Mapping[str, Field],
) -> None:
    """What a queue may borrow, and keep, depends on the others of its cohort."""
    for name, queue in queues.items():
        cohort = paths[name].partition(".")[0]
        mates = [
            other for other in queues if other != name and paths[other].startswith(f"{cohort}.")
        ]
        if any(_preemption(clusters[other]["spec"])[0] != "Never" for other in mates):
            queue.pop("max_evictions", None)  # they take back what it has borrowed
        total = next(each for each in tree["queues"] if each["name"] == cohort).get("max", {})
        for resource in {resource for other in mates for resource in queues[other].get("kept", ())}:
            unlent = sum(queues[other].get("kept", {}).get(resource, 0) for other in mates)
            own = queue.setdefault("max", {})
            own[resource] = min(own.get(resource, total[resource]), total[resource] - unlent)


def _by_name(manifests: Sequence[Field]) -> dict[str, Field]:
    found: dict[str, Field] = {}
    for manifest in manifests:
        metadata.name_of(manifest)
        name = manifest["metadata"]["name"].required().text()
        if found.setdefault(name, manifest) is not manifest:
            raise manifest["metadata"]["name"].error(f"an earlier one is called {name} too")
    return found


def _ancestors(field: Field, cohorts: Mapping[str, Field]) -> list[str]:
    """From the top down. A cohort needs no object of its own."""
    path: list[str] = []
    while name := field.text():
        if name in path:
            raise field.error(f"cohort {name} would be below itself; remove the cycle")
        path.insert(0, name)
        if name not in cohorts:
            break
        field = cohorts[name]["spec"]["parentName"] or cohorts[name]["spec"]["parent"]
    return path


def _cohort(
    parent: Fields, name: str, manifest: Field | None, flavors: Mapping[str, Field]
) -> Fields:
    siblings, name = parent.setdefault("queues", []), name.replace(".", "-")
    if not any(each["name"] == name for each in siblings):
        siblings.append({"name": name, "max": {}})
        if manifest is not None:
            quotas = _quotas(manifest["spec"], flavors)[0]
            for quota in quotas.values():
                for key in ("borrowingLimit", "lendingLimit"):
                    quota[key].refuse("only a ClusterQueue has such a limit here")
            siblings[-1] |= {"max": _amounts(quotas, "nominalQuota")} | _weight(manifest["spec"])
            siblings[-1]["shared"] = dict(siblings[-1]["max"])
    cohort: Fields = next(each for each in siblings if each["name"] == name)
    return cohort


def _cluster_queue(
    spec: Field, flavors: Mapping[str, Field], *, may_borrow: bool
) -> tuple[_Amounts, Fields]:
    quotas, used = _quotas(spec, flavors)
    if pods := quotas.pop("pods", None):
        pods.warn("is taken as a limit on jobs, each of which may have several pods")
    nominal, borrowed, lent = (
        _amounts(quotas, k) for k in ("nominalQuota", "borrowingLimit", "lendingLimit")
    )
    select = {k: v.text() for flavor in used for k, v in flavor["nodeLabels"].entries().items()}
    if select and len(used) > 1:
        spec["resourceGroups"].warn("the labels of all its flavors hold for every job of the queue")
    if (preemption := _preemption(spec)).count("Never") == 1 and may_borrow:
        spec["preemption"].warn("Muster preempts both for a guarantee and for a higher priority")
    spec["namespaceSelector"].ignore("the queue takes pods in the namespaces of its LocalQueues")
    is_strict = spec["queueingStrategy"].choice("StrictFIFO", "BestEffortFIFO") == "StrictFIFO"
    return nominal, compact(
        guaranteed=nominal if may_borrow else None,
        kept={name: nominal[name] - limit for name, limit in lent.items() if limit < nominal[name]},
        max={name: nominal[name] + limit for name, limit in borrowed.items()}
        if may_borrow
        else nominal,
        max_running=pods["nominalQuota"].integer() if pods else None,
        backfill=False if is_strict else None,
        max_evictions=0 if set(preemption) == {"Never"} else None,
        select=select,
        tolerate=[toleration(each) for flavor in used for each in flavor["tolerations"].items()],
    ) | _weight(spec) | _state(spec)


def _preemption(spec: Field) -> list[str]:
    keys = "reclaimWithinCohort", "withinClusterQueue"
    return [spec["preemption"][key].text("Never") for key in keys]


def _quotas(spec: Field, flavors: Mapping[str, Field]) -> tuple[dict[str, Field], list[Field]]:
    """By resource, and the specs of their flavors."""
    quotas, used = {}, {}
    for group in spec["resourceGroups"].items():
        group.skip("coveredResources")
        for position, flavor in enumerate(group["flavors"].required().items()):
            if position:
                flavor.refuse(
                    "a queue has one quota for each resource; give each flavor its own queue"
                )
            if (name := flavor["name"].required().text()) in flavors:
                used[name] = flavors[name]["spec"]
            else:
                flavor["name"].warn("is not in this file, so it is taken to mean any node")
            for quota in flavor["resources"].items():
                quota["nominalQuota"].required()
                resource = quota["name"].required().text()
                quotas["gpu" if resource == "nvidia.com/gpu" else resource] = quota
    return quotas, [*used.values()]


def _amounts(quotas: Mapping[str, Field], key: str) -> _Amounts:
    amounts: _Amounts = {}
    for name, quota in quotas.items():
        try:
            amounts |= Resources.parse({name: amount(quota[key])}).items() if quota[key] else ()
        except (InvalidInput, ValueError) as error:
            raise quota[key].error(str(error)) from None
    return amounts


def _sum(one: _Amounts, other: _Amounts) -> _Amounts:
    return {name: one.get(name, 0) + other.get(name, 0) for name in one | other}


def _weight(spec: Field) -> Fields:
    weight = spec["fairSharing"]["weight"]
    return compact(weight=(amount(weight) or 0.001) if weight else None)


def _state(spec: Field) -> Fields:
    return (
        {"state": "closed"} if spec["stopPolicy"].choice(*_STOP_POLICIES).startswith("Hold") else {}
    )


def _attach_local_queues(
    manifests: Sequence[Field], queues: Mapping[str, Fields], paths: Mapping[str, str]
) -> list[Fields]:
    """Jobs name a LocalQueue, so that becomes an alias. Returns rules for those named `default`."""
    grouped: dict[tuple[str, str], list[Field]] = defaultdict(list)
    for manifest in manifests:
        metadata.name_of(manifest)
        target = manifest["spec"].required()["clusterQueue"].required()
        if (cluster := target.text()) not in queues:
            raise target.error(
                f"{quoted(cluster)} is not in this file; {suggestion(cluster, queues)}"
            )
        grouped[cluster, manifest["metadata"]["name"].required().text()].append(manifest)
    children, namesakes = Counter(c for c, _ in grouped), Counter(name for _, name in grouped)
    rules = []
    for (cluster, name), same in grouped.items():
        queue, path = queues[cluster], paths[cluster]
        if children[cluster] > 1:
            queue.setdefault("queues", []).append(queue := {"name": name.replace(".", "-")})
            path += f".{queue['name']}"
        namespaces = [each["metadata"]["namespace"].text("default") for each in same]
        queue |= {"pods": {"namespaces": namespaces}} if namespaces != ["default"] else {}
        for each in same:
            queue |= _state(each["spec"]) | (_weight(each["spec"]) if children[cluster] > 1 else {})
            each["spec"].skip("fairSharing")
        if name == "default":
            rules.append(
                compact(namespaces=namespaces if namesakes[name] > 1 else None, queue=path)
            )
        elif namesakes[name] > 1:
            same[0]["metadata"]["name"].warn(
                f"is used for several queues, so jobs must name {path}"
            )
        elif name != path:
            queue["alias"] = name
    return rules


def _written(queue: Fields) -> Fields:
    """A cohort's own quota is in the `max` of all cohorts above it too."""
    for child in queue.get("queues", ()):
        below = _written(child).pop("shared", {})
        if "name" in queue and below:
            queue["max"] = _sum(queue["max"], below)
            queue["shared"] = _sum(queue.get("shared", {}), below)
        for key in {"guaranteed", "kept", "max"} & child.keys():
            child[key] = Resources(child[key]).dump()
    return queue
