"""A report's figures in words, for the terminal and the page alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from muster.model.resources import CPU, GPU
from muster.model.state.job import JobState
from muster.model.units import counted, round_duration
from muster.simulation.comparison import Change
from muster.simulation.report import Report, Run
from muster.simulation.result import JobResult
from muster.simulation.summary import Distribution, Group, Summary


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    value: str
    details: Sequence[str]
    current: str | None = None  # the value under the current queue file, if another is proposed


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    number: float | None = None  # what it sorts by; a cell with one is aligned right
    tone: str = ""  # `gains` or `loses`


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    left_out: int = 0  # rows


def headline(run: Run) -> str:
    summary, nodes = run.summary, counted(len(run.result.nodes), "node")
    states = dict(summary.states, refused=summary.refused)
    states[JobState.FAILED] = states.get(JobState.FAILED, 0) - summary.refused
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items() if count)
    text = f"{counted(summary.jobs, 'job')} on {nodes} over {round_duration(summary.makespan)}"
    return f"{text}: {counts}" if counts else text


def figures(report: Report) -> list[Figure]:
    main = GPU if (report.current or report.run).summary.utilisation.get(GPU) else CPU
    shown = _figures(report.run.summary, main)
    if report.current is None:
        return shown
    current = _figures(report.current.summary, main)
    return [replace(new, current=old.value) for new, old in zip(shown, current, strict=True)]


def _figures(summary: Summary, main: str) -> list[Figure]:
    others = [
        f"{resource_label(n)} {percent(part)}"
        for n, part in summary.utilisation.items()
        if n != main
    ]
    if ending := summary.allocated_at_end.get(main):
        others.append(f"{resource_label(main)} at the end {ending:.2%}")
    lost = [
        f"{hours:,.{0 if hours >= 100 else 2}f} {resource_label(name)}-hours"
        for name in (GPU, CPU)
        if (hours := summary.work_lost.get(name, 0) / 3600)
    ]
    return [
        _distribution_figure("Mean wait", summary.wait, "no job started"),
        _distribution_figure("Mean completion time", summary.completion, "no job succeeded"),
        Figure(
            f"{resource_label(main)} utilisation", percent(summary.utilisation.get(main, 0)), others
        ),
        Figure("Fairness", percent(summary.fairness), ["of capacity in use went where it was due"]),
        Figure(
            "Work lost",
            percent(summary.work_lost_share),
            [*lost, f"{counted(summary.preemptions, 'task')} preempted"],
        ),
    ]


def resource_label(resource: str) -> str:
    return resource.upper() if resource in (CPU, GPU) else resource


def percent(part: float) -> str:
    return "<0.1%" if 0 < part < 0.0005 else f"{part:.1%}".replace(".0%", "%")


def change_tables(report: Report, limit: int) -> Iterator[Table]:
    if report.comparison is None:
        return
    queues, users = report.comparison.queues, report.comparison.users
    for kind, changes in _distinct(queues, users):
        # A long list keeps both its ends: those who lose most and those who gain most.
        shown = (
            changes if len(changes) <= limit else [*changes[: limit // 2], *changes[-limit // 2 :]]
        )
        columns = (kind, "Verdict", "Jobs", "Delay", "Proposed", "Sooner", "Later", "Never start")
        rows = [_change_row(change) for change in shown]
        yield Table(f"Gains and losses by {kind.lower()}", columns, rows, len(changes) - len(rows))


def job_tables(run: Run, limit: int) -> Iterator[Table]:
    """Every job, if there are few enough to read."""
    columns = ("Job", "Queue", "State", "Submitted", "Started", "Finished", "Preempted")
    if 0 < len(run.result.jobs) <= limit:
        yield Table("Jobs", columns, [_job_row(job) for job in run.result.jobs])


def group_tables(summary: Summary, limit: int) -> Iterator[Table]:
    columns = ("Jobs", "Mean wait", "p99 wait", "Completion", "Share", "Due", "Preempted")
    for kind, groups in _distinct(summary.queues, summary.users):
        largest = sorted(groups, key=lambda group: (-group.share, -group.jobs))[:limit]
        rows = [_group_row(group) for group in largest]
        yield Table(f"By {kind.lower()}", (kind, *columns), rows, len(groups) - len(rows))


def failure_tables(run: Run, limit: int) -> Iterator[Table]:
    """Why jobs did not succeed, the commonest reason first."""
    counts: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], str] = {}
    for job in run.result.jobs:
        if job.state not in (JobState.SUCCEEDED, JobState.RUNNING):
            counts[job.state, job.reason] += 1
            first.setdefault((job.state, job.reason), job.name)
    rows = [
        (Cell(first[key] + (f" and {n - 1:,} more" if n > 1 else "")), Cell(key[0]), Cell(key[1]))
        for key, n in counts.most_common(limit)
    ]
    if rows:
        yield Table("Did not succeed", ("Job", "State", "Reason"), rows, len(counts) - len(rows))


_Row = TypeVar("_Row", Group, Change)


def _distinct(queues: list[_Row], users: list[_Row]) -> list[tuple[str, list[_Row]]]:
    """By default each user has a queue of the same name, and one table says it all."""
    if [(q.name, q.jobs) for q in queues] == [(u.name, u.jobs) for u in users]:
        return [("User", users)] if users else []
    both = [("Queue", queues), ("User", users if len(users) > 1 else [])]
    return [(kind, rows) for kind, rows in both if rows]


def _distribution_figure(label: str, distribution: Distribution | None, otherwise: str) -> Figure:
    if distribution is None:
        return Figure(label, "-", [otherwise])
    median, p99, longest = map(
        round_duration, (distribution.p50, distribution.p99, distribution.max)
    )
    details = [f"median {median}", f"p99 {p99}", f"max {longest}"]
    return Figure(label, round_duration(distribution.mean), details)


def _job_row(job: JobResult) -> Sequence[Cell]:
    return (
        *map(Cell, (job.name, job.queue, "refused" if job.refused else job.state)),
        *map(_duration, (job.submitted, job.started, job.finished)),
        _count(job.tasks_preempted),
    )


def _group_row(group: Group) -> Sequence[Cell]:
    return (
        Cell(group.name),
        _count(group.jobs),
        _duration(group.wait.mean if group.wait else None),
        _duration(group.wait.p99 if group.wait else None),
        _duration(group.completion.mean if group.completion else None),
        Cell(percent(group.share), group.share),
        Cell(percent(group.fair_share), group.fair_share),
        _count(group.preemptions),
    )


def _change_row(change: Change) -> Sequence[Cell]:
    before, after = change.unstarted_before, change.unstarted_after
    comparable = max(before, after) < change.jobs
    return (
        Cell(change.name),
        Cell(change.verdict, tone=change.verdict),
        _count(change.jobs),
        _duration(change.delay_before if comparable else None),
        _duration(change.delay_after if comparable else None),
        _count(change.sooner),
        _count(change.later),
        Cell(f"{after:,}" if before == after else f"{after:,} (was {before:,})", after - before),
    )


def _count(number: int) -> Cell:
    return Cell(f"{number:,}", number)


def _duration(seconds: float | None) -> Cell:
    return Cell("-", -1) if seconds is None else Cell(round_duration(seconds), seconds)
