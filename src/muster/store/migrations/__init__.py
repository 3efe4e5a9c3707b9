"""Brings a database to the current schema, in one transaction."""

from __future__ import annotations

import math
import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from muster.model.errors import Unavailable
from muster.store.db.transactions import Transactions
from muster.store.tables import REVISION

VERSION_TABLE = "alembic_version"

_alembic = threading.Lock()  # it keeps the running migration in a global


def migrate(transactions: Transactions) -> None:
    """Any number of servers may call this at once: one migrates, and the others wait for it."""
    database = transactions.database
    with transactions.reading() as connection:
        if known_revision(connection, database.name) == REVISION:
            return
    with transactions.writing(timeout=math.inf) as connection:
        database.lock_schema(connection)
        if known_revision(connection, database.name) != REVISION:
            upgrade(connection)


def revision_of(connection: Connection) -> str | None:
    """None if Muster has never used this database."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return found


def known_revision(connection: Connection, name: str) -> str | None:
    found = revision_of(connection)
    if found is not None and not (found.isdecimal() and len(found) == len(REVISION)):
        raise Unavailable(f"{name} belongs to another program; give Muster a database of its own")
    if found is not None and found > REVISION:
        raise Unavailable(
            f"{name} was written by a newer Muster (format {found}; this one "
            f"reads up to {REVISION}) and was left as it is; upgrade muster-batch"
        )
    return found


def upgrade(connection: Connection, revision: str = REVISION) -> None:
    # Slow to import, and needed only once per upgrade.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic:
        command.upgrade(config, revision)
