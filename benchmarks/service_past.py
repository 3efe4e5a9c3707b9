"""Fills a new database with finished jobs, at tens of thousands a second.

The engine runs a few thousand for real, on a virtual clock, and the store writes them with their
attempts and events. The database then copies those rows, under other ids, names and times.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import Any

from service import Jobs, Site, name_of, team_of
from sqlalchemy import Column, Connection, Double, Table, func, select

from muster.engine import Engine
from muster.formats.parsing.document import Document
from muster.model.job.resolve import resolve
from muster.model.job.spec import JobSpec
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome, Submitter, Usage
from muster.simulation.scenarios import read_scenario
from muster.store import Commit, NewJob, Store, tables

_ORIGINALS = 10_000
_AT_ONCE = 100  # which fit the cluster together
_PERIOD = 30 * 86400.0  # over which they were submitted
_PREFIXES = ["".join(each) for each in itertools.product("bcdfghjkmnpqrstvwxz", repeat=3)]


def fill(store: Store, site: Site, count: int) -> None:
    """A tenth are gangs of 4, and a tenth have failed. `count` is rounded up to whole copies."""
    originals = min(count, _ORIGINALS)
    copies = -(-count // originals)
    for batch in _run(site, originals, time.time() - _PERIOD, _PERIOD / copies):
        store.commit(batch)
    with store.transactions.writing(timeout=3600) as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -500000")
        last = {
            t: connection.scalar(select(func.max(t.c.seq))) for t in (tables.jobs, tables.events)
        }
        ids = select(tables.jobs.c.id).where(tables.jobs.c.seq <= last[tables.jobs])
        for number in range(1, copies):
            for table in (tables.jobs, tables.specs, tables.attempts, tables.events):
                wanted = table.c.seq <= last[table] if table in last else table.c.job.in_(ids)
                _copy(connection, table, wanted, number, number * _PERIOD / copies)
        if connection.dialect.name == "postgresql":  # as autovacuum would have, over a month
            connection.exec_driver_sql("ANALYZE")


def _run(site: Site, count: int, began: float, period: float) -> Iterator[Commit]:
    workload = read_scenario(Document("site", Site(nodes=4 * _AT_ONCE).scenario(), {}))
    engine, jobs, step = Engine(began), Jobs(), period / count * _AT_ONCE
    engine.set_queues(workload.queues, began)
    for node in workload.nodes:
        engine.set_node(node, began)
    for first in range(0, count, _AT_ONCE):
        now, new = began + first / _AT_ONCE * step, []
        for number in range(first, min(first + _AT_ONCE, count)):
            user = jobs.random.randrange(site.users)
            job = jobs.draw(user, replicas=4 if number % 10 == 0 else 1)
            spec = resolve(
                JobSpec.parse(job | {"name": job["name"].replace("-", f"-{_PREFIXES[0]}-")})
            )
            submitter = Submitter(name_of(user), (team_of(user),))
            new.append(NewJob(engine.submit(f"{_PREFIXES[0]}{number:05}", spec, submitter, now)))
        placed = engine.decide(now)
        for job, attempts in placed.starts:
            failed = jobs.random.random() < 0.1
            end = (Outcome.FAILED, 1, "exited with code 1") if failed else (Outcome.SUCCEEDED, 0)
            names = [(job.id, each.role, each.index, each.number) for each in attempts]
            for name in names:
                engine.report(AttemptStarted(*name, now), now)
            for name in names:
                usage = Usage(7.5, 2**35, 7.5 * step, 2**35)
                engine.report(AttemptEnded(*name, now + step, *end, usage=usage), now + step)
        events = [*placed.events, *engine.decide(now + step).events]
        assert not engine.jobs
        yield Commit(new_jobs=new, new_attempts=placed.attempts, events=events)


def _copy(connection: Connection, table: Table, wanted: Any, number: int, later: float) -> None:
    def value(column: Column[Any]) -> Any:
        if column.name in ("id", "job", "first_failure", "name", "spec"):
            return func.replace(column, _PREFIXES[0], _PREFIXES[number])
        is_time = isinstance(column.type, Double) and column.name.endswith("at")
        return column + later if is_time else column

    columns = [column for column in table.c if column.name != "seq"]
    rows = select(*map(value, columns)).where(wanted).order_by(*table.primary_key)
    connection.execute(table.insert().from_select(columns, rows))
