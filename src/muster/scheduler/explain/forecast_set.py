"""The jobs that a forecast must simulate, found without walking a long backlog."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, Rank
from muster.scheduler.state.queue_tree import Association


class ForecastSet(NamedTuple):
    jobs: list[str]  # all that run or have a claim, and each user's first pending; oldest first
    last: list[str]  # the last included job of each user who has more pending


def forecast_set(state: SchedulerState, job: str, limit: int) -> ForecastSet:
    """All users share `limit` pending jobs, and the job's own user gets up to `limit`."""
    own = state.jobs.get(job)
    each = max(limit // (sum(bool(assoc.heads) for assoc in state.tree.assocs) or 1), 2)
    found, last = {claim.request.job for claim in state.claims}, []
    for assoc in state.tree.assocs:
        depth = limit if own and own.assoc is assoc else each
        first = list(islice(_pending_jobs(assoc), depth + 1))
        found.update(assoc.running, first[:depth])
        if len(first) > depth:
            last.append(first[depth - 1].id)
    return ForecastSet([info.id for info in sorted(found, key=attrgetter("number"))], last)


def _pending_jobs(assoc: Association) -> Iterator[JobInfo]:
    """Merges the association's heaps, and visits no more of them than the caller reads."""
    fringe: list[tuple[Rank, int, list[Rank]]] = []
    heads = iter(assoc.heads)
    head = next(heads, None)
    while fringe or head:
        if head and (not fringe or head < fringe[0][0]):
            rank, position, heap = head, 0, assoc.heaps[head[-1].req_class]
            head = next(heads, None)
        else:
            rank, position, heap = heapq.heappop(fringe)
        for child in range(2 * position + 1, min(2 * position + 3, len(heap))):
            heapq.heappush(fringe, (heap[child], child, heap))
        if rank[-1].rank is rank and rank[-1].role is None:
            yield rank[-1].job
