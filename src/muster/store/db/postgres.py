"""What is particular to PostgreSQL: its URL, and never waiting long for a server that has gone.

No setting, lock or prepared statement outlives its transaction. Behind a pooler such as PgBouncer,
the next transaction gets another session, and someone else gets this one.
"""

from __future__ import annotations

import math
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Table, create_engine, event, func, select
from sqlalchemy.exc import DBAPIError, InvalidatePoolError

from muster.model.errors import InvalidInput, Problem, Unavailable

T = TypeVar("T")

_TIMEOUT = 10.0  # seconds that a statement may take
_GRACE = 2.0  # for a server that lives to say that it has given up
_SCHEMA_LOCK = int.from_bytes(b"muster")
_DEFAULTS = {  # the URL may override each
    "application_name": "muster",
    "connect_timeout": 4,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 3,
    "tcp_user_timeout": 5000,
}
_IDLE_TIMEOUT = 5.0  # a replica that is paused in a transaction must not keep its locks
# An acknowledged job survives a crash. A stricter setting is left as it is.
_DURABLE = """
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_BAD_URL = (
    "cannot read this URL; write postgresql://user:password@host:port/database, "
    "with %40 for an @ in the password, %2F for a / and %25 for a %"
)


class Postgres:
    def __init__(self, url: str) -> None:
        self._settings = _DEFAULTS | _read_url(url)
        self.name = _describe(self._settings)
        self.engine = create_engine(
            "postgresql+psycopg://", pool_size=10, max_overflow=10, pool_timeout=_TIMEOUT
        )
        event.listen(self.engine, "do_connect", self._connect)
        event.listen(self.engine, "checkout", _ping)

    def connect(self, *, writing: bool) -> Connection:
        return self.engine.connect()

    def begin(self, connection: Connection, *, writing: bool, timeout: float | None) -> None:
        driver = connection.connection.driver_connection
        assert isinstance(driver, _TimedConnection)
        driver.timeout = timeout or _TIMEOUT
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writing else 'REPEATABLE READ'}; "
            f"SET LOCAL statement_timeout = {_milliseconds(timeout or _TIMEOUT)}; "
            "SET LOCAL idle_in_transaction_session_timeout = "
            f"{_milliseconds(timeout or _IDLE_TIMEOUT)}; "
            f"SET LOCAL jit = off; {_DURABLE if writing else ''}"
        )

    def follow_indexes(self, connection: Connection) -> None:
        # The planner takes each lookup for a seek on a disk, though recent rows lie together.
        connection.exec_driver_sql(
            "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
        )

    def lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def load(
        self, connection: Connection, table: Table, batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        driver = connection.connection.driver_connection
        assert isinstance(driver, _TimedConnection)
        names = '", "'.join(table.c.keys())
        statement = f'COPY "{table.name}" ("{names}") FROM STDIN'
        try:
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                for rows in batches:
                    for row in rows:
                        copy.write_row(tuple(row))
        except psycopg.Error as error:
            raise DBAPIError(statement, None, error) from error
        if (serial := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, serial.name)
            connection.execute(select(func.setval(sequence, func.max(serial))))
        connection.exec_driver_sql(f'ANALYZE "{table.name}"')

    def close(self) -> None:
        self.engine.dispose()

    def has_disk_space(self) -> bool:
        return True

    def free_ballast(self) -> bool:
        return False

    def _connect(self, _dialect: object, _record: object, _: object, given: dict[str, Any]) -> Any:
        options: dict[str, Any] = given | self._settings | {"client_encoding": "UTF8"}
        # With autocommit, `begin` sends BEGIN and its settings in one round trip.
        connection = _TimedConnection.connect(autocommit=True, prepare_threshold=None, **options)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise Unavailable(
                f"{self.name} has the encoding {encoding}; "
                "create it with ENCODING 'UTF8' TEMPLATE template0"
            )
        return connection


class _TimedConnection(psycopg.Connection[Any]):
    """Gives up on a silent server. TCP's timeouts miss one that is frozen, or behind a proxy."""

    timeout = _TIMEOUT
    is_new = True

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        limit, heard = self.timeout + _GRACE, time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > limit:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer for {limit:g} seconds")
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


def _ping(connection: _TimedConnection, *_: object) -> None:
    if connection.is_new:
        connection.is_new = False
        return
    connection.timeout = 0
    try:
        connection.execute("")
    except psycopg.Error as error:
        raise InvalidatePoolError from error  # the pool then makes all its connections anew
    connection.timeout = _TIMEOUT


def _milliseconds(timeout: float) -> int:
    return 0 if math.isinf(timeout) else math.ceil(timeout * 1000)


def _read_url(url: str) -> dict[str, Any]:
    """By libpq, so that several hosts, sslmode and the like mean what they mean to psql."""
    rest = url.partition("://")[2]
    try:
        settings = conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, UnicodeError):  # its message quotes the URL
        settings = None
    # A bare @ or / ends the password early, and the rest would be shown as a host or a database.
    if settings is None or any("@" in str(settings.get(k)) for k in ("host", "port", "dbname")):
        raise InvalidInput(Problem(_BAD_URL, source="database"))
    return settings


def _describe(settings: dict[str, Any]) -> str:
    user = f"{settings['user']}@" if "user" in settings else ""
    port = f":{settings['port']}" if "port" in settings else ""
    return f"postgresql://{user}{settings.get('host', '')}{port}/{settings.get('dbname', '')}"
