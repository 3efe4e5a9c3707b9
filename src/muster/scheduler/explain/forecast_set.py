"""The jobs that shape the near future, found without walking a long backlog."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.jobs import JobInfo, Rank
from muster.scheduler.state.queue_tree import UserNode


class ForecastSet(NamedTuple):
    jobs: list[str]  # all that have room, and the first of each user's that wait; oldest first
    last: list[str]  # of each user who has more waiting


def outlook_of(state: SchedulerState, job: str, most: int) -> ForecastSet:
    """The users share `most` waiting jobs, and the job's own user gets as many again."""
    own = state.jobs.get(job)
    each = max(most // (sum(bool(member.heads) for member in state.tree.members) or 1), 2)
    found, last = {hold.ticket.job for hold in state.holds}, []
    for member in state.tree.members:
        depth = most if own and own.member is member else each
        first = list(islice(_in_line(member), depth + 1))
        found.update(member.running, first[:depth])
        if len(first) > depth:
            last.append(first[depth - 1].id)
    return ForecastSet([entry.id for entry in sorted(found, key=attrgetter("number"))], last)


def _in_line(member: UserNode) -> Iterator[JobInfo]:
    """Merges its lanes, and visits no more of their heaps than is asked for."""
    fringe: list[tuple[Rank, int, list[Rank]]] = []
    heads = iter(member.heads)
    head = next(heads, None)
    while fringe or head:
        if head and (not fringe or head < fringe[0][0]):
            rank, place, lane = head, 0, member.lanes[head[-1].shape]
            head = next(heads, None)
        else:
            rank, place, lane = heapq.heappop(fringe)
        for child in range(2 * place + 1, min(2 * place + 3, len(lane))):
            heapq.heappush(fringe, (lane[child], child, lane))
        if rank[-1].rank is rank and rank[-1].role is None:
            yield rank[-1].job
