"""The figures of a simulation: for all jobs, for each queue and for each user."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from muster.model.resources import CPU, GPU
from muster.model.state.job import JobState
from muster.model.units import MILLI
from muster.simulation.fairness import Fairness, measure_fairness
from muster.simulation.result import JobResult, Result
from muster.simulation.timeline import STEPS, Timeline

_OWNER_PART = {"queue": 0, "user": 1}


@dataclass(frozen=True, slots=True)
class Distribution:
    """A distribution of seconds. Percentiles are by nearest rank."""

    mean: float
    p50: float
    p90: float
    p99: float
    p999: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        known = sorted(value for value in values if value is not None)
        if not known:
            return None
        ranks = (math.ceil(len(known) * part / 1000) for part in (500, 900, 990, 999, 1000))
        return cls(math.fsum(known) / len(known), *(known[rank - 1] for rank in ranks))


@dataclass(frozen=True, slots=True)
class Group:
    """The jobs of one queue or one user."""

    name: str
    jobs: int
    succeeded: int
    refused: int
    wait: Distribution | None
    completion: Distribution | None
    preemptions: int  # tasks
    share: float  # of the cluster, on average
    fair_share: float  # what an ideal division would have given it


@dataclass(frozen=True, slots=True)
class Summary:
    jobs: int
    states: dict[str, int]
    refused: int  # these count as failed too
    makespan: float
    wait: Distribution | None
    completion: Distribution | None
    utilisation: dict[str, float]  # by resource, from 0 to 1
    allocated_at_end: dict[str, float]
    fairness: float
    preemptions: int  # tasks
    work_lost: dict[str, float]  # resource-seconds, such as GPU-seconds, that had to be redone
    work_lost_share: float  # of all work, for the resource where that is most
    queues: list[Group]
    users: list[Group]
    notes: list[str]

    def dump(self) -> dict[str, Any]:
        return asdict(self)


def summarise(result: Result, timeline: Timeline | None = None) -> Summary:
    timeline = timeline or Timeline(result)
    fairness = measure_fairness(result, timeline)
    jobs, capacity = result.jobs, result.capacity
    utilisation = {name: sum(used.values()) / STEPS for name, used in timeline.used.items()}
    redone = [run for run in result.runs if run.lost]
    lost = {n: sum(run.lost * run.request.get(n, 0) for run in redone) for n in capacity}
    work = {n: part * capacity[n] * result.end for n, part in utilisation.items() if part}
    live = Counter(run.request for run in result.runs if run.end is None)
    states = Counter(job.state for job in jobs)
    return Summary(
        jobs=len(jobs),
        states={state.value: states[state] for state in JobState if states[state]},
        refused=sum(job.refused for job in jobs),
        makespan=result.end,
        wait=Distribution.of(job.wait for job in jobs),
        completion=Distribution.of(job.completion for job in jobs),
        utilisation={name: round(part, 6) for name, part in utilisation.items()},
        allocated_at_end={
            name: sum(request.get(name, 0) * count for request, count in live.items()) / total
            for name, total in capacity.items()
        },
        fairness=round(fairness.score, 6),
        preemptions=sum(job.tasks_preempted for job in jobs),
        work_lost={n: amount / (MILLI if n in (CPU, GPU) else 1) for n, amount in lost.items()},
        work_lost_share=max((lost[n] / amount for n, amount in work.items()), default=0.0),
        queues=_groups(jobs, "queue", fairness),
        users=_groups(jobs, "user", fairness),
        notes=list(result.notes),
    )


def grouped(jobs: Iterable[JobResult], by: str) -> dict[str, list[JobResult]]:
    """Jobs by `queue` or `user`. One that was refused before it had a queue is in none."""
    groups = defaultdict(list)
    for job in jobs:
        groups[getattr(job, by)].append(job)
    return {name: groups[name] for name in sorted(groups) if name}


def _groups(jobs: Sequence[JobResult], by: str, fairness: Fairness) -> list[Group]:
    held, due = _totals(fairness.held, by), _totals(fairness.due, by)
    return [
        Group(
            name,
            jobs=len(members),
            succeeded=sum(job.state is JobState.SUCCEEDED for job in members),
            refused=sum(job.refused for job in members),
            wait=Distribution.of(job.wait for job in members),
            completion=Distribution.of(job.completion for job in members),
            preemptions=sum(job.tasks_preempted for job in members),
            share=round(held[name], 6),
            fair_share=round(due[name], 6),
        )
        for name, members in grouped(jobs, by).items()
    ]


def _totals(shares: Mapping[tuple[str, str], float], by: str) -> Mapping[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for owner, share in shares.items():
        totals[owner[_OWNER_PART[by]]] += share
    return totals
