"""Finds the first jobs that pass a filter, in a time that does not grow with their number.

Left to itself, a planner walks through all jobs in order until a page is full, which for a rare
user or state is all of them. So the index is chosen here. Within one key and one state each index
is in the order of submission, and a page is the first few of each such run, merged.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Select, select, text, tuple_

from muster.model.state.job import JobState
from muster.store.jobs import listing_queries as queries
from muster.store.jobs.listing_queries import MAX_QUEUES, NAME, SEQ, STATE
from muster.store.jobs.name_index import NameIndex
from muster.store.records import JobFilter
from muster.store.tables import jobs

_MAX_STRIDE = 4000
_LAST_SERIAL = 2**63 - 1

_Lookup = tuple[str, Sequence[str]]  # the first column of an index, and its values


class Listing:
    def __init__(self, connection: Connection, wanted: JobFilter, *, rising: bool = False) -> None:
        self._connection = connection
        self._wanted = wanted
        self._rising = rising
        self._on_sqlite = connection.dialect.name == "sqlite"
        self._form, self._values = queries.form_of(wanted, rising=rising)
        self._values["states"] = [*dict.fromkeys(map(str, wanted.states or JobState))]
        self._lookups = self._choose_lookups()

    def serials(self, beyond: int | None, limit: int) -> list[int]:
        """Those after `beyond`: lower ones, unless it is rising."""
        first = queries.first_on_sqlite if self._on_sqlite else queries.first_on_postgres
        found = {
            serial
            for key, keys in self._lookups
            for serial in self._run(first(self._form, key), beyond, limit, keys=keys)
        }
        return sorted(found, reverse=not self._rising)[:limit]

    def search(self, names: NameIndex, word: str, beyond: int | None, limit: int) -> list[int]:
        """Walks by name and by the rest of the filter in turn, since either may be the rare one."""
        if identified := self._run(queries.passing(self._form, by_id=True), beyond, 1, id=word):
            return identified
        names.catch_up(self._connection)
        named, part = queries.passing(self._form, by_id=False), _escaped(word)
        found: list[int] = []
        stride = limit
        while True:
            for by_name in (True, False):
                if by_name:
                    matches = names.containing(word, beyond, rising=self._rising)
                    serials = list(islice(matches, stride))
                else:
                    serials = self.serials(beyond, stride)
                if serials:
                    found += self._run(named, None, limit - len(found), serials=serials, part=part)
                if len(found) == limit or len(serials) < stride:
                    return found
                beyond = serials[-1]
            stride = min(stride * 3, _MAX_STRIDE)

    def by_name(self, beyond: int | None, limit: int) -> list[int]:
        """In the order of `jobs_by_name`. For a rare state or word it walks all of that index."""
        wanted, order = self._wanted, (NAME, STATE, SEQ)
        query = select(SEQ).where(queries.IN_STATES, *queries.conditions(self._form))
        if word := wanted.search:
            identified = self._connection.scalar(select(jobs.c.seq).where(jobs.c.id == word))
            query = query.where(queries.NAMED if identified is None else identified == SEQ)
        if beyond is not None:
            last = self._connection.execute(
                select(*order).select_from(jobs).where(jobs.c.seq == beyond)
            )
            query = query.where(tuple_(*order) > tuple_(*(last.first() or ("", "", 0))))
        few = wanted.user is not None or wanted.member_of is not None
        walks = self._on_sqlite and not few
        query = query.select_from(text("jobs INDEXED BY jobs_by_name") if walks else jobs)
        values = self._values | {"part": _escaped(word or "")}
        return list(self._connection.scalars(query.order_by(*order).limit(limit), values))

    def _run(self, query: Select[Any], beyond: int | None, limit: int, **more: Any) -> list[int]:
        start = 0 if self._rising else _LAST_SERIAL
        values = (
            self._values | more | {"beyond": start if beyond is None else beyond, "limit": limit}
        )
        return list(self._connection.scalars(query, values).all())

    def _choose_lookups(self) -> list[_Lookup]:
        wanted, scope = self._wanted, self._wanted.within
        if wanted.name is not None:
            return [("name", [wanted.name])]
        if wanted.member_of is None:
            if wanted.user is not None:
                return [("user", [wanted.user])]
            if wanted.queue is not None and (queues := self._below([wanted.queue])) is not None:
                return [("queue", queues)] if queues else []
            if scope and not scope.everything and (queues := self._below(scope.queues)) is not None:
                return [("user", [scope.user]), *([("queue", queues)] if queues else [])]
        return [("state", ())]

    def _below(self, tops: Sequence[str]) -> list[str] | None:
        """These queues and those below them that have jobs, unless they are many."""
        found = list(tops)
        for top in tops:
            if len(found) <= MAX_QUEUES:
                found += self._connection.scalars(
                    queries.QUEUES, {"low": f"{top}.", "high": f"{top}/"}
                )
        return found if len(found) <= MAX_QUEUES else None


def _escaped(word: str) -> str:
    """For `queries.NAMED`."""
    return re.sub("[/%_]", r"/\g<0>", word.lower())
