"""Which runs a schedule makes at a given time, and which it lets go."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice, takewhile

from muster.model.job.resolved import ResolvedSchedule
from muster.model.state.parents import Progress
from muster.model.units import counted

LATE = 60.0  # a run that is noticed within this time is on time, and not missed
MAX_CAUGHT_UP = 100
_MAX_COUNTED = 10_000  # counting a year of seconds would hold up every other job
_MAX_NOTED = 1000  # a job that always outlasts its period must not fill the history


@dataclass(slots=True)
class DueRuns:
    runs: list[float] = field(default_factory=list)  # the due time of each run to make now
    replace: bool = False  # the unfinished runs are to be cancelled
    notes: list[tuple[str, str]] = field(default_factory=list)  # events: kind and message


def advance(schedule: ResolvedSchedule, progress: Progress, now: float, *, busy: bool) -> DueRuns:
    """Bring `progress` up to `now`. `busy` says whether an earlier run is unfinished."""
    plan = DueRuns()
    if progress.next_at is not None and progress.next_at <= now:
        due = _take_due(schedule, progress, now, plan)
        _admit(schedule, progress, due, plan, busy=busy or bool(progress.backlog))
    count = len(progress.backlog) if schedule.overlap == "allow" else 0 if busy else 1
    plan.runs, progress.backlog = progress.backlog[:count], progress.backlog[count:]
    return plan


def _take_due(
    schedule: ResolvedSchedule, progress: Progress, now: float, plan: DueRuns
) -> list[float]:
    """Apply the rule for missed runs."""
    first = progress.next_at
    assert first is not None
    passed = takewhile(lambda at: at <= now, schedule.times_after(first))
    due = [first, *islice(passed, _MAX_COUNTED)]
    uncounted = len(due) > _MAX_COUNTED
    if uncounted:
        due = sorted({*due, *islice(schedule.times_before(now), MAX_CAUGHT_UP)})
    progress.next_at = next(schedule.times_after(now), None)

    on_time = now - due[-1] <= LATE
    kept = {"all": MAX_CAUGHT_UP, "latest": 1, "skip": int(on_time)}[schedule.missed]
    missed = due[: max(len(due) - kept, 0)]
    if missed:
        progress.missed += len(missed)
        runs = f"{'at least ' if uncounted else ''}{counted(len(missed), 'run')}"
        plan.notes.append(("missed", f"{runs} due {_span(schedule, missed)}, while no server ran"))
    return due[len(missed) :]


def _admit(
    schedule: ResolvedSchedule, progress: Progress, due: list[float], plan: DueRuns, *, busy: bool
) -> None:
    """Apply the overlap policy."""
    if not due:
        return
    waiting = progress.backlog + due
    if schedule.overlap == "skip" and busy:
        dropped = due
    else:
        keeps_all = schedule.missed == "all" and schedule.overlap != "replace"
        limit = MAX_CAUGHT_UP if keeps_all else 1
        dropped, progress.backlog = waiting[:-limit], waiting[-limit:]
        plan.replace = schedule.overlap == "replace"
    progress.missed += len(dropped)
    if dropped and progress.missed <= _MAX_NOTED:
        runs = f"{counted(len(dropped), 'run')} due {_span(schedule, dropped)}"
        plan.notes.append(("overlapped", f"left out {runs}, as an earlier one had not finished"))


def _span(schedule: ResolvedSchedule, times: list[float]) -> str:
    first, last = schedule.in_words(times[0]), schedule.in_words(times[-1])
    return f"at {first}" if first == last else f"from {first} to {last}"
