"""Metrics over time, thinned to what a chart can show."""

from __future__ import annotations

import math

from muster.control.results import table
from muster.control.results.reader import Curves, MetricReader
from muster.model.auth.visibility import Visibility
from muster.model.metrics import Series
from muster.model.state.job import Job
from muster.model.units import MIB
from muster.model.views.results import Curve, CurveSet

_MAX_MEMBERS, _MAX_POINTS = 100, 300
_BUDGET = 16 * MIB  # of logs, for one reply


def curves(reader: MetricReader, job: Job, metric: str | None, scope: Visibility) -> CurveSet:
    members = table.members(reader.store, table.with_reruns(reader.store, job, scope), scope)
    shown, found = members[:_MAX_MEMBERS], list[Curve]()
    is_partial = len(shown) < len(members)
    for member in shown:
        reader.follow(member, read := Curves(metric), _BUDGET // len(shown))
        is_partial |= read.is_partial
        found += (_thinned(member, name, series) for name, series in read.series.items())
    return CurveSet(curves=tuple(found), is_partial=is_partial)


def _thinned(job: Job, metric: str, series: Series) -> Curve:
    count = len(series.values)
    kept = sorted({*range(0, count, -(-count // _MAX_POINTS)), count - 1})
    values = (series.values[at] for at in kept)
    return Curve(
        job=job.id,
        metric=metric,
        steps=tuple(series.steps[at] for at in kept),
        values=tuple(value if math.isfinite(value) else None for value in values),
    )
