"""Reads YAML or JSON into plain data, and remembers the line of every field.

Scalars stay text, exactly as typed, and the model decides what each one means. So `no`, `010`,
`1.10` and `12:30` reach a command or a variable unchanged, whatever YAML would make of them.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from muster.model.errors import FieldPath, InvalidInput, Problem, path_as_written, quoted
from muster.model.units import MIB, round_bytes

MAX_FILE_SIZE = 4 * MIB
MAX_DEPTH = 100
UNRENDERED_HINT = (
    "is this a template that has not been rendered? Fill it in, as `helm template` does"
)
TRUNCATED_HINT = "the file ends here, so it may have been cut short"
_MAX_ALIASED_VALUES = 1_000_000
_MAX_ALIASED_TEXT = 64 * MIB
_NULLS = ("", "~", "null", "Null", "NULL")
_ARRAY_VALUES = ("array", "grid"), ("array", "list")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class Document:
    source: str
    data: Any
    lines: dict[FieldPath, int]
    origins: dict[FieldPath, Problem] = field(default_factory=dict)
    """For data that was converted: the place in the other system's file of each field."""
    blanks: tuple[FieldPath, ...] = ()
    """The fields that are named, but have nothing after the colon."""

    def locate(self, problem: Problem) -> Problem:
        """Add the file, and the line of the field or of its nearest parent that is written."""
        if problem.source is not None:
            return problem
        path = path_as_written(self.data, problem.path)
        parents = [path[:length] for length in range(len(path), -1, -1)]
        if origin := next(filter(None, map(self.origins.get, parents)), None):
            return replace(origin, message=problem.message)
        line = next((self.lines[parent] for parent in parents if parent in self.lines), None)
        return replace(problem, path=path, source=self.source, line=line)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Point any InvalidInput raised inside, by the model or by the server, into this file."""
        try:
            yield
        except InvalidInput as error:
            raise type(error)(*map(self.locate, error.problems)) from None


def read_document(
    path: str | Path, max_size: int = MAX_FILE_SIZE, *, several_as: str | None = None
) -> Document:
    """Read a file, or standard input for `-`.

    With `several_as`, a file of several YAML documents reads as a list of them in that field.
    """
    return parse_document(*read_source(path, max_size), several_as)


def read_source(path: str | Path, max_size: int = MAX_FILE_SIZE) -> tuple[str, str]:
    """The text of a file, or of standard input for `-`, and its name in messages."""
    source = "<stdin>" if path == "-" else str(path)
    try:
        if path == "-":
            raw = sys.stdin.buffer.read(max_size + 1)
        else:
            with Path(path).open("rb") as file:
                raw = file.read(max_size + 1)
    except OSError as error:
        raise _invalid(source, None, f"cannot read it: {error.strerror}") from None
    if len(raw) > max_size:
        raise _invalid(source, None, f"is larger than the limit of {round_bytes(max_size)}")
    return decode(raw, source), source


def decode(raw: bytes, source: str) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _invalid(source, line, "is not UTF-8 text; save it as UTF-8") from None


def parse_document(text: str, source: str, several_as: str | None = None) -> Document:
    documents = parse_documents(text, source, several=several_as is not None)
    return documents[0] if several_as is None else joined(documents, several_as)


def parse_documents(text: str, source: str, *, several: bool = True) -> list[Document]:
    """Returns at least one document."""
    if _is_json(text):
        text = _json_as_yaml(text)
    builder = _Builder(source)
    documents: list[Document] = []
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            builder.take(event)
            if several and isinstance(event, yaml.DocumentEndEvent):
                documents += builder.finish_document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except yaml.reader.ReaderError as error:
        code = error.character if isinstance(error.character, int) else ord(error.character)
        line = text.count("\n", 0, max(text.find(chr(code)), 0)) + 1
        message = f"has the control character {code:#04x}; remove it, or save the file as UTF-8"
        raise _invalid(source, line, message) from None
    documents += builder.finish_document()
    if not documents:
        raise _invalid(source, None, "is empty")
    return documents


def joined(documents: list[Document], several_as: str) -> Document:
    if len(documents) == 1:
        return documents[0]
    lines = {
        (several_as, position, *path): line
        for position, document in enumerate(documents)
        for path, line in document.lines.items()
    }
    data = {several_as: [document.data for document in documents]}
    return Document(documents[0].source, data, lines)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str, parse_float=str), dict | list)
    except (ValueError, RecursionError):
        return False


def _json_as_yaml(text: str) -> str:
    """Rewrite the JSON that YAML refuses, tabs and surrogate pairs, and keep line numbers."""

    def rewrite(match: re.Match[str]) -> str:
        escaped = json.dumps(json.loads(match[0]), ensure_ascii=False)
        return re.sub(r"[^ -~]", lambda char: f"\\U{ord(char[0]):08x}", escaped)

    return re.sub(r'"(?:[^"\\]++|\\.)*+"', rewrite, text).replace("\t", " ")


@dataclass(slots=True)
class _Value:
    """A value, with its size once aliases are expanded."""

    data: Any
    values: int = 1
    characters: int = 0
    depth: int = 0


@dataclass(slots=True)
class _OpenCollection:
    """A list or mapping whose end has not been read yet."""

    value: _Value
    path: FieldPath
    anchor: str | None
    key: str | None = None  # waits for its value
    merged: dict[str, Any] = field(default_factory=dict)


class _Builder:
    """Builds data from parser events with no recursion, so limits apply before any harm."""

    def __init__(self, source: str) -> None:
        self.root: Any = None
        self.lines: dict[FieldPath, int] = {}
        self._blanks: list[FieldPath] = []
        self._source = source
        self._line = 1
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, _Value] = {}
        self._aliased = _Value(None, 0)

    def take(self, event: yaml.Event) -> None:
        self._line = event.start_mark.line + 1 if event.start_mark else self._line
        tag = getattr(event, "tag", None)
        if tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|map|seq)", tag):
            raise self._error(f"the tag {quoted(tag)} is not supported; put the value in quotes")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and not tag and event.value in _NULLS
            is_null = is_null and not self._expects_key() and not (event.value and self._in_text())
            if is_null and not event.value and self._open and (key := self._open[-1].key):
                self._blanks.append((*self._open[-1].path, key))
            text = None if is_null else event.value
            self._add(_Value(text, characters=len(event.value)), event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._expand(event.anchor or ""), None)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self._open.pop()
            for key, value in ended.merged.items():
                ended.value.data.setdefault(key, value)
            self._add(ended.value, ended.anchor)

    def finish_document(self) -> list[Document]:
        """The document that has been read, unless it is empty. The next may use its anchors."""
        document = Document(self._source, self.root, self.lines, blanks=tuple(self._blanks))
        self.root, self.lines, self._blanks = None, {}, []
        return [] if document.data is None else [document]

    def _begin(self, empty: dict[str, Any] | list[Any], anchor: str | None) -> None:
        if self._expects_key():
            raise self._error(f"a field's name must be text; {UNRENDERED_HINT}")
        self._check_depth(1)
        self._open.append(_OpenCollection(_Value(empty, depth=1), self._mark_next(), anchor))

    def _expand(self, anchor: str) -> _Value:
        if (value := self._anchors.get(anchor)) is None:
            raise self._error(f"*{anchor} names no earlier anchor; if it is text, put it in quotes")
        self._aliased.values += value.values
        self._aliased.characters += value.characters
        if (
            self._aliased.values > _MAX_ALIASED_VALUES
            or self._aliased.characters > _MAX_ALIASED_TEXT
        ):
            raise self._error(
                f"aliases expand to more than the limit of {_MAX_ALIASED_VALUES:,} values "
                f"or {round_bytes(_MAX_ALIASED_TEXT)} of text"
            )
        self._check_depth(value.depth)
        return value

    def _add(self, value: _Value, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value
        if not self._open:
            if value.data is not None:
                self._mark_next()
                self.root = value.data
            return
        parent = self._open[-1]
        parent.value.values += value.values
        parent.value.characters += value.characters
        parent.value.depth = max(parent.value.depth, value.depth + 1)
        if isinstance(parent.value.data, list):
            self._mark_next()
            parent.value.data.append(value.data)
        elif parent.key is None:
            self._take_key(parent, value.data)
        else:
            if parent.key == "<<":
                self._merge(parent, value.data)
            else:
                parent.value.data[parent.key] = value.data
            parent.key = None

    def _take_key(self, parent: _OpenCollection, key: object) -> None:
        if not isinstance(key, str):
            raise self._error("a field's name must be text")
        path = (*parent.path, key)
        if key in parent.value.data:
            raise self._error(f"is given twice, first on line {self.lines[path]}; keep one", path)
        parent.key = key
        self.lines[path] = self._line

    def _merge(self, parent: _OpenCollection, sources: object) -> None:
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self._error("`<<` merges only mappings")
            parent.merged = source | parent.merged

    def _mark_next(self) -> FieldPath:
        """Note the line of the value that comes next, and return its path."""
        path: FieldPath = ()
        if self._open:
            parent = self._open[-1]
            path = (*parent.path, len(parent.value.data) if parent.key is None else parent.key)
        elif self.root is not None:
            raise self._error("a second document starts here; give each its own file")
        self.lines.setdefault(path, self._line)
        return path

    def _expects_key(self) -> bool:
        parent = self._open[-1] if self._open else None
        return parent is not None and isinstance(parent.value.data, dict) and parent.key is None

    def _in_text(self) -> bool:
        """Whether the next value is a variable's or a command's, where `null` is a word."""
        path = self._open[-1].path if self._open else ()
        is_field = path[-2:-1] != ("roles",) and path[-1:] in (("env",), ("command",), ("args",))
        return is_field or any(path[i : i + 2] in _ARRAY_VALUES for i in range(len(path)))

    def _check_depth(self, added: int) -> None:
        if len(self._open) + added > MAX_DEPTH:
            raise self._error(f"is nested deeper than the limit of {MAX_DEPTH} levels")

    def _error(self, message: str, path: FieldPath = ()) -> InvalidInput:
        return InvalidInput(Problem(message, path, self._source, self._line))


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InvalidInput:
    mark = error.problem_mark or error.context_mark
    lines = text.splitlines()
    line = min(mark.line + 1, len(lines)) if mark else 1
    written = lines[line - 1] if lines else ""
    nearby = lines[max(line - 2, 0) : line]  # the parser may notice a fault one line late
    message = f"is not valid YAML or JSON: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 < line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if any(re.search(r"\{\{|\{%", near) for near in nearby):
        message += f"; {UNRENDERED_HINT}"
    elif re.match(r" *\t", written):
        message += "; indent with spaces, not tabs"
    elif written.lstrip().startswith("```"):
        message += "; remove the Markdown fence"
    elif any(near.lstrip().startswith(("//", "/*")) for near in (*lines[:1], *nearby)):
        message += "; a comment starts with `#`"
    elif any("\N{NO-BREAK SPACE}" in near for near in nearby):
        message += "; replace the no-break spaces with plain ones"
    elif re.search(r": +(@|\*[ /])", written):  # as cron lines begin
        message += "; a value cannot start with `*` or `@`, so put it in quotes"
    elif "mapping values" in str(error.problem):
        message += "; check the indentation, and put text that contains `: ` in quotes"
    elif mark is not None and not text[mark.index :].strip():
        message += f"; {TRUNCATED_HINT}"
    return _invalid(source, line, message)


def _invalid(source: str, line: int | None, message: str) -> InvalidInput:
    return InvalidInput(Problem(message, (), source, line))
