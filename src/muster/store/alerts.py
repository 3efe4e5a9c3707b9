"""Alerts that have yet to be delivered."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import func, select

from muster.store.db.transactions import Transactions
from muster.store.tables import alerts


@dataclass(frozen=True, slots=True)
class Alert:
    url: str
    body: Mapping[str, str]
    raised_at: float


class Outbox:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def due(self, now: float, limit: int) -> dict[int, Alert]:
        query = select(alerts).where(alerts.c.due_at <= now).order_by(alerts.c.due_at).limit(limit)
        with self._transactions.reading() as connection:
            return {r.seq: Alert(r.url, r.body, r.raised_at) for r in connection.execute(query)}

    def next_due(self) -> float | None:
        with self._transactions.reading() as connection:
            earliest: float | None = connection.scalar(select(func.min(alerts.c.due_at)))
        return earliest

    def postpone(self, number: int, until: float) -> None:
        with self._transactions.writing() as connection:
            connection.execute(alerts.update().where(alerts.c.seq == number).values(due_at=until))

    def remove(self, number: int) -> None:
        with self._transactions.writing() as connection:
            connection.execute(alerts.delete().where(alerts.c.seq == number))
