"""Every read and write of the database."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from muster.model.auth.visibility import Visibility
from muster.model.cluster import ClusterSpec
from muster.model.errors import Unavailable
from muster.model.launch import Origin
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Attempt, Job, JobState
from muster.model.state.maintenance import DrainState
from muster.store.alerts import Outbox
from muster.store.auth.audit import AuditLog
from muster.store.auth.secrets import SecretRows
from muster.store.auth.tokens import Tokens
from muster.store.code_snapshots import CodeSnapshots
from muster.store.db import bulk
from muster.store.db.columns import storable
from muster.store.db.database import open_database
from muster.store.db.row_codec import transposed
from muster.store.db.transactions import Transactions
from muster.store.jobs import commits, lookup, rows
from muster.store.jobs.ids import IdAllocator
from muster.store.jobs.listing import Listing
from muster.store.jobs.name_index import NameIndex
from muster.store.jobs.retention import JobRetention
from muster.store.jobs.source_requests import SourceRequests
from muster.store.jobs.visibility import within
from muster.store.log_index import LogIndex
from muster.store.migrations import migrate
from muster.store.queue_file import QueueFile
from muster.store.records import BatchIdempotencyRecord, Commit, JobDetail, JobFilter, RecoveryState
from muster.store.tables import (
    attempts,
    batch_records,
    clusters,
    drain_states,
    estimates,
    events,
    installation,
    jobs,
    queue_files,
)
from muster.store.usage.ledger import Ledger
from muster.store.usage.measurements import MeasurementStore
from muster.store.usage.queue_history import QueueHistoryStore

_LOAD_TIMEOUT = 60.0  # seconds
_UNFINISHED = jobs.c.state.in_([state for state in JobState if not state.finished])
_HAS_TASKS = jobs.c.progress.is_(None)
_ALL = rows.JOBS.order_by(jobs.c.seq)

# Built once, since these run for every job.
_ATTEMPTS_OF = rows.ATTEMPTS.where(attempts.c.job == bindparam("job"))
_EVENTS_OF = rows.EVENTS.where(events.c.job == bindparam("job"))
_REQUEST = "user", "request_key"


class Store:
    """Safe to use from any thread. Each call is one transaction."""

    def __init__(self, location: Path | str) -> None:
        """Open a SQLite file or a postgresql:// URL, and bring it to the current schema."""
        self._database = open_database(location)
        self.transactions = Transactions(self._database)
        self._reading = self.transactions.reading
        try:
            self._with_ballast(lambda: migrate(self.transactions))
        except BaseException:
            self.close()
            raise
        self._database.has_disk_space()
        self._names = NameIndex()
        self.ids = IdAllocator(self.transactions)
        self.alerts = Outbox(self.transactions)
        self.queue_file = QueueFile(self.transactions)
        self.tokens = Tokens(self.transactions)
        self.audit = AuditLog(self.transactions)
        self.secrets = SecretRows(self.transactions)
        self.source_requests = SourceRequests(self.transactions)
        self.retention = JobRetention(self.transactions)
        self.ledger = Ledger(self.transactions)
        self.measurements = MeasurementStore(self.transactions)
        self.queue_history = QueueHistoryStore(self.transactions)
        self.logs = LogIndex(self.transactions)
        self.snapshots = CodeSnapshots(self.transactions)
        self.is_shared = self._database.engine.dialect.name != "sqlite"

    def close(self) -> None:
        self._database.close()

    def require_disk_space(self) -> None:
        """Refuse new work while the disk space that is reserved for ending jobs is in use."""
        if not self._database.has_disk_space():
            raise Unavailable(f"the disk of {self._database.name} is full; free some and try again")

    def commit(self, batch: Commit) -> None:
        self._with_ballast(lambda: self._commit(batch))

    def load(self) -> RecoveryState:
        with self._reading(timeout=_LOAD_TIMEOUT) as connection:
            self._database.follow_indexes(connection)
            unfinished = _unfinished(connection)
            newest = select(queue_files.c.content).order_by(queue_files.c.seq.desc()).limit(1)
            queues = QueueConfig.model_validate(json.loads(connection.scalar(newest) or "{}"))
            entries = {row.key: row.value for row in connection.execute(select(estimates))}
            known = [*map(ClusterSpec.model_validate, connection.scalars(select(clusters.c.spec)))]
            own_id = connection.execute(select(installation.c.id)).scalar_one()
            orders = {
                r.node: DrainState(**r.content) for r in connection.execute(select(drain_states))
            }
        return RecoveryState(queues, unfinished, entries, known, own_id, orders)

    def find(self, id_or_name: str, scope: Visibility | None = None) -> Job:
        """A job without its attempts. A name stands for the newest, the scope's user's if any."""
        with self._reading() as connection:
            return lookup.find(connection, id_or_name, scope)

    def states(self, ids: Collection[str], scope: Visibility) -> dict[str, JobState]:
        columns = jobs.c.id, jobs.c.state, jobs.c.user, jobs.c.queue
        # The ids go first, or the planner might walk through all of the user's jobs.
        named = select(*columns).where(jobs.c.id.in_(ids)).cte().prefix_with("MATERIALIZED")
        query = select(named.c.id, named.c.state).where(within(scope, named.c.user, named.c.queue))
        with self._reading() as connection:
            return {row.id: JobState(row.state) for row in connection.execute(query)}

    def detail(self, id_or_name: str) -> JobDetail:
        with self._reading() as connection:
            job = lookup.find(connection, id_or_name, None)
            every_attempt = rows.read_attempts(
                connection.execute(_ATTEMPTS_OF, {"job": job.id}), {}
            )
            history = rows.read_events(connection.execute(_EVENTS_OF, {"job": job.id}))
        rows.attach(job, every_attempt)
        return JobDetail(job, every_attempt, history)

    def origin(self, job: Job) -> Origin | None:
        with self._reading() as connection:
            fields = connection.scalar(select(jobs.c.origin).where(jobs.c.id == job.root))
        return Origin(**fields) if fields else None

    def submitted_with(self, user: str, key: str) -> tuple[str, str] | None:
        """The job that this idempotency key made, and the digest of its request."""
        return self.submitted_with_any([(user, key)]).get((user, key))

    def submitted_with_any(
        self, keys: Sequence[tuple[str, str]]
    ) -> dict[tuple[str, str], tuple[str, str]]:
        """Likewise, by user and key, for those that made one."""
        with self._reading() as connection:
            wanted = *_REQUEST, "id", "request_digest"
            found = bulk.matching(connection, jobs, transposed(_REQUEST, keys), wanted)
        made = {(user, key): (job, digest) for user, key, job, digest in found}
        return {(u, k): it for u, k in keys if (it := made.get((storable(u), storable(k))))}

    def batch_record(self, user: str, key: str) -> BatchIdempotencyRecord | None:
        """The jobs that this idempotency key made together."""
        query = select(batch_records).where(
            batch_records.c.user == user, batch_records.c.key == key
        )
        with self._reading() as connection:
            row = connection.execute(query).first()
        return None if row is None else BatchIdempotencyRecord(user, key, row.digest, row.ids)

    def page(
        self, wanted: JobFilter, beyond: int | None, limit: int, *, oldest_first: bool = False
    ) -> tuple[list[Job], int | None]:
        """Jobs without their attempts, newest first, and the `beyond` of the next page if any."""
        with self._reading() as connection:
            listing = Listing(connection, wanted, rising=oldest_first)
            if wanted.search:
                serials = listing.search(self._names, wanted.search, beyond, limit + 1)
            else:
                serials = listing.serials(beyond, limit + 1)
            following = serials[limit - 1] if len(serials) > limit else None
            return lookup.numbered(connection, serials[:limit]), following

    def page_by_name(
        self, wanted: JobFilter, beyond: int | None, limit: int
    ) -> tuple[list[Job], int | None]:
        """Like `page`, in the order of names."""
        with self._reading() as connection:
            serials = Listing(connection, wanted).by_name(beyond, limit + 1)
            rising = sorted(serials[:limit])
            found = dict(zip(rising, lookup.numbered(connection, rising), strict=True))
        following = serials[limit - 1] if len(serials) > limit else None
        return [found[serial] for serial in serials[:limit]], following

    def submitted_since(self, since: float) -> list[tuple[Job, tuple[str, ...]]]:
        """Jobs, oldest first, each with the ids of those that it runs after."""
        wanted = jobs.c.submitted_at >= since, _HAS_TASKS
        with self._reading(timeout=_LOAD_TIMEOUT) as connection:
            found = rows.read_jobs(connection.execute(_ALL.where(*wanted)))
            after = connection.scalars(select(jobs.c.after).where(*wanted).order_by(jobs.c.seq))
            pairs = zip(found, map(tuple, after), strict=True)
            return [(job, others) for job, others in pairs if not job.fault]

    def members_since(self, parent: str, seq: int) -> list[tuple[int, str]]:
        """The serial number and id of each member that was made after `seq`, oldest first."""
        query = select(jobs.c.seq, jobs.c.id).where(jobs.c.member_of == parent, jobs.c.seq > seq)
        with self._reading() as connection:
            return [(row.seq, row.id) for row in connection.execute(query.order_by(jobs.c.seq))]

    def last_attempts(self, parent: str) -> dict[str, int]:
        """The number of the latest attempt of each unfinished member that is not a parent."""
        wanted = _UNFINISHED, _HAS_TASKS, jobs.c.member_of == parent
        with self._reading() as connection:
            found = connection.execute(select(jobs.c.id, jobs.c.last_attempt).where(*wanted))
            return {row.id: row.last_attempt for row in found}

    def settled_members(self, parent: str) -> set[int]:
        """The indices of those that succeeded, or were not needed."""
        settled = jobs.c.member_of == parent, (jobs.c.state == JobState.SUCCEEDED) | jobs.c.skipped
        with self._reading() as connection:
            return set(connection.scalars(select(jobs.c.member_index).where(*settled)))

    def _with_ballast(self, write: Callable[[], None]) -> None:
        try:
            write()
        except Unavailable:
            if not self._database.free_ballast():
                raise
            write()

    def _commit(self, batch: Commit) -> None:
        with self.transactions.guarded() as connection:
            commits.write(connection, batch)


def _unfinished(connection: Connection) -> list[Job]:
    placed = jobs.c.state.in_([JobState.STARTING, JobState.RUNNING])
    current = rows.ATTEMPTS.join(jobs).where(placed, attempts.c.run == jobs.c.run)
    by_job: dict[str, list[Attempt]] = defaultdict(list)
    faults: dict[str, str] = {}
    for attempt in rows.read_attempts(connection.execute(current), faults):
        by_job[attempt.job].append(attempt)
    unfinished = rows.read_jobs(connection.execute(_ALL.where(_UNFINISHED)))
    for job in unfinished:
        if job.id in by_job:
            job.fault = job.fault or faults.get(job.id, "")
            rows.attach(job, by_job[job.id])
    return unfinished
