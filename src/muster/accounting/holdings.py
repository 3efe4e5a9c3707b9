"""Sums up what running tasks hold as they come and go, so that a report need not visit each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from operator import neg

from muster.lifecycle import Changes
from muster.model.state.job import Job
from muster.model.usage.ledger import DAY, MICROSECOND, Held, Holding, LedgerKey, floor

_FIRST_SEEN_AT_ONCE = 1000  # jobs, so that the control loop can take turns in between


class Holdings:
    """A changed job is only noted at first, since many have ended before anybody looks."""

    def __init__(self, jobs: Iterable[Job], gpu_models: Mapping[str, str]) -> None:
        self.gpu_models = gpu_models  # by node
        self._unseen = [job for job in jobs if job.live]
        self._changed: set[Job] = set()
        self._parts: dict[Job, list[tuple[LedgerKey, Holding]]] = {}
        self._sums: dict[LedgerKey, Holding] = {}

    def notice(self, changes: Changes) -> None:
        self._changed.update(changes.revised, (job for job, _ in changes.starts))
        self._changed.update(job for job, _, _ in changes.ended)

    def catch_up(self) -> None:
        self._changed.update(self._unseen[-_FIRST_SEEN_AT_ONCE:])
        del self._unseen[-_FIRST_SEEN_AT_ONCE:]
        for job in self._changed:
            for account, part in self._parts.pop(job, ()):
                self._add(account, Holding._make(map(neg, part)))
            if parts := [*self._parts_of(job)]:
                self._parts[job] = parts
                for account, part in parts:
                    self._add(account, part)
        self._changed.clear()

    def held(self, now: float) -> Held | None:
        """None until it has been called often enough to see all the jobs that it began with."""
        self.catch_up()
        return None if self._unseen else Held(now, self._sums.copy())

    def _add(self, account: LedgerKey, part: Holding) -> None:
        before = self._sums.pop(account, None)
        if any(total := before.plus(part) if before else part):
            self._sums[account] = total

    def _parts_of(self, job: Job) -> Iterator[tuple[LedgerKey, Holding]]:
        live = (attempt for attempt in job.attempts.values() if attempt.outcome is None)
        for position, attempt in enumerate(live):
            amount = job.spec_of(attempt).roles[attempt.role].request.get
            cpu, memory, gpu = amount("cpu", 0), amount("memory", 0), amount("gpu", 0)
            day = floor(attempt.placed_at, DAY)
            late = round((attempt.placed_at - day) / MICROSECOND)
            model = self.gpu_models.get(attempt.node, "") if gpu else ""
            part = Holding(position == 0, cpu, memory, gpu, cpu * late, memory * late, gpu * late)
            yield LedgerKey(day, job.submitter.user, job.queue, model), part
