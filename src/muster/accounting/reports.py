"""The ledger's sums and a job's measurements, as people read them."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, date, datetime
from types import SimpleNamespace

from muster.accounting import advice
from muster.model.queue.prices import Prices
from muster.model.state.job import Job
from muster.model.usage.ledger import HOUR, LedgerKey, Sums
from muster.model.usage.measurements import Measurements
from muster.model.views.usage import Curves, Grouping, JobUsage, UsageReport, UsageRow

_GIB = 2**30
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")

_Key = tuple[date | None, str | None, str | None]


def report(
    sums: Mapping[LedgerKey, Sums],
    period: tuple[int, int],
    by: Collection[Grouping],
    depth: int | None,
    prices: Prices | None,
) -> UsageReport:
    """With a `depth`, a queue is counted towards its ancestor at that depth."""
    groups: dict[_Key, list[tuple[str, Sums]]] = defaultdict(list)
    by_day, by_queue, by_user = Grouping.DAY in by, Grouping.QUEUE in by, Grouping.USER in by
    for key, each in sums.items():
        day = datetime.fromtimestamp(key.at, UTC).date() if by_day else None
        queue = ".".join(key.queue.split(".")[:depth]) if by_queue else None
        user = key.user if by_user else None
        groups[day, user, queue].append((key.gpu_model, each))
    rows = [_row(key, group, prices) for key, group in sorted(groups.items())]
    rows.sort(
        key=lambda row: (row.day or date.min, -(row.cost or 0), -row.gpu_hours, -row.cpu_hours)
    )
    since, until = (datetime.fromtimestamp(at, UTC) for at in period)
    return UsageReport(
        since=since,
        until=until,
        currency=prices.currency if prices else None,
        rows=tuple(rows),
        total=total(sums, prices),
    )


def of_job(
    job: Job, sums: Mapping[LedgerKey, Sums], measured: Measurements, prices: Prices | None
) -> JobUsage:
    moments = sorted(measured.points)
    points = [measured.points[at] for at in moments]
    return JobUsage(
        id=job.id,
        totals=total(sums, prices),
        currency=prices.currency if prices else None,
        roles=advice.roles(measured),
        advice=advice.advise(job, measured),
        step=measured.step,
        at=[*map(float, moments)],
        used=Curves(
            [round(p.cpu / p.seconds, 3) for p in points],
            [p.peak_total_memory for p in points],
            [round(p.gpu / p.seconds, 3) if p.gpu_measured else None for p in points],
        ),
        requested=Curves(
            [round(p.cpu_requested / p.seconds, 3) for p in points],
            [round(p.memory_requested / p.seconds) for p in points],
            [round(p.gpu_requested / p.seconds, 3) for p in points],
        ),
        gpu_memory=[p.peak_total_gpu_memory if p.gpu_measured else None for p in points],
    )


def as_csv(usage: UsageReport, by: Collection[Grouping]) -> str:
    """It has no total, so that its columns can be summed."""
    names = [f.name for f in fields(UsageRow) if f.name in by or f.name not in list(Grouping)]
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerow([*names, "currency", "since", "until"])
    common = usage.currency, *(f"{at:%Y-%m-%dT%H:%MZ}" for at in (usage.since, usage.until))
    for row in usage.rows:
        writer.writerow(map(csv_cell, [*(getattr(row, name) for name in names), *common]))
    return "".join(lines)


def csv_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a name like a formula. Some split a line at semicolons and tabs too.
    for separator in ";\t\r\n":
        value = separator.join(map(_escape_formula, value.split(separator)))
    return value


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip(' "').startswith(_FORMULA_STARTS) else text


def total(sums: Mapping[LedgerKey, Sums], prices: Prices | None) -> UsageRow:
    return _row((None, None, None), [(a.gpu_model, each) for a, each in sums.items()], prices)


def _row(key: _Key, group: Sequence[tuple[str, Sums]], prices: Prices | None) -> UsageRow:
    total = Sums.of([sums for _, sums in group])
    gpu_cost = sum(s.gpu * prices.of_gpu(model) for model, s in group if s.gpu) if prices else 0
    memory = total.memory / _GIB
    cost = (total.cpu * prices.cpu + memory * prices.memory + gpu_cost) / HOUR if prices else None
    return UsageRow(
        day=key[0],
        user=key[1],
        queue=key[2],
        jobs=round(total.jobs),
        cpu_hours=round(total.cpu / HOUR, 6),
        memory_hours=round(memory / HOUR, 6),
        gpu_hours=round(total.gpu / HOUR, 6),
        cpu_used=_part(total.cpu_used, total.cpu_measured),
        memory_used=_part(total.memory_used, total.memory_measured),
        gpu_used=_part(total.gpu_used, total.gpu_measured),
        cost=None if cost is None else round(cost, 6),
    )


def _part(used: float, held: float) -> float | None:
    return round(used / held, 4) if held else None
