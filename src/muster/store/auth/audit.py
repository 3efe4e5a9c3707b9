"""The audit trail. Entries are added and, once they are old, deleted; none is ever changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from muster.store.db import bulk
from muster.store.db.row_codec import RowCodec
from muster.store.db.transactions import Transactions
from muster.store.tables import audit

_DELETED_AT_ONCE = 10_000


@dataclass(slots=True)
class AuditRecord:
    at: float
    user: str = ""
    token: str = ""
    address: str = ""
    action: str = ""
    target: str = ""
    detail: str = ""
    status: int = 0


_ENTRY = RowCodec(AuditRecord, audit)


class AuditLog:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def add(self, entries: Sequence[AuditRecord]) -> None:
        with self._transactions.writing() as connection:
            bulk.insert(connection, audit, _ENTRY.write(entries))

    def page(
        self, equal: Mapping[str, str | None], since: float, before: int | None, limit: int
    ) -> tuple[list[AuditRecord], int | None]:
        """Newest first, and the `before` of the next page if any. `equal` has columns' values."""
        wanted = [audit.c[column] == value for column, value in equal.items() if value is not None]
        wanted += [] if before is None else [audit.c.seq < before]
        query = select(audit).where(audit.c.at >= since, *wanted).order_by(audit.c.seq.desc())
        with self._transactions.reading() as connection:
            found = connection.execute(query.limit(limit + 1)).mappings().all()
        entries = [
            AuditRecord(**{name: row[name] for name in AuditRecord.__slots__})
            for row in found[:limit]
        ]
        return entries, found[limit - 1]["seq"] if len(found) > limit else None

    def forget(self, before: float) -> bool:
        """Delete some of those older than this. Returns whether more may be left."""
        old = select(audit.c.seq).where(audit.c.at < before).limit(_DELETED_AT_ONCE)
        with self._transactions.writing() as connection:
            deleted = connection.execute(audit.delete().where(audit.c.seq.in_(old))).rowcount
        return deleted == _DELETED_AT_ONCE
