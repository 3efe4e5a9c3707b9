"""The queue file in force, for those that have no engine to ask."""

from __future__ import annotations

import json

from sqlalchemy import func, select

from muster.model.queue.spec import QueueConfig
from muster.store.db.transactions import Transactions
from muster.store.tables import queue_files

_NEWEST = select(func.max(queue_files.c.seq))


class QueueFile:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._known: tuple[int | None, QueueConfig] | None = None

    def current(self) -> QueueConfig:
        """The same object for as long as the file stays the same."""
        with self._transactions.reading() as connection:
            newest, known = connection.scalar(_NEWEST), self._known
            if known is None or known[0] != newest:
                query = select(queue_files.c.content).where(queue_files.c.seq == newest)
                content = json.loads(connection.scalar(query) or "{}")
                known = self._known = newest, QueueConfig.model_validate(content)
        return known[1]

    def text(self) -> str | None:
        """As it was written, if that is known."""
        query = select(queue_files.c.text).order_by(queue_files.c.seq.desc()).limit(1)
        with self._transactions.reading() as connection:
            found: str | None = connection.scalar(query)
        return found
