"""The definitions of MusterJob and MusterQueue, with schemas made from those of the files."""

from __future__ import annotations

from typing import Any

from muster.formats.parsing.schema import schema_of

Schema = dict[str, Any]

_OPEN = {"x-kubernetes-preserve-unknown-fields": True}
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_CONDITION = ("type", "status", "reason", "message", "lastTransitionTime")
_STATUS: Schema = {
    "reason": _TEXT,
    "observedGeneration": _NUMBER,
    "conditions": {
        "type": "array",
        "items": {"type": "object", "properties": dict.fromkeys(_CONDITION, _TEXT)},
    },
}
_ONCE = {
    "rule": "!has(oldSelf.status) || !has(oldSelf.status.id) || self.spec == oldSelf.spec",
    "message": "a job cannot change once it is accepted; delete it and apply it again",
}


def definitions() -> list[Schema]:
    job_models, queue_models = (schema_of(kind)["$defs"] for kind in ("job", "queues"))
    job = _structural({"$ref": "/JobSpec"}, job_models, ())
    queue, root = (
        _structural({"$ref": f"/{n}"}, queue_models, ()) for n in ("QueueSpec", "QueueConfig")
    )
    queue["properties"] = root["properties"] | queue["properties"]
    del queue["properties"]["name"]
    of_job = dict.fromkeys(("id", "queue", "state", "startTime", "completionTime"), _TEXT)
    counts = {"running": _NUMBER, "waiting": _NUMBER}
    return [
        _definition("Job", job, of_job | {"exitCode": _NUMBER}, ("id", "queue", "state")),
        _definition("Queue", queue, counts, tuple(counts)),
    ]


def _definition(noun: str, spec: Schema, status: Schema, columns: tuple[str, ...]) -> Schema:
    kind, status, is_job = f"Muster{noun}", status | _STATUS, noun == "Job"
    properties = {"spec": spec, "status": {"type": "object", "properties": status}}
    schema: Schema = {"type": "object", "properties": properties}
    if is_job:
        schema |= {"required": ["spec"], "x-kubernetes-validations": [_ONCE]}
    shown = [
        {"name": n.title(), "jsonPath": f".status.{n}"} | status[n] for n in (*columns, "reason")
    ]
    shown.insert(-1, {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # An uninstall must not delete people's objects.
        "metadata": {
            "name": f"{plural}.muster.dev",
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": "muster.dev",
            "scope": "Namespaced" if is_job else "Cluster",
            "names": {"kind": kind, "plural": plural, "shortNames": [f"m{noun[0].lower()}"]},
            "versions": [
                version | {"additionalPrinterColumns": shown, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


def _structural(rules: Schema, models: Schema, within: tuple[str, ...]) -> Schema:
    """Kubernetes takes one type for a field. What has several spellings is left to Muster.

    Unknown fields are kept, so that Muster refuses a misspelt one instead of never seeing it.
    """
    about = (
        {"description": " ".join(rules["description"].split())} if "description" in rules else {}
    )
    if (name := rules.get("$ref", "").rpartition("/")[2]) and name not in within:
        return _structural(models[name], models, (*within, name)) | about
    kind = rules.get("type")
    if kind == "object" and "properties" in rules:
        fields = {n: _structural(each, models, within) for n, each in rules["properties"].items()}
        return {"type": "object", "properties": fields} | _OPEN | about
    if kind == "object" and isinstance(values := rules.get("additionalProperties"), dict):
        return {"type": kind, "additionalProperties": _structural(values, models, within)} | about
    if kind == "array" and "items" in rules:
        return {"type": kind, "items": _structural(rules["items"], models, within)} | about
    if kind in ("boolean", "integer", "number", "string"):
        return {key: rules[key] for key in ("type", "enum") if key in rules} | about
    return _OPEN | about
