"""Use that the ledger's sums lack so far: that of the journal, and that of live attempts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from muster.model.state.job import JobState
from muster.model.units import MILLI
from muster.model.usage import ledger
from muster.model.usage.ledger import Charge, LedgerKey, Sums
from muster.store.db.row_codec import UNREADABLE
from muster.store.jobs.rows import read_spec
from muster.store.tables import attempts, gpu_models, jobs, specs, usage_journal

Totals = dict[LedgerKey, Sums]
Wanted = Callable[[str, str], bool]  # takes a user and a queue

_FEW_NODES = 500

decode_charges = msgspec.msgpack.Decoder(list[Charge]).decode

_HOLDINGS = (
    select(
        jobs.c.user, jobs.c.queue, attempts.c.placed_at, attempts.c.ended_at, attempts.c.node,
        attempts.c.role, specs.c.spec, jobs.c.id,
    )
    .join_from(jobs, attempts)
    .join(specs, (specs.c.job == attempts.c.job) & (specs.c.revision == attempts.c.revision))
)  # fmt: skip
_LIVE = _HOLDINGS.where(
    jobs.c.state.in_([JobState.STARTING, JobState.RUNNING]), attempts.c.outcome.is_(None)
)


def in_journal(connection: Connection) -> list[Charge]:
    entries = connection.scalars(select(usage_journal.c.charges)).all()
    return [charge for entry in entries for charge in decode_charges(entry)]


def of_live_attempts(connection: Connection, now: float) -> list[Charge]:
    """As if all ended now."""
    live = connection.execute(_LIVE).all()
    running = {row[-1]: row[:2] for row in live}.values()
    ends = [Charge(user, queue, now, now, jobs=1) for user, queue in running]
    return [_charge(row, now) for row in live] + ends


def of_job(connection: Connection, job: str, now: float) -> list[Charge]:
    return [_charge(row, now) for row in connection.execute(_HOLDINGS.where(jobs.c.id == job))]


def inside(charges: Iterable[Charge], period: tuple[int, int], wanted: Wanted) -> list[Charge]:
    since, until = period
    return [
        c
        if since <= c.start and c.end <= until
        else c._replace(start=max(c.start, since), end=min(c.end, until))
        for c in charges
        if c.end >= since and c.start < until and wanted(c.user, c.queue)
    ]


def gpu_models_of(connection: Connection, charges: Iterable[Charge]) -> dict[str, str]:
    nodes, query = {charge.node for charge in charges if charge.gpu}, select(gpu_models)
    if len(nodes) <= _FEW_NODES:
        query = query.where(gpu_models.c.node.in_(nodes))
    return {row.node: row.model for row in connection.execute(query)} if nodes else {}


def summed(charges: Iterable[Charge], models: Mapping[str, str], span: int | None) -> Totals:
    """By spans of time, or else all at 0."""
    raw: dict[tuple[int, str, str, str], list[float]] = defaultdict(lambda: [0.0] * 4)
    for user, queue, start, end, node, cpu, memory, gpu, ended in charges:
        model = models.get(node, "") if gpu else ""
        if ended:
            raw[ledger.floor(end, span) if span else 0, user, queue, model][0] += ended
            continue
        for at, seconds in ledger.slices(start, end, span) if span else [(0, max(end - start, 0))]:
            sums = raw[at, user, queue, model]
            sums[1] += cpu * seconds
            sums[2] += memory * seconds
            sums[3] += gpu * seconds
    totals: Totals = defaultdict(Sums)
    for key, (count, cpu_time, memory_time, gpu_time) in raw.items():
        totals[LedgerKey(*key)] = Sums(count, cpu_time / MILLI, memory_time, gpu_time / MILLI)
    return totals


def _charge(row: Sequence[Any], now: float) -> Charge:
    user, queue, start, end, node, role, spec, _ = row
    return Charge(user, queue, start, now if end is None else end, node, *_request(spec, role))


@lru_cache(maxsize=4096)
def _request(spec: str, role: str) -> tuple[int, int, int]:
    try:
        request = read_spec(spec).roles[role].request
    except UNREADABLE:  # the job fails when it is loaded
        return 0, 0, 0
    return request.get("cpu", 0), request.get("memory", 0), request.get("gpu", 0)
