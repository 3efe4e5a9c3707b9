"""Who held what, by the hour. It names no job, and so outlives them.

The control loop commits charges with the ends that caused them, as one row of a journal. A worker
adds them to the sums later. A report reads the sums, the journal and the live attempts in one
snapshot, so it counts every second once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    false,
    func,
    or_,
    select,
)

from muster.model.usage import ledger
from muster.model.usage.ledger import DAY, HOUR, SPANS, Charge, LedgerKey, Sums
from muster.store.db import bulk
from muster.store.db.columns import storable
from muster.store.db.transactions import Transactions
from muster.store.tables import gpu_models, queue_usage, usage, usage_journal
from muster.store.usage import pending_usage
from muster.store.usage.pending_usage import Totals, Wanted

TIMEOUT = 60.0
_BATCH_SIZE = 500  # rows of the journal

_Query = Select[*tuple[Any, ...]]


def journal_rows(charges: Sequence[Charge]) -> list[dict[str, Any]]:
    try:
        return [{"charges": msgspec.msgpack.encode(charges)}] if charges else []
    except UnicodeEncodeError:  # an account's name may be any bytes
        return journal_rows([charge._replace(user=storable(charge.user)) for charge in charges])


def add(connection: Connection, hourly: Mapping[LedgerKey, Sums]) -> None:
    for table, spans in ((usage, SPANS), (queue_usage, SPANS[1:])):
        whose = attrgetter(*table.primary_key.columns.keys()[2:])
        rows: dict[tuple[object, ...], list[Sums]] = defaultdict(list)
        for entry, sums in hourly.items():
            for span in spans:
                rows[span, ledger.floor(entry.at, span), *whose(entry)].append(sums)
        names = table.c.keys()
        values = [dict(zip(names, key + Sums.of(some), strict=True)) for key, some in rows.items()]
        bulk.add_to(connection, table, values)


class Ledger:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def gpu_models(self) -> dict[str, str]:
        with self._transactions.reading() as connection:
            return {row.node: row.model for row in connection.execute(select(gpu_models))}

    def note_gpu_models(self, by_node: Mapping[str, str]) -> None:
        with self._transactions.writing() as connection:
            rows = [{"node": node, "model": model} for node, model in by_node.items()]
            bulk.upsert(connection, gpu_models, rows)

    def settle(self, now: float) -> bool:
        """Move the oldest charges from the journal to the sums. Are there more?"""
        oldest = select(usage_journal).order_by(usage_journal.c.seq).limit(_BATCH_SIZE)
        with self._transactions.reading() as connection:
            entries = connection.execute(oldest).all()
            charges = [c for entry in entries for c in pending_usage.decode_charges(entry.charges)]
            models = pending_usage.gpu_models_of(connection, charges)
        if not entries:
            return False
        hourly = pending_usage.summed(charges, models, HOUR)
        taken = usage_journal.delete().where(usage_journal.c.seq.in_([e.seq for e in entries]))
        too_old = ledger.floor(now - ledger.KEEP_HOURS_FOR, DAY) - DAY
        with self._transactions.writing() as connection:
            if connection.execute(taken).rowcount != len(entries):
                connection.rollback()  # an earlier leader has just settled some of them
                return True
            add(connection, hourly)
            connection.execute(usage.delete().where(usage.c.span == HOUR, usage.c.at < too_old))
        return len(entries) == _BATCH_SIZE

    def between(
        self,
        period: tuple[int, int],
        now: float,
        *,
        daily: bool = False,
        wanted: Wanted = lambda user, queue: True,
    ) -> Totals:
        """For a period that `ledger.widen` gave. Unless `daily`, each key's `at` is 0."""
        groups: list[ColumnElement[Any]] = [usage.c.user, usage.c.queue, usage.c.gpu_model]
        groups += [(usage.c.at - usage.c.at % DAY).label("day")] if daily else []
        query = totals(usage, period, *groups, longest=DAY if daily else SPANS[-1])
        with self._transactions.reading(TIMEOUT) as connection:
            settled = connection.execute(query).all()
            charges = pending_usage.in_journal(connection) + pending_usage.of_live_attempts(
                connection, now
            )
            models = pending_usage.gpu_models_of(connection, charges)
        charges = pending_usage.inside(charges, period, wanted)
        found = pending_usage.summed(charges, models, DAY if daily else None)
        for row in settled:
            if wanted(row.user, row.queue):
                entry = LedgerKey(row.day if daily else 0, row.user, row.queue, row.gpu_model)
                found[entry] = found[entry].plus(row[-len(Sums._fields) :])
        return dict(found)

    def of_job(self, job: str, now: float) -> Totals:
        """What its attempts have held so far."""
        with self._transactions.reading() as connection:
            charges = pending_usage.of_job(connection, job, now)
            models = pending_usage.gpu_models_of(connection, charges)
        return dict(pending_usage.summed(charges, models, None))


def totals(
    table: Table, period: tuple[int, int], *groups: ColumnElement[Any], longest: int = SPANS[-1]
) -> _Query:
    """The groups' sums in `usage` or `queue_usage`, from as few rows as cover the period."""
    runs = ledger.cover(*period, [span for span in SPANS if span <= longest])
    covered = [and_(table.c.span == s, table.c.at >= a, table.c.at < b) for s, a, b in runs]
    return sums_by(table, *groups).where(or_(false(), *covered))


def sums_by(table: Table, *groups: ColumnElement[Any]) -> _Query:
    return select(*groups, *(func.sum(table.c[name]) for name in Sums._fields)).group_by(*groups)
