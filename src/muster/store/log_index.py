"""The index of archived logs. A chunk that is not in the blob store has its content here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, String, cast, func, select, true

from muster.model.state.job import JobState
from muster.store.db.transactions import Transactions
from muster.store.tables import attempts, jobs, log_chunks, logs

_chunks = log_chunks.c
_CHUNK = select(_chunks.job, _chunks.log, _chunks.start, _chunks.end, _chunks.kept_here == 0)


class LogName(NamedTuple):
    job: str
    log: str  # the task and its attempt, such as `worker-0.1`


class Chunk(NamedTuple):
    """The bytes from `start` up to `end`, compressed. They never change."""

    job: str
    log: str
    start: int
    end: int
    in_blob_store: bool = False


class Bookmark(NamedTuple):
    """Where another server can go on capturing a pod's log."""

    offset: int
    mark: str


class LogEntry(NamedTuple):
    size: int = 0
    sealed: bool = False  # the task has ended, and all that was captured is here


class LogIndex:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def entry(self, name: LogName) -> LogEntry | None:
        """None if there is no such job."""
        query = select(logs.c.size, logs.c.sealed).where(jobs.c.id == name.job)
        query = query.outerjoin_from(jobs, logs, _is(name))
        with self._transactions.reading() as connection:
            row = connection.execute(query).first()
        return None if row is None else LogEntry(row.size or 0, bool(row.sealed))

    def chunks(self, name: LogName, after: int = 0, limit: int | None = None) -> list[Chunk]:
        """In order, those that end after an offset."""
        query = _CHUNK.where(_chunks.job == name.job, _chunks.log == name.log, _chunks.end > after)
        with self._transactions.reading() as connection:
            return [*map(Chunk._make, connection.execute(query.order_by(_chunks.end).limit(limit)))]

    def content(self, chunk: Chunk) -> bytes | None:
        """None if it has been moved to the blob store, or replaced by a longer one."""
        with self._transactions.reading() as connection:
            found: bytes | None = connection.scalar(select(_chunks.content).where(*_at(chunk)))
        return found

    def extend(
        self,
        name: LogName,
        before: int,
        after: LogEntry,
        new: tuple[Chunk, bytes] | None = None,
        removed: Sequence[Chunk] = (),
        bookmark: Bookmark | None = None,
    ) -> bool:
        """Unless its size is no longer `before`, as when a deposed leader has been at it."""
        values = after._asdict() | (bookmark._asdict() if bookmark else {})
        with self._transactions.writing() as connection:
            change = logs.update().where(_is(name), logs.c.size == before).values(values)
            if not connection.execute(change).rowcount:
                if before or connection.scalar(select(logs.c.size).where(_is(name))) is not None:
                    return False
                connection.execute(logs.insert().values(name._asdict() | values))
            for chunk in removed:
                connection.execute(log_chunks.delete().where(*_at(chunk)))
            if new:
                chunk, content = new[0], None if new[0].in_blob_store else new[1]
                row = dict(zip(("job", "log", "start", "end"), chunk, strict=False))
                kept = {"content": content, "kept_here": len(content or b"")}
                connection.execute(log_chunks.insert().values(row | kept))
        return True

    def buffered(self, limit: int) -> list[Chunk]:
        with self._transactions.reading() as connection:
            found = connection.execute(_CHUNK.where(_chunks.kept_here > 0).limit(limit))
            return [*map(Chunk._make, found)]

    def buffered_bytes(self) -> int:
        query = select(func.sum(_chunks.kept_here)).where(_chunks.kept_here > 0)
        with self._transactions.reading() as connection:
            return int(connection.scalar(query) or 0)

    def mark_uploaded(self, chunk: Chunk) -> bool:
        """Whether it is still part of its log."""
        change = log_chunks.update().where(*_at(chunk)).values(content=None, kept_here=0)
        with self._transactions.writing() as connection:
            return bool(connection.execute(change).rowcount)

    def bookmarks(self) -> dict[LogName, Bookmark]:
        """Of the logs of jobs that have been placed."""
        query = select(logs.c.job, logs.c.log, logs.c.offset, logs.c.mark).join_from(jobs, logs)
        live = jobs.c.state.in_([JobState.STARTING, JobState.RUNNING]), logs.c.mark.is_not(None)
        with self._transactions.reading() as connection:
            found = connection.execute(query.where(*live)).all()
        return {LogName(job, log): Bookmark(offset, mark) for job, log, offset, mark in found}

    def jobs_with_open_logs(self) -> set[str]:
        with self._transactions.reading() as connection:
            return set(connection.scalars(select(logs.c.job).where(~logs.c.sealed)))

    def jobs_with_logs(self, among: Collection[str]) -> set[str]:
        with self._transactions.reading() as connection:
            return set(connection.scalars(select(logs.c.job).where(logs.c.job.in_(among))))

    def is_whole(self, job: str) -> bool:
        """Whether the log of every attempt so far is sealed, and of its members' too."""
        tree = select(jobs.c.id).where(jobs.c.id == job).cte(recursive=True)
        tree = tree.union_all(select(jobs.c.id).where(jobs.c.member_of == tree.c.id))
        index, number = (cast(attempts.c[name], String) for name in ("index", "number"))
        sealed = select(true()).where(
            logs.c.job == attempts.c.job,
            logs.c.log == attempts.c.role + "-" + index + "." + number,
            logs.c.sealed,
        )
        theirs = attempts.c.job.in_(select(tree.c.id)), ~attempts.c.adopted
        with self._transactions.reading() as connection:
            unsealed = select(attempts.c.job).where(*theirs, ~sealed.exists()).limit(1)
            return connection.scalar(unsealed) is None


def _is(name: LogName) -> ColumnElement[bool]:
    return (logs.c.job == name.job) & (logs.c.log == name.log)


def _at(chunk: Chunk) -> tuple[ColumnElement[bool], ...]:
    key = _chunks.job == chunk.job, _chunks.log == chunk.log, _chunks.end == chunk.end
    return *key, _chunks.start == chunk.start
