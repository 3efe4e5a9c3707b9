"""Use by user or by queue over the last whole days: each one's total, and a few of them by day."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Table, bindparam, select

from muster.model.auth.visibility import Visibility, is_within
from muster.model.usage.ledger import (
    DAY,
    SPANS,
    AllocationSnapshot,
    DailyAllocation,
    LedgerKey,
    Sums,
    floor,
)
from muster.store.db.transactions import Transactions
from muster.store.jobs.visibility import in_queue, within
from muster.store.tables import installation, queue_usage, usage
from muster.store.usage import ledger, pending_usage
from muster.store.usage.pending_usage import Totals

_ROUNDING = 1e-10  # of a sum: what may be left when its parts are taken from it

# Tells what running tasks hold, and calls its argument while the store agrees with that.
Leader = Callable[[Callable[[], object]], AllocationSnapshot]
_Entries = Iterable[tuple[LedgerKey, Sequence[float]]]


@dataclass(frozen=True, slots=True)
class DailyUsage:
    period: tuple[int, int]  # it ends with today
    by: Literal["user", "queue"]
    scope: Visibility
    queue: str = ""  # and those below it

    def read(
        self,
        transactions: Transactions,
        now: float,
        choose: Callable[[Totals], Collection[str]],
        leader: Leader | None,
    ) -> Totals:
        """`choose` gets the period's totals, and names the users or the queues that are to be kept
        apart. All others are summed under an empty name. Without a leader it is much slower."""
        with transactions.reading(ledger.TIMEOUT) as connection:
            if leader:  # a transaction sees the database as of its first query
                held = leader(lambda: connection.scalar(select(installation.c.id)))
                charges = pending_usage.in_journal(connection)
            else:
                held, charges = AllocationSnapshot(now, {}), pending_usage.in_journal(connection)
                charges += pending_usage.of_live_attempts(connection, now)
            charges = pending_usage.inside(charges, self.period, self._wants)
            recent = pending_usage.summed(
                charges, pending_usage.gpu_models_of(connection, charges), DAY
            )
            allocations = [
                (key, allocation)
                for key, allocation in held.allocations.items()
                if key.at < self.period[1] and self._wants(key.user, key.queue)
            ]
            end = min(held.at, self.period[1])
            whole = [*recent.items(), *self._held_in_all(allocations, end)]
            whole = [(self._key(0, getattr(a, self.by), a.gpu_model), s) for a, s in whole]
            apart = set(choose(_gathered([*self._settled_in_all(connection), *whole])))
            settled = [*self._settled_by_day(connection, apart)]
        merged: dict[LedgerKey, DailyAllocation] = defaultdict(DailyAllocation)
        for key, allocation in allocations:
            key = self._kept(key, apart)
            merged[key] = merged[key].plus(allocation)
        days = ((self._kept(key, apart), sums) for key, sums in recent.items())
        return _gathered([*settled, *days, *self._held_by_day(merged.items(), end)])

    def _held_in_all(
        self, allocations: Iterable[tuple[LedgerKey, DailyAllocation]], end: float
    ) -> Iterator[tuple[LedgerKey, Sums]]:
        for key, allocation in allocations:
            start = max(key.at, self.period[0])
            yield key, allocation.over(key.at, start, end, counted=True)

    def _held_by_day(
        self, allocations: Iterable[tuple[LedgerKey, DailyAllocation]], end: float
    ) -> _Entries:
        """A job that runs is counted on the last day."""
        for key, allocation in allocations:
            days = range(max(key.at, self.period[0]), self.period[1], DAY)
            for day in days:
                sums = allocation.over(key.at, day, min(day + DAY, end), counted=day == days[-1])
                yield key._replace(at=day), sums

    def _settled_in_all(self, connection: Connection) -> _Entries:
        table, (since, until) = self._table(self.by), self.period
        until = -floor(-until, SPANS[-1])  # nothing comes after today, and one row is enough
        query = ledger.totals(table, (since, until), table.c[self.by], table.c.gpu_model)
        rows = connection.execute(query.where(*self._seen(table))).all()
        return [(self._key(0, row[0], row[1]), row[2:]) for row in rows]

    def _settled_by_day(self, connection: Connection, apart: Collection[str]) -> _Entries:
        """The others' use is the difference, which saves reading the rows of every user."""
        table = self._table("queue")
        query = ledger.totals(table, self.period, table.c.at, table.c.gpu_model, longest=DAY)
        everyone = connection.execute(query.where(*self._seen(table))).all()
        table = self._table(self.by)
        query = ledger.sums_by(table, table.c.at, table.c[self.by], table.c.gpu_model).where(
            table.c.span == DAY,
            table.c.at.in_(range(*self.period, DAY)),  # unlike a range, this leads on to the name
            table.c[self.by].in_(bindparam("names", sorted(apart), literal_execute=True)),
            *self._seen(table),
        )
        named = [(self._key(*row[:3]), row[3:]) for row in connection.execute(query)]
        yield from named
        taken = _gathered((self._kept(key, ()), sums) for key, sums in named)
        for at, model, *sums in everyone:
            others = self._key(at, "", model)
            if any(rest := [*map(_difference, sums, taken[others])]):
                yield others, rest

    def _table(self, by: str) -> Table:
        return queue_usage if by == "queue" and self.scope.everything else usage

    def _seen(self, table: Table) -> list[ColumnElement[bool]]:
        seen = [within(self.scope, usage.c.user, usage.c.queue)] if table is usage else []
        return [*seen, in_queue(table.c.queue, self.queue)] if self.queue else seen

    def _wants(self, user: str, queue: str) -> bool:
        return self.scope.holds(user, queue) and (not self.queue or is_within(queue, self.queue))

    def _key(self, at: int, name: str, model: str) -> LedgerKey:
        return (
            LedgerKey(at, name, "", model) if self.by == "user" else LedgerKey(at, "", name, model)
        )

    def _kept(self, key: LedgerKey, apart: Collection[str]) -> LedgerKey:
        name = getattr(key, self.by)
        return self._key(key.at, name if name in apart else "", key.gpu_model)


def _gathered(entries: _Entries) -> Totals:
    parts: dict[LedgerKey, list[Sequence[float]]] = defaultdict(list)
    for key, sums in entries:
        parts[key].append(sums)
    return defaultdict(Sums, {key: Sums.of(each) for key, each in parts.items()})


def _difference(whole: float, part: float) -> float:
    return whole - part if whole - part > whole * _ROUNDING else 0.0
