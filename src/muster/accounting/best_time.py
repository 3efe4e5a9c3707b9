"""Folds the last weeks into one, to tell when jobs start soonest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from statistics import fmean
from zoneinfo import ZoneInfo

from muster.model.usage.ledger import HOUR
from muster.model.views.usage import BestTime, GoodTime, QueueHistory, WeekHour

WEEK = 168  # hours

_MIN_JOBS = 3
_MIN_GAP = 6  # hours between two suggestions
_SUGGESTIONS = 3
_SAME_WAIT = 60.0  # waits that differ by less are told apart by load

Wait = tuple[float, float]  # when a job was submitted, and for how long it waited


def best_time(
    history: QueueHistory,
    waits: Sequence[Wait],
    queue: str,
    resource: str | None,
    zone: ZoneInfo,
    now: float,
) -> BestTime:
    """`history` is the whole installation's, by the hour. `resource` defaults to GPUs, if any."""
    resource = resource or ("gpu" if any(history.capacity.gpu) else "cpu")
    loads = list(_loads(history, resource, now))
    load_by_hour, waits_by_hour = _fold(loads, zone), _fold(waits, zone)
    hours = [_hour(at, load_by_hour[at], waits_by_hour) for at in range(WEEK)]
    coming = _coming(now, zone)
    first = min((at for at, _ in (*loads, *waits)), default=None)
    # The best of a few known hours says nothing of the others.
    known_for = 0 if first is None else now - first + 2 * HOUR
    soon = _best(hours, dict(list(coming.items())[:24])) if known_for >= WEEK * HOUR else []
    return BestTime(
        queue=queue,
        resource=resource,
        timezone=zone.key,
        since=None if first is None else datetime.fromtimestamp(first, UTC),
        jobs=len(waits),
        hours=hours,
        now=_position(now, zone),
        best=_best(hours, coming) if known_for >= WEEK * HOUR else [],
        best_soon=soon[0] if soon else None,
    )


def _loads(history: QueueHistory, resource: str, now: float) -> Iterable[tuple[float, float]]:
    """Whole hours, after the first in which anything ran. Each is placed at its middle."""
    begun = False
    curves = getattr(history.used, resource), getattr(history.capacity, resource)
    for at, running, used, capacity in zip(history.at, history.running, *curves, strict=True):
        if begun and capacity and at + HOUR <= now:
            yield at + HOUR / 2, min(used / capacity, 1.0)
        begun |= running > 0


def _fold(values: Iterable[tuple[float, float]], zone: ZoneInfo) -> list[list[float]]:
    week: list[list[float]] = [[] for _ in range(WEEK)]
    for at, value in values:
        week[_position(at, zone)].append(value)
    return week


def _position(at: float, zone: ZoneInfo) -> int:
    local = datetime.fromtimestamp(at, zone)
    return local.weekday() * 24 + local.hour


def _hour(at: int, loads: Sequence[float], waits: Sequence[list[float]]) -> WeekHour:
    """A single hour has few jobs, so the waits of the hours beside it count too."""
    near = sorted(waits[at - 1] + waits[at] + waits[(at + 1) % WEEK])
    enough = len(near) >= _MIN_JOBS
    return WeekHour(
        day=at // 24,
        hour=at % 24,
        load=round(fmean(loads), 3) if loads else None,
        jobs=len(near),
        wait=round(fmean(near), 1) if enough else None,
        long_wait=round(near[math.ceil(0.9 * len(near)) - 1], 1) if enough else None,
    )


def _coming(now: float, zone: ZoneInfo) -> dict[int, float]:
    """When each hour of the week next begins, soonest first. A change of clocks may skip one."""
    start = datetime.fromtimestamp(now, zone).replace(minute=0, second=0, microsecond=0).timestamp()
    coming: dict[int, float] = {}
    for step in range(WEEK):
        coming.setdefault(_position(start + step * HOUR, zone), max(start + step * HOUR, now))
    return coming


def _best(hours: Sequence[WeekHour], coming: dict[int, float]) -> list[GoodTime]:
    """For an hour with too few jobs, the wait is that of the hour nearest in load."""
    measured = [(h.load, h.wait) for h in hours if h.load is not None and h.wait is not None]

    def rank(at: int) -> tuple[float, float]:
        load, wait = hours[at].load, hours[at].wait
        if wait is None and load is not None and measured:
            wait = min(measured, key=lambda pair: abs(pair[0] - load))[1]
        return (wait or 0.0) // _SAME_WAIT, 1.0 if load is None else round(load, 2)

    known = [at for at in coming if hours[at].load is not None or hours[at].wait is not None]
    chosen: list[int] = []
    for at in sorted(known, key=rank):
        if all(_MIN_GAP <= (at - other) % WEEK <= WEEK - _MIN_GAP for other in chosen):
            chosen.append(at)
    return [
        GoodTime(day=at // 24, hour=at % 24, next_at=datetime.fromtimestamp(coming[at], UTC))
        for at in chosen[:_SUGGESTIONS]
    ]
