"""Reads another system's file field by field, and tracks which fields were read.

A field that the importer does not read is refused, unless it is known to be harmless. A value that
it does read remembers its field, so a later validation error points at the line in the file.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, TypeVar, cast, overload

from muster.formats.parsing.document import TRUNCATED_HINT, UNRENDERED_HINT, Document
from muster.formats.parsing.harmless import why_harmless
from muster.model.errors import FieldPath, InvalidInput, Problem, quoted, suggestion

T = TypeVar("T")
Fields = dict[str, Any]

_PLACEHOLDER = re.compile(r"\{\{.*\}\}|\{%|\$\{\w+.*\}|<<?[A-Za-z][\w -]*>>?")
_HELM = re.compile(r"\{\{-?\s*(\$?\.(Values|Release|Chart)\b|include\s)")
_MAX_PROBLEMS = 20
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Located:
    origin: Field


_LOCATED: dict[type, type] = {
    kind: type(f"Located{kind.__name__.title()}", (_Located, kind), {})
    for kind in (str, int, float)
}


class FieldReader:
    """Tracks the fields of one document that were read."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.priorities: Mapping[str, int] = {}  # of the file's PriorityClasses, by name
        self.objects: Sequence[Any] = ()  # all of the file's, as plain data
        self.root = Field(self, (), document.data)
        self._roots = [self.root]
        self.used: set[FieldPath] = set()
        self.asked: dict[FieldPath, set[str]] = defaultdict(set)
        self.explicit_warnings: list[Problem] = []

    def made_up(self, parent: Field, name: str, value: object) -> Field:
        """A field that is put together from others. It too must be read whole."""
        self._roots.append(Field(self, (*parent.path, name), value))
        return self._roots[-1]

    def warnings(self) -> list[Problem]:
        """In the order of the file. Raises InvalidInput for the unread fields that may matter."""
        opened = {path[:n] for path in (*self.used, *self.asked) for n in range(len(path) + 1)}
        found, refused = dict.fromkeys(self.explicit_warnings), []
        for field in (each for root in self._roots for each in self._unread(root, opened)):
            if why := why_harmless(field.path):
                found[field.problem(f"is ignored: {why}")] = None
            else:
                refused.append(
                    field.problem(f"is not a field that Muster reads; {self._fix(field)}")
                )
        if refused:
            raise InvalidInput(*refused[:_MAX_PROBLEMS])
        return sorted(found, key=lambda problem: problem.line or 0)

    def unread_in(self, parent: Field) -> list[Field]:
        """Its fields that nothing has asked for."""
        return [each for each in parent.children() if each.path[-1] not in self.asked[parent.path]]

    def _unread(self, field: Field, opened: set[FieldPath]) -> Iterator[Field]:
        if field.path in self.used or not field:
            return
        if field.path in opened:
            for child in field.children():
                yield from self._unread(child, opened)
        else:
            yield field

    def _fix(self, field: Field) -> str:
        name, parent = str(field.path[-1]), field.path[:-1]
        close = get_close_matches(name[:100], sorted(self.asked[parent] - {name}), 1, 0.8)
        return f"did you mean {close[0]!r}?" if close else "check its place, or remove it"


