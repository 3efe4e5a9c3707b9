"""Allocation and demand, over a fixed number of equal steps of a simulation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from itertools import accumulate

from muster.model.resources import Resources
from muster.simulation.result import JobResult, Result

STEPS = 240

Owner = tuple[str, str]  # a queue and a user in it


class Series:
    """The mean, in each step, of a sum of amounts that come and go."""

    def __init__(self, end: float) -> None:
        self._steps_per_second = STEPS / end if end else 0.0
        self._changes = [0.0] * (STEPS + 2)

    def add(self, start: float, end: float, amount: float) -> None:
        for at, change in ((start, amount), (end, -amount)):
            position = at * self._steps_per_second
            step = int(position)
            late = change * (position - step)  # the part that shows only from the next step
            self._changes[step] += change - late
            self._changes[step + 1] += late

    def values(self) -> list[float]:
        return [value if value > 1e-12 else 0.0 for value in accumulate(self._changes[:STEPS])]


def dominant_share(amounts: Mapping[str, int], capacity: Resources) -> float:
    """The largest part of any one resource."""
    return max((amounts.get(name, 0) / total for name, total in capacity.items()), default=0.0)


class Timeline:
    """Each task counts for its dominant share of the cluster in `held` and `demand`."""

    def __init__(self, result: Result) -> None:
        series = partial(Series, result.end)
        self.used = {name: series() for name in result.capacity}  # as parts of the capacity
        self.waiting: defaultdict[Owner, Series] = defaultdict(series)  # jobs
        self.held: defaultdict[Owner, Series] = defaultdict(series)
        self.demand: defaultdict[Owner, Series] = defaultdict(series)
        self._result = result
        self._parts = cache(self._parts_of)
        for job in result.jobs:
            if job.waits:
                self._add(job)

    def _add(self, job: JobResult) -> None:
        owner, last = (job.queue, job.user), self._result.end
        for since, until in job.waits:
            if until > since:
                self.waiting[owner].add(since, until, 1)
        size = sum(
            self._parts(role.request)[0] * role.replicas.max for role in job.spec.roles.values()
        )
        ready = job.waits[0][0]
        self.demand[owner].add(ready, last if job.finished is None else job.finished, size)
        for run in job.runs:
            end = last if run.end is None else run.end
            share, parts = self._parts(run.request)
            self.held[owner].add(run.start, end, share)
            for used, part in parts:
                used.add(run.start, end, part)

    def _parts_of(self, request: Resources) -> tuple[float, list[tuple[Series, float]]]:
        capacity = self._result.capacity
        parts = [(self.used[n], request[n] / capacity[n]) for n in capacity if request.get(n)]
        return dominant_share(request, capacity), parts
