"""Backups, and putting them back. A backup is one SQLite file, whichever database it is of.

A file is written under another name and then renamed, and PostgreSQL is written in one
transaction. So whatever fails, and whenever, the target is whole or as it was.
"""

from __future__ import annotations

import dataclasses
import math
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, column, func, select, table, text

from muster.model.errors import Conflict, NotFound, Unavailable
from muster.store.db.copy_database import copy
from muster.store.db.database import Database, open_database
from muster.store.db.sqlite import COMPANIONS, Sqlite
from muster.store.db.transactions import Transactions, translating_errors
from muster.store.migrations import VERSION_TABLE, known_revision, upgrade
from muster.store.tables import lease, metadata, replicas

_FINISHED_AT = table("jobs", column("finished_at")).c.finished_at  # as in every format


@dataclass(frozen=True, slots=True)
class Copied:
    source: str
    target: str
    jobs: int
    unfinished: int
    move_aside: Path | None = None  # the file that was there before


@dataclass(frozen=True, slots=True)
class _Source:
    database: Database
    connection: Connection  # which sees one moment
    revision: str

    def copied_to(self, target: str) -> Copied:
        with translating_errors("read", self.database.name):
            counts = self.connection.execute(select(func.count(), func.count(_FINISHED_AT)))
            jobs, finished = counts.one()
        return Copied(self.database.name, target, jobs, jobs - finished)


def back_up(location: Path | str, file: Path) -> Copied:
    """Servers may run meanwhile. It changes nothing, and keeps the database's format."""
    if isinstance(location, Path) and _is_part_of(location, file):
        raise Conflict(f"{file} is the database itself; name another file")
    with _opened(location) as source, _draft_of(file) as draft:
        _write_file(source, draft)
        copied = source.copied_to(str(file))
        _rename(draft, file)
    return copied


def restore(file: Path, location: Path | str, *, replace: bool) -> Copied:
    """The caller keeps servers away from a SQLite file. The next one migrates what is restored."""
    if isinstance(location, Path) and _is_part_of(location, file):
        raise Conflict(f"{file} is the database itself; name a backup")
    with _opened(file) as source:
        if (damage := source.connection.scalar(text("PRAGMA quick_check(1)"))) != "ok":
            raise Unavailable(f"{file} is damaged: {damage.splitlines()[-1]}")
        if isinstance(location, str):
            return _restore_postgres(source, location, replace)
        if location.exists() and not replace:
            raise _in_use(str(location))
        with _draft_of(location) as draft:
            _write_file(source, draft)
            copied = source.copied_to(str(location))
            kept = move_aside(location, "replaced")
            _rename(draft, location)
        return dataclasses.replace(copied, move_aside=kept)


def move_aside(path: Path, why: str) -> Path | None:
    """Rename a SQLite file that nobody has open. Its log must not be left to the next one."""
    kept = path.with_name(f"{path.name}.{why}")
    number = 1
    while kept.exists():
        kept = path.with_name(f"{path.name}.{why}-{(number := number + 1)}")
    for suffix in ("", *COMPANIONS):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")
    return kept if kept.exists() else None


@contextmanager
def _opened(location: Path | str) -> Iterator[_Source]:
    if isinstance(location, Path) and not location.is_file():
        raise NotFound(f"there is no file {location}")
    database = (
        Sqlite(location, read_only=True) if isinstance(location, Path) else open_database(location)
    )
    with closing(database), Transactions(database).reading(math.inf) as connection:
        if (revision := known_revision(connection, database.name)) is None:
            raise NotFound(f"{database.name} has nothing of Muster's")
        yield _Source(database, connection, revision)


@contextmanager
def _draft_of(file: Path) -> Iterator[Path]:
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        with translating_errors("write to", str(file)):
            yield draft
    except sqlite3.Error as error:
        raise Unavailable(f"cannot write to {file}: {error}") from error
    finally:
        for suffix in ("", *COMPANIONS):
            if (part := Path(f"{draft}{suffix}")).exists():
                part.unlink()


def _write_file(source: _Source, draft: Path) -> None:
    draft.touch(0o600)
    own = source.connection.connection.driver_connection
    if not isinstance(own, sqlite3.Connection):
        with closing(Sqlite(draft)) as target, target.engine.connect() as writing:
            writing.exec_driver_sql("PRAGMA journal_mode = OFF")  # a draft is never rolled back
            target.begin(writing, writing=True, timeout=None)
            copy(source.database, source.connection, target, writing, source.revision)
            writing.commit()
    with closing(sqlite3.connect(draft)) as file:
        if isinstance(own, sqlite3.Connection):
            own.backup(file)  # page by page, which is far quicker
        file.execute("PRAGMA journal_mode = DELETE")  # one file, which read-only media can hold
    _sync(draft)


def _restore_postgres(source: _Source, url: str, replace: bool) -> Copied:
    from muster.store.db.lease import any_present  # slow to import

    with closing(open_database(url)) as target, Transactions(target).writing(math.inf) as writing:
        target.lock_schema(writing)  # for which a server that starts now waits
        term = 0
        if known_revision(writing, target.name) is not None:
            if not replace:
                raise _in_use(target.name)
            upgrade(writing)
            if (replica := any_present(writing)) is not None:
                raise Conflict(f"the replica at {replica} uses {target.name}; stop all replicas")
            term = writing.execute(select(lease.c.term)).scalar_one()
            metadata.drop_all(writing)
            writing.execute(text(f"DROP TABLE {VERSION_TABLE}"))
        copy(source.database, source.connection, target, writing, source.revision)
        upgrade(writing)
        # A leader from before, which was only paused, must find its term over.
        later = func.greatest(lease.c.term, term) + 1
        writing.execute(lease.update().values(term=later, holder="", expires_at=0))
        writing.execute(replicas.delete())
        return source.copied_to(target.name)


def _in_use(name: str) -> Conflict:
    return Conflict(f"Muster has used {name} already; add --replace to give up all that it holds")


def _is_part_of(database: Path, file: Path) -> bool:
    return str(file.resolve()) in (f"{database.resolve()}{end}" for end in ("", *COMPANIONS))


def _rename(draft: Path, file: Path) -> None:
    draft.replace(file)
    _sync(file.parent)


def _sync(path: Path) -> None:
    """So that it survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
