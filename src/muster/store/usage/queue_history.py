"""How the queues stood over time: the older, the coarser. An idle queue has no rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, select

from muster.model.usage.ledger import DAY, HOUR, floor, slices
from muster.model.views.usage import RESOURCES, Curves, QueueHistory, QueueShare
from muster.store.db import bulk
from muster.store.db.transactions import Transactions
from muster.store.tables import queue_history

KEPT_FOR = {60: 6 * HOUR, 600: 2 * DAY, HOUR: 35 * DAY, DAY: 731 * DAY}  # by step
MAX_QUEUES = 1000  # at one time

_SLACK = 1.02  # "the last 6 hours" is a little more by the time that it is asked
_KINDS = ("guaranteed", "fair_share", "used", "borrowed", "waiting")
_COLUMNS = queue_history.c

Period = tuple[Sequence[QueueShare], float, float]  # how the queues stood, from when until when


class QueueHistoryStore:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def add(self, shares: Sequence[QueueShare], start: float, end: float) -> None:
        """The queues stood so throughout the period. Of too many, the top of the tree is kept."""
        self.add_all([(shares, start, end)])

    def add_all(self, periods: Sequence[Period]) -> None:
        """Several periods, oldest first, in one transaction."""
        end = periods[-1][2]
        rows = [row for period in periods for row in _rows(*period, end)]
        if not rows:
            return
        with self._transactions.writing() as connection:
            bulk.add_to(connection, queue_history, rows)
            for step, kept in KEPT_FOR.items():
                too_old = _COLUMNS.step == step, _COLUMNS.at < end - kept * _SLACK - step
                connection.execute(queue_history.delete().where(*too_old))

    def of(self, queue: str, since: float, until: float, now: float, step: int = 0) -> QueueHistory:
        """At the finest step that reaches back to `since`, and is no finer than `step`."""
        fitting = (s for s, kept in KEPT_FOR.items() if s >= step and now - since <= kept * _SLACK)
        step = next(fitting, DAY)
        first = floor(max(since, now - KEPT_FOR[step] * _SLACK), step)
        moments = range(first, floor(min(until, now), step) + 1, step)
        query = select(queue_history).where(
            _COLUMNS.step == step, _COLUMNS.queue.in_([queue, ""]), _COLUMNS.at >= first
        )
        with self._transactions.reading() as connection:
            found = connection.execute(query).mappings().all()
        own, whole = ({r["at"]: r for r in found if r["queue"] == name} for name in (queue, ""))
        lengths = [_length(at, step, whole.get(at) or own.get(at), now) for at in moments]

        def means(column: str) -> list[Any]:
            return [
                round(own[at][column] / length, 3) if at in own else 0.0
                for at, length in zip(moments, lengths, strict=True)
            ]

        kinds = {k: Curves(*(means(f"{k}_{r}") for r in RESOURCES)) for k in _KINDS[1:]}
        return QueueHistory(
            name=queue,
            step=step,
            at=[*map(float, moments)],
            running=means("running"),
            waiting_jobs=means("waiting_jobs"),
            capacity=_guarantees(whole, moments),
            guaranteed=_guarantees(own, moments),
            **kinds,
        )


def _rows(
    shares: Sequence[QueueShare], start: float, end: float, now: float
) -> list[dict[str, Any]]:
    busy = [share for share in shares if share.running or share.waiting_jobs]
    busy.sort(key=lambda s: (s.name.count("."), -s.used.gpu, -s.used.cpu, s.name))
    values = [(share.name, _values(share)) for share in busy[:MAX_QUEUES]]
    return [
        {"step": step, "queue": queue, "at": at, "seconds": seconds}
        | {name: value * seconds for name, value in each.items()}
        for step, kept in KEPT_FOR.items()
        for at, seconds in slices(max(start, now - kept * _SLACK - step), end, step)
        for queue, each in values
    ]


def _values(share: QueueShare) -> dict[str, float]:
    amounts = {f"{k}_{r}": getattr(getattr(share, k), r) for k in _KINDS for r in RESOURCES}
    return {"running": share.running, "waiting_jobs": share.waiting_jobs, **amounts}


def _length(at: int, step: int, row: RowMapping | None, now: float) -> float:
    """The last minute may not have been recorded yet, and must not pass for an idle one."""
    return min(max(now - 60 - at, row["seconds"] if row else 1.0), step)


def _guarantees(rows: dict[int, RowMapping], moments: range) -> Curves:
    """These hold while a queue is idle too, so its nearest record stands in."""
    curves: list[list[float | None]] = [[] for _ in RESOURCES]
    row = rows[min(rows)] if rows else None
    for at in moments:
        row = rows.get(at, row)
        for curve, resource in zip(curves, RESOURCES, strict=True):
            curve.append(round(row[f"guaranteed_{resource}"] / row["seconds"], 3) if row else None)
    return Curves(*curves)
