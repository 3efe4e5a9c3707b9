"""Finds and deletes jobs that finished long ago."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import or_, select

from muster.model.state.job import JobState
from muster.store.db.row_codec import UNREADABLE
from muster.store.db.transactions import Transactions
from muster.store.jobs.rows import read_spec
from muster.store.tables import jobs, specs

_UNFINISHED = [state for state in JobState if not state.finished]


class JobRetention:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def finished_before(self, moment: float, limit: int) -> list[str]:
        """Members stay as long as their parent, and go before it. A schedule's runs do not.

        A job stays too if an unfinished one reads its checkpoints, or would after a rollback.
        """
        parent = jobs.alias()
        schedules = select(parent.c.id).where(
            parent.c.state.in_(_UNFINISHED),
            parent.c.progress.is_not(None),
            parent.c.members.is_(None),
        )
        on_its_own = or_(jobs.c.member_of.is_(None), jobs.c.member_of.in_(schedules))
        query = select(jobs.c.id).where(jobs.c.finished_at < moment, on_its_own)
        query = query.where(jobs.c.id.not_in(self._checkpoint_sources()))
        found: list[str] = []
        with self._transactions.reading() as connection:
            while level := list(connection.scalars(query.limit(limit))):
                found = level + found
                query = select(jobs.c.id).where(jobs.c.member_of.in_(level))
        return found[:limit]

    def _checkpoint_sources(self) -> set[str]:
        unfinished = select(specs.c.spec).join(jobs).where(jobs.c.state.in_(_UNFINISHED))
        with self._transactions.reading() as connection:
            texts = connection.scalars(unfinished.where(specs.c.spec.contains("checkpoints_of")))
            ids: set[str] = set()
            for text in texts:
                with suppress(*UNREADABLE):
                    ids.update(*(part.checkpoints_of.values() for part in read_spec(text).parts))
        # A member's id begins with that of each of its parents.
        ids = {name.partition(":")[0] for name in ids}
        return {job.rsplit("-", up)[0] for job in ids for up in range(job.count("-") + 1)}

    def delete(self, ids: Sequence[str]) -> None:
        if ids:
            with self._transactions.guarded() as connection:
                finished = jobs.c.finished_at.is_not(None)
                connection.execute(jobs.delete().where(jobs.c.id.in_(ids), finished))