@dataclass(frozen=True, slots=True)
class Field:
    """A place in a document. It is false if nothing is written there."""

    reader: FieldReader
    path: FieldPath
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None and self.value != {} and self.value != []

    def __getitem__(self, key: str) -> Field:
        self.reader.asked[self.path].add(key)
        return Field(self.reader, (*self.path, key), self._mapping().get(key))

    def required(self) -> Field:
        if self or self.value == {}:
            return self
        lines, parent = self.reader.document.lines, self.path[:-1]
        last = max(lines, key=lambda path: (lines[path], len(path)), default=None)
        siblings = [str(path[-1]) for path in lines if path and path[:-1] == parent]
        if close := get_close_matches(str(self.path[-1]), set(siblings) - {self.path[-1]}, 1, 0.8):
            raise self.error(f"is required; is {close[0]!r} meant for it?")
        below = last[len(parent) :] if last and last[: len(parent)] == parent else None
        at_the_end = below is not None and (len(below) <= 1 or below[0] == "metadata")
        raise self.error("is required" + (f"; {TRUNCATED_HINT}" if at_the_end else ""))

    def children(self) -> list[Field]:
        keys: Any = self.value if isinstance(self.value, Mapping) else ()
        keys = range(len(self.value)) if isinstance(self.value, list | tuple) else keys
        return [Field(self.reader, (*self.path, key), self.value[key]) for key in keys]

    def items(self) -> list[Field]:
        if self.value is not None and not isinstance(self.value, list | tuple):
            raise self.error(f"expected a list (`[a, b]`), not {quoted(self.value)}")
        self.reader.asked.setdefault(self.path, set())
        return self.children()

    def entries(self) -> dict[str, Field]:
        self.reader.asked.setdefault(self.path, set())
        return {self[key].located(key): self[key] for key in self._mapping()}

    def raw_text(self) -> str:
        """Free text, such as a command's."""
        if isinstance(self.value, Mapping | list | tuple):
            raise self.error(f"expected a single value, not {quoted(self.value)}")
        text = "" if self.value is None else str(self.value)
        text = text.lower() if isinstance(self.value, bool) else text
        if _HELM.search(text):
            raise self.error(f"has {quoted(text)}; {UNRENDERED_HINT}")
        return self.located(text, used=True)

    def text(self, default: str = "") -> str:
        """A name or an amount, in which a placeholder can only be a mistake."""
        text = self.raw_text()
        if found := _PLACEHOLDER.search(text):
            raise self.error(f"has the placeholder {quoted(found[0])}; {UNRENDERED_HINT}")
        return text or default

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    @overload
    def integer(self, default: int, minimum: int | None = 0, maximum: int = ...) -> int: ...
    @overload
    def integer(
        self, default: None = None, minimum: int | None = 0, maximum: int = ...
    ) -> int | None: ...
    def integer(
        self, default: int | None = None, minimum: int | None = 0, maximum: int = 2**31 - 1
    ) -> int | None:
        if not (text := self.text().removesuffix(".0")):
            return default
        if not _INTEGER.fullmatch(text):
            raise self.error(f"expected a whole number, not {quoted(text)}")
        if minimum is not None and int(text) < minimum:
            raise self.error(f"must be at least {minimum}, not {text}")
        if int(text) > maximum:
            raise self.error(f"must be at most {maximum:,}, not {text}")
        return self.located(int(text))

    def boolean(self, default: bool = False) -> bool:
        text = self.text()
        if text and text.lower() not in _BOOLEANS:
            raise self.error(f"expected true or false, not {quoted(text)}")
        return _BOOLEANS.get(text.lower(), default)

    def choice(self, *known: str, default: str = "") -> str:
        """One of these, whatever its case."""
        text = self.text(default)
        match = next((option for option in known if option.lower() == text.lower()), None)
        if text and match is None:
            raise self.error(f"{quoted(text)} is not known; {suggestion(text, known)}")
        return match or ""

    def copy(self) -> Any:
        """A deep copy, to pass on unchanged."""
        self.skip()
        if isinstance(self.value, Mapping):
            return {
                key: item.copy() for key, item in self.entries().items() if item.value is not None
            }
        if isinstance(self.value, list | tuple):
            return [item.copy() for item in self.items()]
        text = self.raw_text()
        if text in ("true", "false"):
            return text == "true"
        return self.located(int(text)) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else text

    def located(self, value: T, *, used: bool = False) -> T:
        """The value, marked with this field as its origin."""
        if used:
            self.skip()
        kind = next((kind for kind in _LOCATED if isinstance(value, kind)), None)
        if kind is None or isinstance(value, bool):
            return value
        located = _LOCATED[kind](value)
        located.origin = self
        return cast(T, located)

    def skip(self, *keys: str) -> None:
        """Mark this field, or the named children, as read: Muster behaves that way anyway."""
        self.reader.used.update([(*self.path, key) for key in keys] or [self.path])
        if keys:
            self.reader.asked[self.path].update(keys)

    def warn(self, message: str) -> None:
        self.reader.explicit_warnings.append(self.problem(message))

    def ignore(self, why: str) -> None:
        """Name it in a warning, if it is written."""
        self.skip()
        if self:
            self.warn(f"is ignored: {why}")

    def refuse(self, why: str) -> None:
        """For a field that cannot be ignored without changing the result."""
        if self:
            raise self.error(f"cannot be honoured: {why}")

    def error(self, message: str) -> InvalidInput:
        return InvalidInput(self.problem(message))

    def problem(self, message: str) -> Problem:
        return self.reader.document.locate(Problem(message, self.path))

    def _mapping(self) -> Mapping[str, Any]:
        if self.value is not None and not isinstance(self.value, Mapping):
            raise self.error(f"expected fields (`name: value`), not {quoted(self.value)}")
        return self.value or {}


def compact(**fields: Any) -> Fields:
    """The fields that are not empty."""
    return {key: value for key, value in fields.items() if value not in (None, "", {}, [], ())}


def as_document(fields: Fields, fallback: Field) -> Document:
    """Plain data that locates each problem at the field it came from, or else at `fallback`."""
    origins: dict[FieldPath, Field] = {}
    data = _plain(fields, (), origins)
    places = {path: origin.problem("") for path, origin in (origins | {(): fallback}).items()}
    return Document(fallback.reader.document.source, data, {}, places)


def _plain(value: Any, at: FieldPath, origins: dict[FieldPath, Field]) -> Any:
    if isinstance(value, _Located):
        origins[at] = value.origin
        return next(kind(value) for kind in _LOCATED if isinstance(value, kind))
    if not isinstance(value, dict | list):
        return value
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    plain = {}
    for key, item in pairs:
        name = str(key) if isinstance(key, str) else key
        plain[name] = _plain(item, (*at, name), origins)
        if isinstance(key, _Located):
            origins.setdefault((*at, name), key.origin)
    if inner := [origins[*at, key] for key in plain if (*at, key) in origins]:
        origins[at] = _common_ancestor(inner)
    return plain if isinstance(value, dict) else list(plain.values())


def _common_ancestor(fields: list[Field]) -> Field:
    """The innermost field that contains all of these."""
    path = fields[0].path
    for other in fields:
        while other.path[: len(path)] != path:
            path = path[:-1]
    return replace(fields[0], path=path)
