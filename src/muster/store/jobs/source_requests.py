"""Requests in other systems' protocols, each kept beside the job that it became."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from muster.model.auth.visibility import Visibility
from muster.model.state.job import Job, JobState
from muster.store.db.columns import Text
from muster.store.db.transactions import Transactions
from muster.store.jobs import lookup
from muster.store.jobs.visibility import within
from muster.store.records import SourceRequest
from muster.store.tables import jobs, source_requests


@dataclass(frozen=True, slots=True)
class SourceRequestFilter:
    protocol: str
    within: Visibility
    states: Collection[JobState] = tuple(JobState)
    name_prefix: str = ""


@dataclass(frozen=True, slots=True)
class ListedRequest:
    serial: int
    job: Job
    source_request: SourceRequest


class SourceRequests:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def of(self, job_id: str, protocol: str) -> SourceRequest | None:
        query = select(source_requests).where(
            source_requests.c.job == job_id, source_requests.c.protocol == protocol
        )
        with self._transactions.reading() as connection:
            row = connection.execute(query).first()
        return None if row is None else SourceRequest(protocol, row.name, row.content)

    def page(
        self, wanted: SourceRequestFilter, before: int | None, limit: int
    ) -> list[ListedRequest]:
        """Newest first, from below this serial number."""
        conditions: list[ColumnElement[bool]] = [
            source_requests.c.protocol == wanted.protocol,
            jobs.c.state.in_(wanted.states),
            within(wanted.within, jobs.c.user, jobs.c.queue),
        ]
        if prefix := wanted.name_prefix:  # LIKE would ignore case
            conditions.append(
                func.substr(source_requests.c.name, 1, len(prefix), type_=Text) == prefix
            )
        if before is not None:
            conditions.append(source_requests.c.seq < before)
        query = select(source_requests, jobs.c.seq.label("job_seq")).join(jobs).where(*conditions)
        with self._transactions.reading() as connection:
            rows = connection.execute(
                query.order_by(source_requests.c.seq.desc()).limit(limit)
            ).all()
            found = lookup.numbered(connection, sorted(row.job_seq for row in rows))
        by_id = {job.id: job for job in found}
        return [
            ListedRequest(
                row.seq, by_id[row.job], SourceRequest(row.protocol, row.name, row.content)
            )
            for row in rows
            if row.job in by_id
        ]

    def remove(self, job_id: str) -> None:
        """The job stays, and its protocol no longer knows it."""
        with self._transactions.writing() as connection:
            connection.execute(source_requests.delete().where(source_requests.c.job == job_id))
