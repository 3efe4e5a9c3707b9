"""Reads another system's file field by field, and keeps account of what was read.

Whatever a converter does not read is named in a warning, so nothing is dropped in silence. A value
that it does read remembers its field, so that a fault which the model or the server finds later in
the converted job is still shown at the line that the user wrote.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, TypeVar, cast, overload

from muster.formats.parsing.document import CUT_SHORT, UNRENDERED, Document
from muster.model.errors import FieldPath, InvalidInput, Problem, quoted, suggestion

T = TypeVar("T")
Fields = dict[str, Any]

_PLACEHOLDER = re.compile(r"\{\{.*\}\}|\{%|\$\{\w+.*\}|<<?[A-Za-z][\w -]*>>?")
_HELM = re.compile(r"\{\{-?\s*(\$?\.(Values|Release|Chart)\b|include\s)")
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Traced:
    origin: Field


_TRACED: dict[type, type] = {
    kind: type(f"Traced{kind.__name__.title()}", (_Traced, kind), {}) for kind in (str, int, float)
}


class Reader:
    """The account of one document."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.priorities: Mapping[str, int] = {}  # of the file's PriorityClasses, by name
        self.root = Field(self, (), document.data)
        self.used: set[FieldPath] = set()
        self.asked: dict[FieldPath, set[str]] = defaultdict(set)
        self.stated_warnings: list[Problem] = []

    def warnings(self) -> list[Problem]:
        """In the order of the file, with one for each field that has not been read."""
        opened = {path[:n] for path in (*self.used, *self.asked) for n in range(len(path) + 1)}
        found = dict.fromkeys((*self.stated_warnings, *self._left_over(self.root, opened)))
        return sorted(found, key=lambda problem: problem.line or 0)

    def _left_over(self, field: Field, opened: set[FieldPath]) -> Iterator[Problem]:
        if field.path in self.used or not field:
            return
        if field.path in opened:
            for child in field.children():
                yield from self._left_over(child, opened)
            return
        name, parent = str(field.path[-1]), field.path[:-1]
        meant = get_close_matches(name[:100], sorted(self.asked[parent] - {name}), 1, 0.8)
        hint = f"; did you mean {meant[0]!r}?" if meant else ""
        yield field.problem(f"has no counterpart in Muster, and is ignored{hint}")


@dataclass(frozen=True, slots=True)
class Field:
    """A place in a document. It is false if nothing is written there."""

    reader: Reader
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
        at_the_end = last is not None and last[: len(parent)] == parent
        raise self.error("is required" + (f"; {CUT_SHORT}" if at_the_end else ""))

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
        return {self[key].gives(key): self[key] for key in self._mapping()}

    def words(self) -> str:
        """Free text, such as a command's."""
        if isinstance(self.value, Mapping | list | tuple):
            raise self.error(f"expected a single value, not {quoted(self.value)}")
        text = "" if self.value is None else str(self.value)
        text = text.lower() if isinstance(self.value, bool) else text
        if _HELM.search(text):
            raise self.error(f"has {quoted(text)}; {UNRENDERED}")
        return self.gives(text, used=True)

    def text(self, default: str = "") -> str:
        """A name or an amount, in which a placeholder can only be a mistake."""
        text = self.words()
        if found := _PLACEHOLDER.search(text):
            raise self.error(f"has the placeholder {quoted(found[0])}; {UNRENDERED}")
        return text or default

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    @overload
    def whole(self, default: int, least: int | None = 0, most: int = ...) -> int: ...
    @overload
    def whole(self, default: None = None, least: int | None = 0, most: int = ...) -> int | None: ...
    def whole(
        self, default: int | None = None, least: int | None = 0, most: int = 2**31 - 1
    ) -> int | None:
        if not (text := self.text().removesuffix(".0")):
            return default
        if not _WHOLE.fullmatch(text):
            raise self.error(f"expected a whole number, not {quoted(text)}")
        if least is not None and int(text) < least:
            raise self.error(f"must be at least {least}, not {text}")
        if int(text) > most:
            raise self.error(f"must be at most {most:,}, not {text}")
        return self.gives(int(text))

    def flag(self, default: bool = False) -> bool:
        text = self.text()
        if text and text.lower() not in _FLAGS:
            raise self.error(f"expected true or false, not {quoted(text)}")
        return _FLAGS.get(text.lower(), default)

    def choice(self, *known: str, default: str = "") -> str:
        """One of these, whatever its case."""
        text = self.text(default)
        match = next((option for option in known if option.lower() == text.lower()), None)
        if text and match is None:
            raise self.error(f"{quoted(text)} is not known; {suggestion(text, known)}")
        return match or ""

    def copy(self) -> Any:
        """All of it as it is, to be passed on."""
        self.skip()
        if isinstance(self.value, Mapping):
            return {
                key: item.copy() for key, item in self.entries().items() if item.value is not None
            }
        if isinstance(self.value, list | tuple):
            return [item.copy() for item in self.items()]
        text = self.words()
        if text in ("true", "false"):
            return text == "true"
        return self.gives(int(text)) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else text

    def gives(self, value: T, *, used: bool = False) -> T:
        """The value, which now remembers that it came from here."""
        if used:
            self.skip()
        kind = next((kind for kind in _TRACED if isinstance(value, kind)), None)
        if kind is None or isinstance(value, bool):
            return value
        traced = _TRACED[kind](value)
        traced.origin = self
        return cast(T, traced)

    def skip(self, *keys: str) -> None:
        """For what Muster honours without being told: this field, or the named ones of its own."""
        self.reader.used.update([(*self.path, key) for key in keys] or [self.path])

    def warn(self, message: str) -> None:
        self.reader.stated_warnings.append(self.problem(message))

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


def stated(**fields: Any) -> Fields:
    """Those that are not empty."""
    return {key: value for key, value in fields.items() if value not in (None, "", {}, [], ())}


def as_document(fields: Fields, whole: Field) -> Document:
    """Plain data that locates each problem at the field it came from, or else at `whole`."""
    origins: dict[FieldPath, Field] = {}
    data = _untraced(fields, (), origins)
    places = {path: origin.problem("") for path, origin in (origins | {(): whole}).items()}
    return Document(whole.reader.document.source, data, {}, places)


def _untraced(value: Any, at: FieldPath, origins: dict[FieldPath, Field]) -> Any:
    if isinstance(value, _Traced):
        origins[at] = value.origin
        return next(kind(value) for kind in _TRACED if isinstance(value, kind))
    if not isinstance(value, dict | list):
        return value
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    plain = {}
    for key, item in pairs:
        name = str(key) if isinstance(key, str) else key
        plain[name] = _untraced(item, (*at, name), origins)
        if isinstance(key, _Traced):
            origins.setdefault((*at, name), key.origin)
    if inner := [origins[*at, key] for key in plain if (*at, key) in origins]:
        origins[at] = _around(inner)
    return plain if isinstance(value, dict) else list(plain.values())


def _around(fields: list[Field]) -> Field:
    """The smallest field that holds all of these."""
    path = fields[0].path
    for other in fields:
        while other.path[: len(path)] != path:
            path = path[:-1]
    return replace(fields[0], path=path)
