"""What the rest of the store asks of SQLite and of PostgreSQL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Table

from muster.model.errors import InvalidInput, Problem, Unavailable
from muster.store.db.sqlite import Sqlite

_POSTGRES_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_NO_EXTRA = "this Muster was installed without PostgreSQL support; add the `postgres` extra"


class Database(Protocol):
    engine: Engine
    name: str  # for messages: it has no password

    def connect(self, *, writing: bool) -> Connection: ...

    def begin(self, connection: Connection, *, writing: bool, timeout: float | None) -> None:
        """Start a transaction. One that only reads sees the database as of one moment."""

    def follow_indexes(self, connection: Connection) -> None:
        """Until this transaction ends, let no join read a whole table."""

    def lock_schema(self, connection: Connection) -> None:
        """Until this writing transaction ends, let nobody else migrate."""

    def load(
        self, connection: Connection, table: Table, batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        """Fill an empty table with rows from another database. New ones are numbered after them."""

    def close(self) -> None: ...

    def has_disk_space(self) -> bool:
        """Whether the ballast, which holds space back for a full disk, is in place."""

    def free_ballast(self) -> bool:
        """Give that space to the database. Returns whether there was any."""


def open_database(location: Path | str) -> Database:
    """`location` is a SQLite file or a postgresql:// URL."""
    scheme, is_url, _ = str(location).partition("://")
    if isinstance(location, Path) or not is_url:
        return Sqlite(Path(location))
    if scheme not in _POSTGRES_SCHEMES:
        message = "give a SQLite file, or a URL such as postgresql://user@host/database"
        raise InvalidInput(Problem(message, source="database"))
    try:
        from muster.store.db.postgres import Postgres
    except ImportError as error:
        raise Unavailable(f"{_NO_EXTRA} ({error})") from None
    return Postgres(location)
