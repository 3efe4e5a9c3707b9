"""Connections whose failures are told in the user's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, exc

from muster.model.errors import Busy, Unavailable
from muster.store.db.database import Database


class Transactions:
    """`timeout` is how many seconds PostgreSQL may take over a statement, if not the usual."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # Runs first in each transaction that changes jobs, and raises to prevent it.
        self.guard: Callable[[Connection], None] | None = None

    def reading(self, timeout: float | None = None) -> AbstractContextManager[Connection]:
        return self._transaction("read", False, timeout)

    def writing(self, timeout: float | None = None) -> AbstractContextManager[Connection]:
        return self._transaction("write to", True, timeout)

    @contextmanager
    def guarded(self) -> Iterator[Connection]:
        """For what only the leader may write."""
        with self.writing() as connection:
            if self.guard:
                self.guard(connection)
            yield connection

    @contextmanager
    def _transaction(
        self, action: str, writing: bool, timeout: float | None
    ) -> Iterator[Connection]:
        database = self.database
        with (
            translating_errors(action, database.name),
            database.connect(writing=writing) as connection,
        ):
            database.begin(connection, writing=writing, timeout=timeout)
            yield connection
            if writing:
                connection.commit()


@contextmanager
def translating_errors(action: str, name: str) -> Iterator[None]:
    try:
        yield
    except exc.DBAPIError as error:
        # Further lines are hints for a person at psql, or quote the rows.
        cause = str(error.orig).partition("\n")[0]
        # Unlike a file, a database server comes back by itself.
        is_away = error.connection_invalidated or isinstance(error, exc.OperationalError)
        kind = Busy if is_away and name.startswith("postgresql:") else Unavailable
        raise kind(f"cannot {action} {name}: {cause}") from error
    except exc.TimeoutError as error:
        raise Busy(f"cannot {action} {name}: all connections are busy") from error
    except OSError as error:
        raise Unavailable(f"cannot {action} {name}: {error.strerror}") from error
