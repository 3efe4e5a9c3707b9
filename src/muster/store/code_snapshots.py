"""Snapshots of code, for whichever replica leads when a job starts."""

from __future__ import annotations

import time
from itertools import count
from typing import BinaryIO

from sqlalchemy import Connection, select

from muster.model.units import MIB
from muster.store.db import bulk
from muster.store.db.transactions import Transactions
from muster.store.tables import jobs, snapshot_holds, snapshot_parts, snapshots

_PART = 4 * MIB
_TIMEOUT = 60.0


class CodeSnapshots:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def touch(self, digest: str) -> bool:
        with self._transactions.writing() as connection:
            return _touch(connection, digest)

    def put(self, digest: str, file: BinaryIO) -> None:
        with self._transactions.writing(_TIMEOUT) as connection:
            # This locks the row, so that a second upload waits and then finds the parts.
            bulk.upsert(connection, snapshots, [{"digest": digest, "used_at": time.time()}])
            first = select(snapshot_parts.c.number).where(snapshot_parts.c.digest == digest)
            if connection.scalar(first.limit(1)) is None:
                for number, part in enumerate(iter(lambda: file.read(_PART), b"")):
                    row = {"digest": digest, "number": number, "content": part}
                    connection.execute(snapshot_parts.insert(), row)

    def get(self, digest: str, file: BinaryIO) -> None:
        parts = select(snapshot_parts.c.content).where(snapshot_parts.c.digest == digest)
        with self._transactions.reading(_TIMEOUT) as connection:
            for number in count():
                if not (part := connection.scalar(parts.where(snapshot_parts.c.number == number))):
                    break
                file.write(part)

    def hold(self, holder: str, digest: str | None) -> bool:
        """Whether there is such a snapshot. With None, the holder has none from now on."""
        with self._transactions.writing() as connection:
            if digest is None:
                connection.execute(snapshot_holds.delete().where(snapshot_holds.c.holder == holder))
                return False
            if found := _touch(connection, digest):
                row = {"holder": holder, "job": holder.partition("@")[0], "digest": digest}
                bulk.upsert(connection, snapshot_holds, [row | {"since": time.time()}])
            return found

    def holds(self) -> dict[str, str]:
        with self._transactions.reading() as connection:
            return {row.holder: row.digest for row in connection.execute(select(snapshot_holds))}

    def is_named(self, digest: str) -> bool:
        """Whether any stored job was submitted with it."""
        with self._transactions.reading() as connection:
            return bool(
                connection.scalar(select(jobs.c.code).where(jobs.c.code == digest).limit(1))
            )

    def drop_unused(self, before: float) -> None:
        """A hold is made before its job is stored, so it too must be old to go."""
        holds = snapshot_holds.c
        unfinished = select(jobs.c.id).where(jobs.c.id == holds.job, jobs.c.finished_at.is_(None))
        held = select(holds.holder).where(holds.digest == snapshots.c.digest)
        with self._transactions.writing(_TIMEOUT) as connection:
            connection.execute(
                snapshot_holds.delete().where(holds.since < before, ~unfinished.exists())
            )
            named = select(jobs.c.code).where(jobs.c.code == snapshots.c.digest)
            unused = snapshots.c.used_at < before, ~held.exists(), ~named.exists()
            connection.execute(snapshots.delete().where(*unused))


def _touch(connection: Connection, digest: str) -> bool:
    touch = snapshots.update().where(snapshots.c.digest == digest).values(used_at=time.time())
    return bool(connection.execute(touch).rowcount)
