"""Copies all of one database into another, of either kind.

The tables are those that the migrations make, up to the source's format. So a new table needs no
word here, and a database can be copied before it is upgraded.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import JSON, Connection, LargeBinary, MetaData, Table, Text, cast, inspect, select

from muster.store.db.database import Database
from muster.store.db.transactions import translating_errors
from muster.store.migrations import VERSION_TABLE, upgrade

_BATCH_SIZE = 2000  # rows
_BLOB_BATCH_SIZE = 20


def copy(
    source: Database, reading: Connection, target: Database, writing: Connection, revision: str
) -> None:
    """Within those two transactions. The target must have none of Muster's tables."""
    others = {*inspect(writing).get_table_names(), VERSION_TABLE}
    upgrade(writing, revision)
    schema = MetaData()
    schema.reflect(writing, only=lambda name, _: name not in others)
    for table in reversed(schema.sorted_tables):
        writing.execute(table.delete())  # what the migrations begin it with
    for table in schema.sorted_tables:
        target.load(writing, table, _rows(source, reading, table))


def _rows(source: Database, reading: Connection, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
    """JSON stays text, so that not a character of it changes."""
    columns = (cast(c, Text).label(c.name) if isinstance(c.type, JSON) else c for c in table.c)
    at_once = (
        _BLOB_BATCH_SIZE if any(isinstance(c.type, LargeBinary) for c in table.c) else _BATCH_SIZE
    )
    query = select(*columns).execution_options(yield_per=at_once)
    with translating_errors("read", source.name), reading.execute(query) as found:
        yield from found.partitions()
