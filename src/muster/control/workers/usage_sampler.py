"""Gathers the samples of tasks into each job's measurements. A job without any costs nothing."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from muster.control.workers.worker import Ask, PacedWorker, drain
from muster.model.state.job import Job, Usage
from muster.model.usage.ledger import amounts
from muster.model.usage.measurements import FINEST_STEP, Measurements
from muster.model.views.usage import Amounts
from muster.store import Store

_MAX_SAMPLE = 120.0  # after a longer silence, what went on meanwhile is not known
_SOONEST_SAVE, _LATEST_SAVE = 4.0, 300.0
_SAVES_PER_AGE = 20
_SAVED_AT_ONCE = 200


@dataclass(slots=True)
class _Survey:
    since: float
    noted_at: float
    save_at: float
    unsaved: Measurements = field(default_factory=Measurements)
    over: bool = False


class UsageSampler(PacedWorker):
    def __init__(self, store: Store, ask: Ask) -> None:
        super().__init__(ask, first_pause=FINEST_STEP / 4)
        self._measured = store.measurements
        self._sampled: deque[str] = deque()
        self._changed: deque[Job] = deque()
        self._surveys: dict[str, _Survey] = {}

    def hear(self, job: str) -> None:
        """From any thread: the control loop has been sent a sample of one of the job's tasks."""
        self._sampled.append(job)
        self.nudge()

    def notice(self, jobs: Iterable[Job]) -> None:
        if self._surveys:
            self._changed.extend(jobs)

    def tick(self) -> float | None:
        ids = set(drain(self._sampled))
        found = self.ask(lambda engine, _: [*map(engine.jobs.get, ids)]) if ids else []
        now = time.time()
        for job in filter(None, found):
            self._note(job, now)
        for job in drain(self._changed):
            if not job.live and (survey := self._surveys.get(job.id)):
                survey.over = True
        for survey in self._surveys.values():
            survey.over |= now - survey.noted_at > _MAX_SAMPLE
        self._save([job for job, s in self._surveys.items() if s.over or s.save_at <= now], now)
        return FINEST_STEP if self._surveys else None

    def finish(self) -> None:
        self._save(list(self._surveys), time.time())

    def _note(self, job: Job, now: float) -> None:
        roles: dict[str, list[tuple[Amounts, Usage]]] = defaultdict(list)
        requests: dict[tuple[str, int], Amounts] = {}
        started = now
        for attempt in list(job.attempts.values()):
            if attempt.outcome is None and (usage := attempt.usage):
                if (kind := (attempt.role, attempt.revision)) not in requests:
                    requests[kind] = amounts(job.spec_of(attempt).roles[attempt.role].request)
                roles[attempt.role].append((requests[kind], usage))
                started = min(started, attempt.started_at or now)
        if not roles:
            return
        if (survey := self._surveys.get(job.id)) is None:
            # Of a task that is much older than this, another server has noted the past.
            noted_at = started if now - started < 2 * FINEST_STEP else now - FINEST_STEP
            survey = self._surveys[job.id] = _Survey(started, noted_at, now)
        if now > survey.noted_at:
            survey.unsaved.add_sample(survey.noted_at, now, roles)
        survey.noted_at, survey.over = now, False

    def _save(self, due: list[str], now: float) -> None:
        rest = iter(due)
        while part := {job: self._surveys[job] for job in islice(rest, _SAVED_AT_ONCE)}:
            if news := {job: s.unsaved for job, s in part.items() if s.unsaved.points}:
                self._measured.add(news)
            for job, survey in part.items():
                pause = (now - survey.since) / _SAVES_PER_AGE
                survey.save_at = now + min(max(pause, _SOONEST_SAVE), _LATEST_SAVE)
                survey.unsaved = Measurements()
                if survey.over:
                    del self._surveys[job]
