"""The lease that makes one replica the leader. It is timed by PostgreSQL's clock alone.

Each of the leader's writes locks the key of the lease's row, and a new term changes that key. So a
write is committed before the next term begins, or not at all. Renewing leaves the key alone, and
waits for no write.
"""

from __future__ import annotations

from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Double, Row, Update, bindparam, cast, func, select, text
from sqlalchemy.dialects.postgresql import insert

from muster.model.errors import Busy, Conflict
from muster.model.ha import ElectionState, Replica, ReplicaStatus
from muster.store.db.database import open_database
from muster.store.db.transactions import Transactions
from muster.store.tables import REVISION, lease, replicas

_TIMEOUT = 3.0
_ABSENT_AFTER = 10.0
_FORGET_AFTER = 3600.0

_NOW = cast(func.extract("epoch", func.clock_timestamp()), Double)
_PRESENT = replicas.c.seen_at > _NOW - _ABSENT_AFTER
_IS_CURRENT = text(f"(SELECT version_num FROM alembic_version) = '{REVISION}'")
_IS_OURS = lease.c.term == bindparam("ours")
_EXPIRED = lease.c.expires_at < _NOW
_GUARD = select(lease.c.term).where(_IS_OURS, _IS_CURRENT)
_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_locks, lease
    WHERE relation = 'lease'::regclass AND mode = 'RowShareLock' AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_END_OWN_WRITES = text(f"{_WRITERS} AND term = :ours")
_END_EXPIRED_WRITES = text(f"{_WRITERS} AND expires_at < extract(epoch FROM clock_timestamp())")
_DEPOSED = "another replica has just taken the lead; try again"


class Lease:
    """It has connections of its own, so that no flood of requests can keep it from renewing."""

    def __init__(self, url: str, replica: Replica, duration: float) -> None:
        self._transactions = Transactions(open_database(url))
        self._replica = replica
        self._duration = duration

    def close(self) -> None:
        self._transactions.database.close()

    def join(self) -> None:
        """Refuse a replica that could not adopt the local tasks of those that are there."""
        own = self._replica
        with self._transactions.writing() as connection:
            connection.execute(text("LOCK replicas IN SHARE ROW EXCLUSIVE MODE"))
            gone = (replicas.c.seen_at < _NOW - _FORGET_AFTER) | (replicas.c.url == own.url)
            connection.execute(replicas.delete().where(gone))
            for other in map(_replica, connection.execute(select(replicas).where(_PRESENT))):
                if other.local_tasks != own.local_tasks:
                    raise Conflict(
                        f"the replica at {other.url} runs {other.local_tasks}, and this one "
                        f"would run {own.local_tasks}; give them one MUSTER_HOME on one host, "
                        "or start all with --listen, which runs pods only"
                    )
            self._heartbeat(connection)

    def leave(self) -> None:
        with self._transactions.writing(_TIMEOUT) as connection:
            connection.execute(replicas.delete().where(replicas.c.id == self._replica.id))

    def release(self) -> None:
        with self._transactions.writing(_TIMEOUT) as connection:
            held = lease.update().where(lease.c.holder == self._replica.id)
            connection.execute(held.values(expires_at=0))

    def release_for(self, dead: str) -> None:
        """Only for one with this replica's home: a copy of a home says nothing of its server."""
        neighbours = select(replicas.c.id).where(replicas.c.home == self._replica.home)
        with self._transactions.writing(_TIMEOUT) as connection:
            held = lease.update().where(lease.c.holder == dead, lease.c.holder.in_(neighbours))
            connection.execute(held.values(expires_at=0))

    def contend(self, ours: int | None, *, may_claim: bool) -> tuple[ElectionState, float]:
        """Renew this term, or claim the next if it is free. Also returns the seconds left of it."""
        with self._transactions.writing(_TIMEOUT) as connection:
            self._heartbeat(connection)
            renewal = _renewal(self._duration)
            if ours is not None:
                connection.execute(renewal.where(_IS_OURS), {"ours": ours})
            row = _read_lease(connection)
            if may_claim and row.current and row.left < 0:
                connection.execute(_END_EXPIRED_WRITES)  # a paused leader's would never end
                claim = renewal.where(_EXPIRED)
                connection.execute(claim.values(term=lease.c.term + 1, holder=self._replica.id))
                row = _read_lease(connection)
        leader = _replica(row) if row.left >= 0 and row.id is not None else None
        return ElectionState(term=row.term, leader=leader, outdated=not row.current), row.left

    def extend(self, ours: int, seconds: float) -> float:
        """Renew this term for longer than usual. Returns for how long."""
        with self._transactions.writing(_TIMEOUT) as connection:
            renewal = _renewal(self._duration + seconds).where(_IS_OURS, ~_EXPIRED)
            if not connection.execute(renewal, {"ours": ours}).rowcount:
                raise Busy(_DEPOSED)
        return self._duration + seconds

    def settle(self, ours: int) -> None:
        """A write whose connection broke may yet be committed, and a reader would miss it."""
        with self._transactions.writing(_TIMEOUT) as connection:
            connection.execute(_END_OWN_WRITES, {"ours": ours})
            if connection.scalar(_GUARD.with_for_update(), {"ours": ours}) is None:
                raise Busy(_DEPOSED)

    def _heartbeat(self, connection: Connection) -> None:
        arrival = insert(replicas).values(**asdict(self._replica), seen_at=_NOW)
        connection.execute(
            arrival.on_conflict_do_update(index_elements=["id"], set_={"seen_at": _NOW})
        )


def guard(ours: int | None, connection: Connection) -> None:
    """Until this transaction ends, keep any later term from beginning."""
    locking = _GUARD.with_for_update(read=True, key_share=True)
    if connection.scalar(locking, {"ours": ours}) is None:
        raise Busy(_DEPOSED)


def present(transactions: Transactions) -> list[ReplicaStatus]:
    leads = (lease.c.holder == replicas.c.id) & ~_EXPIRED
    query = select(replicas, lease.c.term).outerjoin(lease, leads).where(_PRESENT)
    with transactions.reading() as connection:
        return [
            ReplicaStatus(
                id=row.id,
                url=row.url,
                version=row.version,
                pid=row.pid,
                leads=row.term is not None,
                seen_at=datetime.fromtimestamp(row.seen_at, UTC),
            )
            for row in connection.execute(query.order_by(replicas.c.url))
        ]


def any_present(connection: Connection) -> str | None:
    """The address of a live replica. No other can arrive until this transaction ends."""
    connection.execute(text("LOCK replicas IN SHARE ROW EXCLUSIVE MODE"))
    found: str | None = connection.scalar(select(replicas.c.url).where(_PRESENT))
    return found


def _renewal(seconds: float) -> Update:
    until = func.greatest(lease.c.expires_at, _NOW + seconds)
    return lease.update().where(_IS_CURRENT).values(expires_at=until)


def _read_lease(connection: Connection) -> Row[Any]:
    current = select(lease.c.term).where(_IS_CURRENT).correlate(None).exists().label("current")
    left = (lease.c.expires_at - _NOW).label("left")
    query = select(lease.c.term, left, current, replicas)
    return connection.execute(query.outerjoin(replicas, replicas.c.id == lease.c.holder)).one()


def _replica(row: Row[Any]) -> Replica:
    return Replica(**{field.name: row._mapping[field.name] for field in fields(Replica)})
