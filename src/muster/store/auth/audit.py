"""The audit log. Entries are appended, and deleted once they are old, but never changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from muster.store.db import bulk
from muster.store.db.row_codec import RowCodec
from muster.store.db.transactions import Transactions
from muster.store.tables import audit

_DELETE_BATCH_SIZE = 10_000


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


_CODEC = RowCodec(AuditRecord, audit)


class AuditLog:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def add(self, entries: Sequence[AuditRecord]) -> None:
        with self._transactions.writing() as connection:
            bulk.insert(connection, audit, _CODEC.write(entries))

    def page(
        self, equal: Mapping[str, str | None], since: float, before: int | None, limit: int
    ) -> tuple[list[AuditRecord], int | None]:
        """Entries, newest first, and the next page's `before`. `equal` filters by column."""
        filters = [audit.c[column] == value for column, value in equal.items() if value is not None]
        filters += [] if before is None else [audit.c.seq < before]
        query = select(audit).where(audit.c.at >= since, *filters).order_by(audit.c.seq.desc())
        with self._transactions.reading() as connection:
            found = connection.execute(query.limit(limit + 1)).mappings().all()
        entries = [
            AuditRecord(**{name: row[name] for name in AuditRecord.__slots__})
            for row in found[:limit]
        ]
        return entries, found[limit - 1]["seq"] if len(found) > limit else None

    def delete_before(self, cutoff: float) -> bool:
        """Deletes one batch. Returns whether more may be left."""
        old = select(audit.c.seq).where(audit.c.at < cutoff).limit(_DELETE_BATCH_SIZE)
        with self._transactions.writing() as connection:
            deleted = connection.execute(audit.delete().where(audit.c.seq.in_(old))).rowcount
        return deleted == _DELETE_BATCH_SIZE
