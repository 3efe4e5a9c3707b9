"""Use by user or by queue over whole days: each one's total, and a few of them by day."""

from __future__ import annotations

from bisect import bisect_right
from calendar import timegm
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Table, bindparam, or_, select

from muster.model.auth.visibility import Visibility, is_within
from muster.model.usage.ledger import (
    DAY,
    HOUR,
    SPANS,
    AllocationSnapshot,
    HourlyAllocation,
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


@dataclass(frozen=True)
class DailyUsage:
    first_day: date
    midnights: tuple[int, ...]  # from `ledger.midnights`
    by: Literal["user", "queue"]
    scope: Visibility
    queue: str = ""  # and those below it

    @property
    def period(self) -> tuple[int, int]:
        return self.midnights[0], self.midnights[-1]

    @cached_property
    def _hourly_from(self) -> int:
        """From here on its days are not those of UTC, so that the rows of hours must be read."""
        shifted = (start for start, end in pairwise(self.midnights) if start % DAY or end % DAY)
        return next(shifted, self.period[1])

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
            span = DAY if self._hourly_from == self.period[1] else HOUR
            models = pending_usage.gpu_models_of(connection, charges)
            recent = pending_usage.summed(charges, models, span)
            allocations = [
                (key, allocation)
                for key, allocation in held.allocations.items()
                if key.at < self.period[1] and self._wants(key.user, key.queue)
            ]
            whole = [*recent.items(), *self._held_in_all(allocations, held.at)]
            whole = [(self._key(0, getattr(a, self.by), a.gpu_model), s) for a, s in whole]
            apart = set(choose(_gathered([*self._settled_in_all(connection, now), *whole])))
            settled = [*self._settled_by_day(connection, apart)]
        merged: dict[LedgerKey, HourlyAllocation] = defaultdict(HourlyAllocation)
        for key, allocation in allocations:
            key = self._kept(key, apart)
            merged[key] = merged[key].plus(allocation)
        days = ((self._kept(key, apart), sums) for key, sums in recent.items())
        entries = *settled, *days, *self._held_by_day(merged.items(), held.at)
        return _gathered((key._replace(at=self._date_of(key.at)), sums) for key, sums in entries)

    def _date_of(self, moment: int) -> int:
        """As its midnight in UTC."""
        later = min(bisect_right(self.midnights, moment), len(self.midnights) - 1) - 1
        return timegm(self.first_day.timetuple()) + later * DAY

    def _held_in_all(
        self, allocations: Iterable[tuple[LedgerKey, HourlyAllocation]], now: float
    ) -> Iterator[tuple[LedgerKey, Sums]]:
        since, until = self.period
        for key, allocation in allocations if since < now else ():
            yield key, allocation.over(key.at, since, min(now, until), counted=now < until)

    def _held_by_day(
        self, allocations: Iterable[tuple[LedgerKey, HourlyAllocation]], now: float
    ) -> _Entries:
        """A job that runs is counted today."""
        for key, allocation in allocations:
            first = max(bisect_right(self.midnights, key.at) - 1, 0)
            for start, end in pairwise(self.midnights[first:]):
                if start < now:
                    sums = allocation.over(key.at, start, min(now, end), counted=now < end)
                    yield key._replace(at=start), sums

    def _settled_in_all(self, connection: Connection, now: float) -> _Entries:
        table, (since, until) = self._table(self.by), self.period
        if until > now:  # nothing comes after today, and one row is enough
            until = -floor(-until, SPANS[-1])
        query = ledger.totals(table, (since, until), table.c[self.by], table.c.gpu_model)
        rows = connection.execute(query.where(*self._seen(table))).all()
        return [(self._key(0, row[0], row[1]), row[2:]) for row in rows]

    def _settled_by_day(self, connection: Connection, apart: Collection[str]) -> _Entries:
        """The others' use is the difference, which saves reading the rows of every user."""
        table = self._table("queue")
        query = ledger.sums_by(table, table.c.at, table.c.gpu_model)
        everyone = connection.execute(query.where(self._by_day(table), *self._seen(table))).all()
        table = self._table(self.by)
        query = ledger.sums_by(table, table.c.at, table.c[self.by], table.c.gpu_model).where(
            self._by_day(table),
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

    def _by_day(self, table: Table) -> ColumnElement[bool]:
        """Unlike a range, a list of times leads on to the name in the index."""
        since, until = self.period
        runs = {
            DAY: range(since, self._hourly_from, DAY),
            HOUR: range(self._hourly_from, until, HOUR),
        }
        return or_(*((table.c.span == s) & table.c.at.in_(at) for s, at in runs.items() if at))

    def _table(self, by: str) -> Table:
        """The smaller one has no rows of hours."""
        is_daily = self._hourly_from == self.period[1]
        return queue_usage if by == "queue" and self.scope.everything and is_daily else usage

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
