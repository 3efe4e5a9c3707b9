"""Checks and merges the parts of a Pod that people write."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from kubernetes_asyncio import client as schema

from muster.model.errors import FieldPath, InvalidInput, quoted, suggestion

Manifest = dict[str, Any]

_LIST = re.compile(r"list\[(.*)\]")
_MAP = re.compile(r"dict[(\[]str, (.*)[)\]]")
_BOOLEANS = {"true": True, "false": False}
_MERGE_KEYS = {"volumeMounts": "mountPath", "ports": "containerPort"}  # otherwise `name`


def typed(patch: Mapping[str, Any], at: FieldPath) -> Manifest:
    """Refuse fields that a Pod lacks, and turn text into the numbers and booleans that it has."""
    result: Manifest = _convert(patch, "V1Pod", at)
    return result


def merged(*parts: Manifest) -> Manifest:
    """Objects merge by field, and lists of named objects by name. Changes no argument."""
    return reduce(_merge, parts)


def _merge(base: Any, patch: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(patch, dict):
        both = base | patch
        for key in base.keys() & patch.keys():
            both[key] = _merge(base[key], patch[key], key)
        return both
    if not (isinstance(base, list) and isinstance(patch, list)):
        return patch
    if not all(isinstance(item, dict) for item in base + patch):
        return patch
    key, result = _MERGE_KEYS.get(field, "name"), list(base)
    for item in patch:
        same = (i for i, other in enumerate(result) if key in item and other.get(key) == item[key])
        if (position := next(same, None)) is None:
            result.append(item)
        else:
            result[position] = _merge(result[position], item)
    return result


def _convert(value: object, kind: str, at: FieldPath) -> Any:
    if inner := _LIST.fullmatch(kind):
        if not isinstance(value, list | tuple):
            raise InvalidInput.at(at, f"expected a list (`[a, b]`), not {quoted(value)}")
        return [_convert(item, inner[1], (*at, i)) for i, item in enumerate(value)]
    inner, model = _MAP.fullmatch(kind), getattr(schema, kind, None)
    if inner is None and not hasattr(model, "openapi_types"):
        return _scalar(value, kind, at)
    if not isinstance(value, Mapping):
        raise InvalidInput.at(at, f"expected fields (`name: value`), not {quoted(value)}")
    kinds = dict.fromkeys(value, inner[1]) if inner else _fields(model)
    for key in value:
        if key not in kinds:
            raise InvalidInput.at((*at, key), f"unknown field; {suggestion(str(key), kinds)}")
    return {key: _convert(item, kinds[key], (*at, key)) for key, item in value.items()}


def _fields(model: Any) -> dict[str, str]:
    return {model.attribute_map[name]: kind for name, kind in model.openapi_types.items()}


def _scalar(value: object, kind: str, at: FieldPath) -> str | int | bool:
    if not isinstance(value, str | int | float):
        raise InvalidInput.at(at, f"expected a single value, not {quoted(value)}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if kind == "bool":
        if text.lower() not in _BOOLEANS:
            raise InvalidInput.at(at, f"expected true or false, not {quoted(value)}")
        return _BOOLEANS[text.lower()]
    if kind in ("int", "object") and re.fullmatch(r"-?[0-9]{1,19}", text):
        return int(text, 8 if re.fullmatch(r"0[0-7]+", text) else 10)  # a file mode, as in YAML
    if kind == "int":
        raise InvalidInput.at(at, f"expected a whole number, not {quoted(value)}")
    return text
