"""Writes or finds many rows in one statement.

Row by row, a driver would spend more time on each than the database does, and would give up and
wait for the interpreter's lock each time. A column that has one value in all rows is sent once.
PostgreSQL's COPY costs this process about three times as much a row, and saves the database little.
The driver's pipeline mode saves under a tenth of the time that a large commit's writes take.
`upsert` and `add_to` write rows in the order of the key, so that two writers cannot deadlock.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import chain
from operator import add, itemgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, Dialect, Table
from sqlalchemy.dialects import sqlite

from muster.store.db.columns import Text, storable
from muster.store.db.row_codec import Columns, is_constant, transposed

_MAX_PARAMETERS = 4000  # SQLite's driver keeps the last 128 statements, however large
# A plan that suited a table while it was small would be kept as it grows.
_BY_INDEX = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"


@dataclass(slots=True)
class _Rows:
    terms: dict[str, str]  # the SQL for each column's value
    source: str  # the FROM clause that the terms need
    parameters: tuple[Any, ...]  # for the terms, and then for the source


def insert(connection: Connection, table: Table, columns: Columns, ending: str = "") -> None:
    for rows in _as_sql(connection.dialect, table, columns, [next(iter(columns))]):
        names, values = '", "'.join(rows.terms), ", ".join(rows.terms.values())
        statement = f'INSERT INTO {table.name} ("{names}") SELECT {values} {rows.source}'
        connection.exec_driver_sql(statement + ending, rows.parameters)


def put(connection: Connection, table: Table, columns: Columns) -> None:
    """The first column is the key, and a row that has it already is changed."""
    key, *others = columns
    insert(connection, table, columns, on_conflict([key], {n: f'excluded."{n}"' for n in others}))


def on_conflict(key: Sequence[str], changes: Mapping[str, str]) -> str:
    """An `ending` for `insert`. `changes` has the SQL for each column's new value."""
    names, settings = '", "'.join(key), ", ".join(f'"{n}" = {sql}' for n, sql in changes.items())
    # Without a WHERE, SQLite would take the ON for that of a join.
    return f' WHERE true ON CONFLICT ("{names}") DO UPDATE SET {settings}'


def update(connection: Connection, table: Table, key: Sequence[str], columns: Columns) -> None:
    for rows in _as_sql(connection.dialect, table, columns, key):
        changes = ", ".join(f'"{n}" = {term}' for n, term in rows.terms.items() if n not in key)
        match = " AND ".join(f'"{name}" = {rows.terms[name]}' for name in key)
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(_BY_INDEX)
        statement = f"UPDATE {table.name} SET {changes} {rows.source} WHERE {match}"
        connection.exec_driver_sql(statement, rows.parameters)


def matching(
    connection: Connection, table: Table, keys: Columns, wanted: Sequence[str]
) -> list[Sequence[Any]]:
    """The rows that have any of these keys, for which there must be an index."""
    found: list[Sequence[Any]] = []
    names = ", ".join(f'"{name}"' for name in wanted)
    for rows in _as_sql(connection.dialect, table, keys, [*keys]):
        match = " AND ".join(f'"{name}" = {term}' for name, term in rows.terms.items())
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(_BY_INDEX)
        statement = f"SELECT {names} {rows.source} CROSS JOIN {table.name} WHERE {match}"
        found += connection.exec_driver_sql(statement, rows.parameters)
    return found


def _as_sql(
    dialect: Dialect, table: Table, columns: Columns, key: Sequence[str]
) -> Iterator[_Rows]:
    """The columns of `key` are sent for each row, even if they are the same in all."""
    if not columns[key[0]]:
        return
    constant: dict[str, Any] = {}
    varying: Columns = {}
    texts = _text_columns(table)
    for name, values in columns.items():
        if name in key or not is_constant(values):
            varying[name] = _all_storable(values) if name in texts else values
        elif isinstance(value := values[0], Enum):
            constant[name] = value.value
        else:
            constant[name] = storable(value) if value and name in texts else value
    if dialect.name == "postgresql":
        yield _for_postgres(_types(dialect, table), constant, varying)
    else:
        yield from _for_sqlite(constant, varying)


def _for_sqlite(constant: dict[str, Any], varying: Columns) -> Iterator[_Rows]:
    given = {name: value for name, value in constant.items() if value is not None}
    terms = dict.fromkeys(constant, "NULL") | dict.fromkeys(given, "?")
    terms |= {name: f"column{number}" for number, name in enumerate(varying, 1)}
    rows, row = list(zip(*varying.values(), strict=True)), f"({','.join('?' * len(varying))})"
    at_once = _MAX_PARAMETERS // len(varying)
    for start in range(0, len(rows), at_once):
        some = rows[start : start + at_once]
        source = f"FROM (VALUES {','.join([row] * len(some))})"
        yield _Rows(terms, source, (*given.values(), *chain.from_iterable(some)))


def _for_postgres(types: dict[str, str], constant: dict[str, Any], varying: Columns) -> _Rows:
    terms = {name: "NULL" if value is None else "%s" for name, value in constant.items()}
    terms |= {name: f"column{number}" for number, name in enumerate(varying)}
    arrays = ", ".join(["json_array_elements_text(%s::json)"] * len(varying))
    source = f"FROM ROWS FROM ({arrays}) AS given({', '.join(terms[name] for name in varying)})"
    given = [value for value in constant.values() if value is not None]
    given += (msgspec.json.encode(values).decode() for values in varying.values())
    return _Rows(
        {name: f"{term}::{types[name]}" for name, term in terms.items()}, source, (*given,)
    )


def _all_storable(texts: Sequence[str | None]) -> Sequence[str | None]:
    together = "".join(filter(None, texts))
    return texts if storable(together) == together else [t and storable(t) for t in texts]


@cache
def _text_columns(table: Table) -> frozenset[str]:
    return frozenset(column.name for column in table.c if isinstance(column.type, Text))


@cache
def _types(dialect: Dialect, table: Table) -> dict[str, str]:
    return {
        column.name: column.type.compile(dialect).partition(" COLLATE")[0] for column in table.c
    }


def add_to(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """The key has several columns, and every other one is a sum."""
    key = table.primary_key.columns.keys()
    sums = [column.name for column in table.c if not column.primary_key]
    merged: dict[tuple[Any, ...], tuple[float, ...]] = {}  # a statement may change a row only once
    for whose, more in zip(map(itemgetter(*key), rows), map(itemgetter(*sums), rows), strict=True):
        merged[whose] = (*map(add, merged[whose], more),) if whose in merged else more
    columns = transposed(key + sums, (whose + merged[whose] for whose in sorted(merged)))
    changes = {name: f'{table.name}."{name}" + excluded."{name}"' for name in sums}
    insert(connection, table, columns, on_conflict(key, changes))


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if not rows:
        return
    insert: Any = sqlite.insert
    if connection.dialect.name == "postgresql":
        from sqlalchemy.dialects.postgresql import insert  # a private server never needs it
    statement = insert(table)
    values = {c.name: statement.excluded[c.name] for c in table.c if not c.primary_key}
    key = table.primary_key.columns.keys()
    ordered = sorted(rows, key=itemgetter(*key))
    connection.execute(statement.on_conflict_do_update(index_elements=key, set_=values), ordered)
