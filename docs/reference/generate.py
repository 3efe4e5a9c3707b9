"""Writes the pages and the schemas in this folder from the code.

python docs/reference/generate.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from muster.formats.parsing.custom_resources import definitions
from muster.formats.parsing.schema import FILES, schema_of
from muster.model.units import format_duration

Schema = dict[str, Any]

_HEADINGS = {
    "JobSpec": "Job",
    "QueueConfig": "The file",
    "QueueSpec": "Queue",
    "ClusterSpec": "Cluster",
}
_KINDS = {"integer": "whole number", "number": "number", "boolean": "true or false"}
_GUIDES = {
    "job": ("Job file", "[Jobs](../jobs.md)"),
    "queues": ("Queue file", "[Scheduling](../scheduling.md)"),
    "cluster": ("Cluster file", "[Managing clusters](../kubernetes-clusters.md)"),
}
_INTRODUCTION = """\
<!-- Written by generate.py from the code. -->
# {title} reference

Every field of the file, which {guide} explains. Editors can check it against
[{kind}.schema.json]({kind}.schema.json), which `muster schema {kind}` also prints. Times, sizes and
amounts have [several spellings](../jobs.md#amounts-and-times).
"""


def files() -> dict[str, str]:
    written = {}
    for kind in FILES:
        schema = schema_of(kind)
        written[f"{kind}.schema.json"] = json.dumps(schema, indent=1) + "\n"
        written[f"{kind}.md"] = page(kind, schema)
    resources = json.dumps({"apiVersion": "v1", "kind": "List", "items": definitions()})
    return written | {"../../deploy/helm/muster/custom-resources.json": resources + "\n"}


def page(kind: str, schema: Schema) -> str:
    title, guide = _GUIDES[kind]
    lines = [_INTRODUCTION.format(title=title, guide=guide, kind=kind)]
    names = [_named(schema)]
    for name in names:  # it grows, so that sections come in the order of their first mention
        model = schema["$defs"][name]
        names += [other for other in dict.fromkeys(_mentions(model)) if other not in names]
        lines.append(f"## {_heading(name)}\n")
        if "description" in model:
            lines.append(f"{_one_line(model['description'])}\n")
        lines += ["| Field | Takes | Default | Meaning |", "|---|---|---|---|"]
        for field, rules in sorted(model["properties"].items()):
            default = "required" if field in model.get("required", ()) else _default(rules)
            meaning = _one_line(rules.get("description", ""))
            lines.append(f"| `{field}` | {_takes(rules)} | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def _takes(rules: Schema) -> str:
    if "$ref" in rules:
        heading = _heading(_named(rules))
        return f"[{heading}](#{heading.lower().replace(' ', '-')})"
    match rules.get("anyOf"):
        case [one, {"items": item}] if one == item:
            return f"{_takes(one)}, or a list"
        case [*options]:
            return ", or ".join(map(_takes, options))
    if choices := rules.get("enum") or ("const" in rules and [rules["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if "title" in rules:
        return rules["title"]
    if rules["type"] == "array":
        return f"list of {_takes(rules['items'])}"
    if rules["type"] == "object":
        values = rules["additionalProperties"]
        return "any fields" if values is True else f"names with {_takes(values)}"
    return "text" if "string" in rules["type"] else _KINDS[rules["type"]]


def _default(rules: Schema) -> str:
    default = rules.get("default")
    if default in (None, "", []) or isinstance(default, dict):
        return ""
    if rules.get("title") == "time":
        default = format_duration(default)
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _mentions(part: object) -> Iterator[str]:
    if isinstance(part, dict) and "$ref" in part:
        yield _named(part)
    elif isinstance(part, dict | list):
        for inner in (part[key] for key in sorted(part)) if isinstance(part, dict) else part:
            yield from _mentions(inner)


def _named(reference: Schema) -> str:
    return reference["$ref"].rpartition("/")[2]


def _heading(name: str) -> str:
    words = "".join(f" {letter}" if letter.isupper() else letter for letter in name)
    return _HEADINGS.get(name) or words.strip().capitalize().replace("Gpu", "GPU")


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parent / name).write_text(text)
