"""Records to columns and back. A column at a time, so that the loops run in C."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from enum import Enum
from functools import cache, partial
from itertools import repeat
from operator import attrgetter
from typing import Any, Generic, TypeVar, get_args, get_type_hints

import msgspec
from sqlalchemy import JSON, ColumnElement, Table, Text, cast

from muster.model.resources import decode_resources, encode_resources

T = TypeVar("T")
Columns = dict[str, Sequence[Any]]  # JSON is text here
UNREADABLE = (ValueError, LookupError, TypeError, RecursionError)  # what reading a bad row raises

_encode = msgspec.json.Encoder(enc_hook=encode_resources).encode


class RowCodec(Generic[T]):
    """Keeps each field of a dataclass in the table's column of that name, if there is one.

    A field's annotation says how it is read back. `imports` has the names that annotations
    use and that their module leaves to the type checker.
    """

    def __init__(
        self, record: type[T], table: Table, imports: Mapping[str, Any] | None = None
    ) -> None:
        untyped: Any = record
        self._record = untyped
        self._fields = fields(untyped)
        self._table = table
        self.names = [field.name for field in self._fields if field.name in table.c]
        kinds = get_type_hints(record, localns=imports)
        self._json = {n: kinds[n] for n in self.names if isinstance(table.c[n].type, JSON)}
        self._enums = {n: members for n in self.names if (members := _members(kinds[n]))}

    def selected(self, *others: str) -> list[ColumnElement[Any]]:
        chosen = (self._table.c[name] for name in (*self.names, *others))
        return [cast(c, Text).label(c.name) if isinstance(c.type, JSON) else c for c in chosen]

    def write(self, records: Sequence[T], names: Sequence[str] | None = None) -> Columns:
        names = names or self.names
        columns = transposed(names, map(attrgetter(*names), records))
        for name in self._json.keys() & columns.keys():
            columns[name] = to_json(columns[name])
        return columns

    def read(self, columns: Columns, **others: Callable[[Columns], Iterable[Any]]) -> list[T]:
        """`others` reads the fields that no column of their name gives."""
        arguments = [
            others[field.name](columns)
            if field.name in others
            else self._read_field(field, columns)
            for field in self._fields
        ]
        return list(map(self._record, *arguments))

    def read_each(
        self, columns: Columns, **others: Callable[[Columns], Iterable[Any]]
    ) -> Iterator[tuple[T, str]]:
        """Slowly, for rows that `read` refuses: each with what is wrong with it, if anything.

        A field that cannot be read takes its default, or else is empty.
        """
        for values in zip(*columns.values(), strict=True):
            row, arguments, problem = transposed(columns, [values]), [], ""
            for field in self._fields:
                read = others.get(field.name) or partial(self._read_field, field)
                try:
                    arguments.append(next(iter(read(row))))
                except UNREADABLE as error:
                    problem = problem or f"`{field.name}`: {error}"
                    arguments.append(next(iter(_defaults(field))))
            yield self._record(*arguments), problem

    def _read_field(self, field: Field[Any], columns: Columns) -> Iterable[Any]:
        if field.name not in self.names:
            return _defaults(field)
        values = columns[field.name]
        if field.name in self._json:
            return from_json(values, self._json[field.name], field.default)
        if field.name in self._enums:
            return map(self._enums[field.name].__getitem__, values)
        return values


def _defaults(field: Field[Any]) -> Iterable[Any]:
    if field.default_factory is not MISSING:
        return iter(field.default_factory, None)
    return repeat(() if field.default is MISSING else field.default)


def transposed(names: Iterable[str], rows: Iterable[Sequence[Any]]) -> Columns:
    names = list(names)
    return dict(zip(names, list(zip(*rows, strict=True)) or [()] * len(names), strict=True))


def is_constant(values: Sequence[Any]) -> bool:
    return values[-1] == values[0] and values.count(values[0]) == len(values)


def to_json(values: Sequence[Any]) -> Sequence[str | None]:
    if values and is_constant(values):
        return [json_text(values[0])] * len(values)
    return [*map(json_text, values)]


def json_text(value: object) -> str | None:
    try:
        return None if value is None else _encode(value).decode()
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can carry
        return json.dumps(msgspec.to_builtins(value, enc_hook=encode_resources))


def from_json(texts: Sequence[str | None], kind: Any, default: object = None) -> list[Any]:
    def each(decode: Callable[[str], Any]) -> list[Any]:
        return [default if text is None else decode(text) for text in texts]

    try:
        return each(_decoder(kind))
    except msgspec.DecodeError:
        return each(
            lambda text: msgspec.convert(
                json.loads(text), kind, strict=False, dec_hook=decode_resources
            )
        )


@cache
def _decoder(kind: Any) -> Callable[[str], Any]:
    return msgspec.json.Decoder(kind, dec_hook=decode_resources).decode


def _members(kind: Any) -> dict[str | None, Enum | None]:
    for option in (kind, *get_args(kind)):
        if isinstance(option, type) and issubclass(option, Enum):
            return {None: None} | {member.value: member for member in option}
    return {}
