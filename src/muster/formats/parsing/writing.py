"""Writes Muster's fields as readable YAML."""

from __future__ import annotations

from typing import Any

import yaml

_WIDTH = 100
_MAX_INLINE_LENGTH = 72


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def to_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=_WIDTH, allow_unicode=True)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    if text == "on":  # a field's name, and to YAML 1.2 no boolean
        return yaml.ScalarNode("tag:yaml.org,2002:bool", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def _fits_a_line(value: object) -> bool:
    return len(text := repr(value)) <= _MAX_INLINE_LENGTH and "\\n" not in text


def _mapping(dumper: _Dumper, mapping: dict[str, Any]) -> yaml.Node:
    is_top_level = bool(mapping.keys() & {"command", "roles", "queues", "name"})
    inline = _fits_a_line(mapping) and not is_top_level
    return dumper.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=inline)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    words = all(not isinstance(item, dict | list) and "\n" not in str(item) for item in items)
    inline = words and all(len(str(item)) <= _MAX_INLINE_LENGTH for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=inline)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(dict, _mapping)
_Dumper.add_representer(list, _list)
