"""Running totals of what tasks are allocated, so that a report need not visit each task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from operator import neg

from muster.lifecycle import Changes
from muster.model.state.job import Job
from muster.model.usage.ledger import (
    HOUR,
    MICROSECOND,
    AllocationSnapshot,
    HourlyAllocation,
    LedgerKey,
    floor,
)

_FIRST_SEEN_AT_ONCE = 1000  # jobs, so that the control loop can run in between


class AllocationTotals:
    """Changed jobs are summed lazily, since many have ended before anybody asks."""

    def __init__(self, jobs: Iterable[Job], gpu_models: Mapping[str, str]) -> None:
        self.gpu_models = gpu_models  # by node
        self._unseen = [job for job in jobs if job.live]
        self._changed: set[Job] = set()
        self._parts: dict[Job, list[tuple[LedgerKey, HourlyAllocation]]] = {}
        self._sums: dict[LedgerKey, HourlyAllocation] = {}

    def notice(self, changes: Changes) -> None:
        self._changed.update(changes.revised, (job for job, _ in changes.starts))
        self._changed.update(job for job, _, _ in changes.ended)

    def catch_up(self) -> None:
        self._changed.update(self._unseen[-_FIRST_SEEN_AT_ONCE:])
        del self._unseen[-_FIRST_SEEN_AT_ONCE:]
        for job in self._changed:
            for key, part in self._parts.pop(job, ()):
                self._add(key, HourlyAllocation._make(map(neg, part)))
            if parts := [*self._parts_of(job)]:
                self._parts[job] = parts
                for key, part in parts:
                    self._add(key, part)
        self._changed.clear()

    def held(self, now: float) -> AllocationSnapshot | None:
        """None until all the initial jobs are summed, which may take several calls."""
        self.catch_up()
        return None if self._unseen else AllocationSnapshot(now, self._sums.copy())

    def _add(self, key: LedgerKey, part: HourlyAllocation) -> None:
        before = self._sums.pop(key, None)
        if any(total := before.plus(part) if before else part):
            self._sums[key] = total

    def _parts_of(self, job: Job) -> Iterator[tuple[LedgerKey, HourlyAllocation]]:
        live = (attempt for attempt in job.attempts.values() if attempt.outcome is None)
        for position, attempt in enumerate(live):
            amount = job.spec_of(attempt).roles[attempt.role].request.get
            cpu, memory, gpu = amount("cpu", 0), amount("memory", 0), amount("gpu", 0)
            hour = floor(attempt.placed_at, HOUR)
            late = round((attempt.placed_at - hour) / MICROSECOND)
            model = self.gpu_models.get(attempt.node, "") if gpu else ""
            offsets = cpu * late, memory * late, gpu * late
            part = HourlyAllocation(position == 0, cpu, memory, gpu, *offsets)
            yield LedgerKey(hour, job.submitter.user, job.queue, model), part
