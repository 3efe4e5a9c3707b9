"""Volcano's Queues, as one tree.

Their names are flat, so a queue below the top keeps its name as an alias.
"""

from __future__ import annotations

from muster.formats.importers import metadata
from muster.formats.importers.pods.container import amount
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import quoted, suggestion

_HIERARCHY, _WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_NODE_GROUP = "volcano.sh/nodegroup-name"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_STATES = {"Closed": "closed", "Closing": "closed"}


def read_queues(manifests: list[Field]) -> Fields:
    by_name: dict[str, Field] = {}
    for manifest in manifests:
        metadata.name_of(manifest)
        name = manifest["metadata"]["name"].required().text()
        if by_name.setdefault(name, manifest) is not manifest:
            raise manifest["metadata"]["name"].error(f"an earlier queue is called {name} too")
    if root := by_name.pop("root", None):
        root["spec"].ignore("the root of Muster's queues is all the nodes")
    tree: Fields = {}
    for name, manifest in by_name.items():
        steps, queue = _steps(name, by_name), tree
        for step, weight in steps:
            siblings = queue.setdefault("queues", [])
            if (queue := next((q for q in siblings if q["name"] == step), {})) == {}:
                siblings.append(queue := {"name": step})
            queue |= compact(weight=None if weight == 1 else weight)
        is_own_path = [step for step, _ in steps] == [name]
        below = queue.pop("queues", None)
        queue |= compact(alias=None if is_own_path else name) | _settings(manifest)
        queue |= compact(queues=below)
        if name == "default" and is_own_path:
            tree["rules"] = [{"queue": name}]
    return {"queues": tree.pop("queues", [])} | tree


def _steps(name: str, by_name: dict[str, Field]) -> list[tuple[str, int | None]]:
    """The queues from the top down to this one, each with its weight if that is stated here."""
    manifest = by_name[name]
    annotations = manifest["metadata"]["annotations"]
    weight = manifest["spec"]["weight"].integer(1, minimum=1)
    if hierarchy := annotations[_HIERARCHY]:
        shares = annotations[_WEIGHTS]
        names, weights = hierarchy.text().split("/"), shares.text().split("/")
        if len(names) < 2 or len(names) != len(weights) or not all(map(str.isdecimal, weights)):
            raise shares.error("needs a number for each step from the root, as in 1/2/8")
        steps = zip(names[1:], weights[1:], strict=True)
        return [(hierarchy.located(n), shares.located(int(w[:9]))) for n, w in steps]
    path = [name]
    while (parent := (field := by_name[path[0]]["spec"]["parent"]).text("root")) != "root":
        if parent in path:
            raise field.error(f"queue {parent} would be below itself; remove the cycle")
        if parent not in by_name:
            raise field.error(
                f"queue {quoted(parent)} is not in this file; {suggestion(parent, by_name)}"
            )
        path.insert(0, parent)
    names = [manifest["metadata"]["name"].located(step.replace(".", "-")) for step in path]
    return [*((step, None) for step in names[:-1]), (names[-1], weight)]


def _settings(manifest: Field) -> Fields:
    spec = manifest["spec"]
    strict = spec["dequeueStrategy"].choice("fifo", "traverse") == "fifo"
    if not (reclaimable := spec["reclaimable"].boolean(True)):
        spec["reclaimable"].warn(
            "its jobs are not preempted, unless they state `checkpoints` or are elastic"
        )
    groups = spec["affinity"]
    groups["nodeGroupAntiAffinity"][_REQUIRED].refuse(
        "a queue can only `select`; list the groups to use"
    )
    allowed = groups["nodeGroupAffinity"][_REQUIRED].texts()
    return compact(
        guaranteed=_amounts(spec["deserved"]),
        kept=_amounts(spec["guarantee"]["resource"]),
        max=_amounts(spec["capability"]),
        priority=spec["priority"].integer() or None,
        max_evictions=None if reclaimable else 0,
        order="fifo" if strict else None,
        backfill=False if strict else None,
        select={_NODE_GROUP: allowed} if allowed else None,
        state=_STATES.get(manifest["status"]["state"].text()),
    )


def _amounts(written: Field) -> Fields:
    amounts = written.entries().items()
    return {"gpu" if name == "nvidia.com/gpu" else name: amount(value) for name, value in amounts}
