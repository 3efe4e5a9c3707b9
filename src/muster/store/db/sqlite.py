"""What is particular to SQLite: the file, its settings, and space held back for a full disk."""

from __future__ import annotations

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine
from sqlalchemy.exc import DBAPIError

from muster.model.errors import Unavailable
from muster.model.units import MIB

COMPANIONS = ("-wal", "-shm", "-journal")  # the endings of the files beside a database

_BALLAST_SIZE = 4 * MIB
_SPACE_FOR_A_JOB = MIB // 4  # with less, storing one might take the ballast
_CHANGES_PER_CHECKPOINT = 10_000
_TIMEOUT = 30.0  # seconds that a writer waits for another
_SETTINGS = (
    "journal_mode = WAL",  # readers never wait for the control loop, nor it for them
    "synchronous = FULL",  # an acknowledged job survives a power cut
    "foreign_keys = ON",
)
_WRITER_SETTINGS = (
    *_SETTINGS,
    "cache_size = -65536",  # in KiB
    "temp_store = MEMORY",  # or each statement of many rows copies the pages it changes to a file
    "wal_autocheckpoint = 16384",  # pages. A busy commit changes over 1,000, mostly the same ones
)


class Sqlite:
    """Its ballast is a file to delete when the disk fills, so that jobs can still end."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.name = str(path)
        self._path = path
        self._ballast = Path(f"{path}.ballast")
        self._log = Path(f"{path}-wal")
        self._read_only = read_only
        self.engine = self._pool(_SETTINGS, pool_use_lifo=True)
        # Writers queue for one connection, where SQLite would have them sleep and try again. Its
        # cache stays valid too, since only another connection's write empties one.
        self._writer = self._pool(_WRITER_SETTINGS, pool_size=1, max_overflow=0)
        self._file: os.stat_result | None = None  # the one that was opened
        self._checkpoint: threading.Thread | None = None
        self._changes = 0  # how many rows had been changed when it began

    def connect(self, *, writing: bool) -> Connection:
        return (self._writer if writing else self.engine).connect()

    def begin(self, connection: Connection, *, writing: bool, timeout: float | None) -> None:
        if writing:
            self._checkpoint_if_due(connection)
        # The driver would leave reads and schema changes outside any transaction. And a writer
        # that began as a reader would fail, rather than wait, if another had written meanwhile.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
        self._file = _same_file(self._path, self._file)
        if writing:
            connection.info["log"] = _same_file(self._log, connection.info.get("log"))

    def follow_indexes(self, connection: Connection) -> None:
        """It always does."""

    def lock_schema(self, connection: Connection) -> None:
        """There is only ever one writer."""

    def load(
        self, connection: Connection, table: Table, batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        statement = str(table.insert().compile(connection))
        for rows in batches:
            connection.exec_driver_sql(statement, [*map(tuple, rows)])

    def close(self) -> None:
        if self._checkpoint:
            self._checkpoint.join()
        self.engine.dispose()
        self._writer.dispose()

    def has_disk_space(self) -> bool:
        try:
            if not self._ballast.exists() or self._ballast.stat().st_size < _BALLAST_SIZE:
                self._ballast.touch(0o600)
                self._ballast.write_bytes(os.urandom(_BALLAST_SIZE))  # zeros might be compressed
        except OSError:
            self.free_ballast()
            return False
        return shutil.disk_usage(self._path.parent).free >= _SPACE_FOR_A_JOB

    def free_ballast(self) -> bool:
        try:
            self._ballast.unlink()
        except OSError:
            return False
        return True

    def _checkpoint_if_due(self, writer: Connection) -> None:
        """In a thread, so that little is left for the writer when the log reaches its limit."""
        driver = writer.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        is_due = abs(driver.total_changes - self._changes) > _CHANGES_PER_CHECKPOINT
        if is_due and not (self._checkpoint and self._checkpoint.is_alive()):
            self._changes = driver.total_changes
            self._checkpoint = threading.Thread(target=self._copy_log_back, name="checkpoint")
            self._checkpoint.start()

    def _copy_log_back(self) -> None:
        with suppress(DBAPIError, OSError), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def _pool(self, settings: Sequence[str], **options: Any) -> Engine:
        url = URL.create("sqlite", database=str(self._path))
        return create_engine(
            url, creator=lambda: self._open(settings), pool_timeout=_TIMEOUT, **options
        )

    def _open(self, settings: Sequence[str]) -> sqlite3.Connection:
        # Closing a file that is open already would drop SQLite's locks on it.
        if self._file:
            _same_file(self._path, self._file)
        elif not (self._read_only or self._path.exists()):
            self._path.touch(0o600)  # SQLite's other files copy this mode
        uri = f"{self._path.absolute().as_uri()}?mode={'ro' if self._read_only else 'rw'}"
        connection = sqlite3.connect(
            uri, uri=True, timeout=_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            for setting in () if self._read_only else settings:
                _apply(connection, setting)
        except BaseException:
            connection.close()
            raise
        return connection


def _same_file(path: Path, opened: os.stat_result | None) -> os.stat_result | None:
    """SQLite would go on writing to a file that has been deleted, and nobody would find that."""
    with suppress(FileNotFoundError):
        found = path.stat()
        if opened is None or os.path.samestat(found, opened):
            return found
    if opened is None:
        return None
    fix = "run `muster server stop`, and `muster db restore` if you have a backup"
    raise Unavailable(f"{path} was deleted or replaced while the server ran; {fix}")


def _apply(connection: sqlite3.Connection, setting: str) -> None:
    """SQLite does not wait for its lock if two give a new file its journal mode at once."""
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            connection.execute(f"PRAGMA {setting}")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
