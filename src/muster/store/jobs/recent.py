"""Looks at recent jobs in a time that does not grow with their number.

Serial numbers rise with the time of submission, so they stand in for an index on it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sized

from sqlalchemy import Connection, Text, bindparam, cast, func, select

from muster.model.state.job import JobState, Submitter
from muster.store.db.transactions import Transactions
from muster.store.tables import jobs

_SAMPLE = 5000
_MAX_LISTED = 1_000_000
_TIMEOUT = 30.0
_FIRST_FROM = (
    select(jobs.c.submitted_at).where(jobs.c.seq >= bindparam("seq")).order_by(jobs.c.seq).limit(1)
)
_WAITS = select(jobs.c.submitted_at, jobs.c.started_at).where(
    jobs.c.seq.in_(bindparam("serials", literal_execute=True)),
    jobs.c.started_at.is_not(None) | (jobs.c.state == JobState.QUEUED),
    cast(jobs.c.after, Text) == "[]",
    cast(jobs.c.conditions, Text) == "{}",
    func.coalesce(jobs.c.member_of, "") == "",  # IS NULL would tempt the planner with an index
    jobs.c.progress.is_(None),
)


def waits(
    transactions: Transactions, queue: str, since: float, now: float
) -> list[tuple[float, float]]:
    """When jobs were submitted and how long they waited for capacity: of many, an even sample.

    One that still waits counts with its wait so far. Members and jobs that run after others are
    left out, since they wait for more than capacity.
    """
    with transactions.reading(_TIMEOUT) as connection:
        serials = _serials_since(connection, since)
        chosen = _of_queue(connection, queue, serials) if queue else serials[:: _stride(serials)]
        rows = connection.execute(_WAITS, {"serials": list(chosen)}).all()
    return [(submitted, max((started or now) - submitted, 0.0)) for submitted, started in rows]


def start_of_last(transactions: Transactions, count: int) -> float:
    """A time since which about so many jobs have been submitted, or 0 if there are fewer."""
    query = select(jobs.c.submitted_at).order_by(jobs.c.seq.desc()).offset(count).limit(1)
    with transactions.reading() as connection:
        return connection.scalar(query) or 0.0


def submitters(transactions: Transactions, count: int) -> list[Submitter]:
    """Of the last so many jobs, each with their latest groups."""
    last = select(jobs.c.user, jobs.c.groups).where(jobs.c.namespace.is_(None))
    with transactions.reading(_TIMEOUT) as connection:
        rows = connection.execute(last.order_by(jobs.c.seq.desc()).limit(count)).all()
    return [*{user: Submitter(user, tuple(groups)) for user, groups in reversed(rows)}.values()]


def _serials_since(connection: Connection, since: float) -> range:
    every = range((connection.scalar(select(func.max(jobs.c.seq))) or -1) + 1)
    first = bisect_left(every, since, key=lambda seq: connection.scalar(_FIRST_FROM, {"seq": seq}))
    return every[first:]


def _of_queue(connection: Connection, queue: str, serials: range) -> list[int]:
    """From one walk through the index. As one text, since a row for each would take longer."""
    ranges = jobs.c.queue == queue, (jobs.c.queue > f"{queue}.") & (jobs.c.queue < f"{queue}/")
    query = select(func.aggregate_strings(cast(jobs.c.seq, Text), ","))
    query = query.where(jobs.c.seq + 0 >= serials.start)
    if (thinned := len(serials) // _MAX_LISTED + 1) > 1:
        query = query.where(jobs.c.seq % thinned == 0)
    texts = (connection.scalar(query.where(each)) for each in ranges)
    found = [serial for text in texts if text for serial in text.split(",")]
    return [*map(int, found[:: _stride(found)])]


def _stride(serials: Sized) -> int:
    return len(serials) // _SAMPLE + 1
