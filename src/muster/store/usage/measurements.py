"""What each job was measured to use. It goes with the job, and leaves its sums in the ledger."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Mapping

import msgspec
from sqlalchemy import bindparam, select

from muster.model.usage.ledger import HOUR, LedgerKey, Sums, floor
from muster.model.usage.measurements import Measurements
from muster.store.db import bulk
from muster.store.db.transactions import Transactions
from muster.store.tables import jobs, measurements
from muster.store.usage import ledger

_OF_JOB = select(measurements.c.content).where(measurements.c.job == bindparam("job"))


class MeasurementStore:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def of(self, job: str) -> Measurements:
        with self._transactions.reading() as connection:
            return _read(connection.scalar(_OF_JOB, {"job": job}))

    def add(self, by_job: Mapping[str, Measurements]) -> None:
        """Extend what is known of these jobs. One that has expired is passed over."""
        query = select(jobs.c.id, jobs.c.user, jobs.c.queue, measurements.c.content)
        query = query.outerjoin_from(jobs, measurements).where(jobs.c.id.in_(by_job))
        with self._transactions.reading() as connection:
            known = connection.execute(query).all()
        rows = []
        hourly: dict[LedgerKey, Sums] = defaultdict(Sums)
        for job, user, queue, content in known:
            whole, latest = _read(content), by_job[job]
            whole.extend(latest)
            rows.append({"job": job, "content": zlib.compress(msgspec.msgpack.encode(whole), 1)})
            for at, tally in latest.points.items():
                key = LedgerKey(floor(at, HOUR), user, queue)
                hourly[key] = hourly[key].plus(tally.sums())
        with self._transactions.writing() as connection:
            bulk.upsert(connection, measurements, rows)
            ledger.add(connection, hourly)


def _read(content: bytes | None) -> Measurements:
    if content is None:
        return Measurements()
    return msgspec.msgpack.decode(zlib.decompress(content), type=Measurements)
