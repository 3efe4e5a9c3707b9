"""Lays out a report's charts. Positions are percentages of the plot, from its top left corner.

No chart grows with the number of jobs, so the page stays small for any trace.
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import add, attrgetter

from muster.model.units import format_duration, round_duration
from muster.simulation.report import Report
from muster.simulation.report.tables import percent, resource_label
from muster.simulation.result import JobResult, Result
from muster.simulation.timeline import STEPS, Owner, Series

_COLOURS = 7  # the page has this many, and grey for the rest
_TOOLTIPS = 60  # columns of a chart that show their values under the pointer
_MAX_BARS = 60  # of one job
_DAY = 86400
_ROUND_TIMES = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 43200)
_LOG_TIMES = (1, 10, 60, 600, 3600, 21600, _DAY, 7 * _DAY, 60 * _DAY, 365 * _DAY)

Tick = tuple[float, str]
Lines = Mapping[str, Sequence[float]]


@dataclass(frozen=True, slots=True)
class Shape:
    label: str
    path: str  # as SVG has it
    colour: int
    dashed: bool = False


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    caption: str
    shapes: list[Shape]
    filled: bool
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    hints: list[str]


@dataclass(frozen=True, slots=True)
class Bar:
    kind: str  # `waiting`, `ran` or `interrupted`
    left: float
    width: float
    hint: str


@dataclass(frozen=True, slots=True)
class Lanes:
    title: str
    jobs: list[tuple[JobResult, list[Bar]]]
    ticks: list[Tick]


def charts(report: Report) -> Iterator[Chart]:
    run, end = report.run, report.run.result.end
    if not end:
        return
    used = {resource_label(name): series.values() for name, series in run.timeline.used.items()}
    busiest = heapq.nlargest(_COLOURS, used, key=lambda name: sum(used[name]))
    lines = {name: used[name] for name in busiest}
    yield _over_time("Utilisation", "Requested, as a part of all nodes.", end, lines, percent, 1)

    # A queue has the same colour in both charts.
    queues = sorted(run.summary.queues, key=lambda queue: -queue.share)
    names = [queue.name for queue in queues]
    held = _by_queue(run.timeline.held, names)
    caption = "A task counts for its largest share of any resource, so the sum can pass 100%."
    yield _over_time("Allocation by queue", caption, end, held, percent, 1, filled=True)

    waiting = _by_queue(run.timeline.waiting, names)
    caption = "Those that wait for another job do not count."
    caption = caption if run.timeline.waiting else "No job waited."
    yield _over_time("Waiting jobs by queue", caption, end, waiting, _count, 1, filled=True)
    yield _distributions(report)


def lanes(result: Result, limit: int) -> Lanes | None:
    jobs, title = [job for job in result.jobs if job.waits], "Jobs"
    if len(jobs) > limit:
        jobs = [job for job in heapq.nlargest(limit, jobs, key=attrgetter("delay")) if job.delay]
        jobs.sort(key=attrgetter("submitted"))
        title = f"The {len(jobs)} most delayed jobs"
    if not jobs or not result.end:
        return None
    return Lanes(title, [(job, _bars(job, result.end)) for job in jobs], _time_ticks(result.end))


def _bars(job: JobResult, end: float) -> list[Bar]:
    spans = [("waiting", since, until, "waited") for since, until in job.waits if until > since]
    attempts = {(run.start, run.end, run.outcome): run for run in job.runs}
    for run in attempts.values():
        whole = run.outcome in ("succeeded", "running")
        until = end if run.end is None else run.end
        spans.append(("ran" if whole else "interrupted", run.start, until, f"{run.outcome}; ran"))
    longest = heapq.nlargest(_MAX_BARS, spans, key=lambda span: span[2] - span[1])
    return [
        Bar(
            kind,
            round(100 * since / end, 2),
            round(100 * (until - since) / end, 2),
            f"{verb} {round_duration(until - since)} from {round_duration(since)}",
        )
        for kind, since, until, verb in longest
    ]


def _by_queue(amounts: Mapping[Owner, Series], queues: Sequence[str]) -> Lines:
    """A line for each of the first queues, and one for all the rest."""
    lines = {name: [0.0] * STEPS for name in queues[:_COLOURS]}
    rest = f"{len(queues) - _COLOURS:,} more"
    if len(queues) > _COLOURS:
        lines[rest] = [0.0] * STEPS
    for (queue, _), series in amounts.items():
        label = queue if queue in lines else rest
        lines[label] = list(map(add, lines[label], series.values()))
    return lines


def _over_time(
    title: str,
    caption: str,
    end: float,
    lines: Lines,
    show: Callable[[float], str],
    min_top: float,
    *,
    filled: bool = False,
) -> Chart:
    """Filled lines are stacked."""
    floor, heights = [0.0] * STEPS, {}
    for label, values in lines.items():
        heights[label] = list(map(add, floor, values))
        floor = heights[label] if filled else floor
    highest = max([min_top, *(max(values) for values in heights.values())])
    step = _round_above(highest / 5.001)
    step = max(step, 1) if show is _count else step
    top = step * math.ceil(highest / step - 0.001)
    return Chart(
        title,
        caption,
        [
            Shape(label, _staircase(values, top, filled), colour)
            for colour, (label, values) in enumerate(heights.items())
        ],
        filled,
        _time_ticks(end),
        [(100 - 100 * n * step / top, show(n * step)) for n in range(round(top / step) + 1)],
        _tooltips(lines, show, lambda at: f"at {round_duration(end * (at + 0.5) / STEPS)}"),
    )


def _distributions(report: Report) -> Chart:
    jobs = report.run.result.jobs
    samples = {"Wait": [job.wait for job in jobs], "Completion": [job.completion for job in jobs]}
    if report.current is not None:
        samples["Current wait"] = [job.wait for job in report.current.result.jobs]
        samples["Current completion"] = [job.completion for job in report.current.result.jobs]
    known = {label: sorted(t for t in times if t is not None) for label, times in samples.items()}
    known = {label: times for label, times in known.items() if times}
    span = math.log(max([10, *(times[-1] for times in known.values())])) * 1.02
    limits = [math.exp(span * step / STEPS) for step in range(STEPS)]
    lines = {
        label: [bisect.bisect_right(times, limit) / len(times) for limit in limits]
        for label, times in known.items()
    }
    ticks = [(100 * math.log(time) / span, format_duration(time)) for time in _LOG_TIMES]
    return Chart(
        "Wait and completion time",
        "The part of the jobs that took no longer than this.",
        [
            Shape(label, _staircase(lines[label], 1, closed=False), place % 2, dashed=place > 1)
            for place, label in enumerate(samples)
            if label in lines
        ],
        False,
        [tick for tick in ticks if tick[0] <= 100],
        [(100 - 20 * n, percent(n / 5)) for n in range(6)],
        _tooltips(lines, percent, lambda at: f"within {round_duration(limits[at])}"),
    )


def _staircase(values: Sequence[float], top: float, closed: bool) -> str:
    heights = [f"{100 - 100 * value / top:.1f}" for value in values]
    path = f"M0 {heights[0]}" + "".join(
        f"H{100 * step / STEPS:.2f}V{heights[step]}"
        for step in range(1, STEPS)
        if heights[step] != heights[step - 1]
    )
    return path + ("H100V100H0Z" if closed else "H100")


def _tooltips(lines: Lines, show: Callable[[float], str], where: Callable[[int], str]) -> list[str]:
    stride = STEPS // _TOOLTIPS
    return [
        "\n".join([where(at), *(f"{name}: {show(v[at])}" for name, v in lines.items() if v[at])])
        for at in range(stride // 2, STEPS, stride)
    ]


def _time_ticks(end: float) -> list[Tick]:
    step = next((float(time) for time in _ROUND_TIMES if end <= 6 * time), None)
    step = step or _DAY * max(_round_above(end / 6 / _DAY), 1)
    return [(100 * n * step / end, format_duration(n * step)) for n in range(int(end / step) + 1)]


def _round_above(number: float) -> float:
    power = 10.0 ** math.floor(math.log10(number))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= number)


def _count(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")
