"""All of a server's chores, as the control loop sees them."""

from __future__ import annotations

from collections.abc import Collection

from muster.archive.blob_store import BlobStore
from muster.backends.router import BackendRouter
from muster.control.workers.alerts import Alerts
from muster.control.workers.log_archiver import LogArchiver
from muster.control.workers.queue_stats import QueueStatsRecorder
from muster.control.workers.retention import Retention
from muster.control.workers.usage_aggregator import UsageAggregator
from muster.control.workers.usage_sampler import UsageSampler
from muster.control.workers.watchdog import Suspect, Watchdog
from muster.control.workers.worker import Ask, BackgroundWorker
from muster.home import Home
from muster.lifecycle import Changes
from muster.model.reports import BackendEvent
from muster.model.server_settings import Settings
from muster.model.state.job import AttemptSampled, Job
from muster.store import Store


class BackgroundWorkers:
    def __init__(
        self,
        store: Store,
        backends: BackendRouter,
        home: Home,
        settings: Settings,
        suspect: Suspect,
        ask: Ask,
    ) -> None:
        self.alerts = Alerts(store, settings.alerts, backends.reach)
        self._watchdog = Watchdog(backends, backends.can_hear, suspect)
        self.census = QueueStatsRecorder(store, ask)
        self._surveyor = UsageSampler(store, ask)
        self.usage_aggregator = UsageAggregator(store, ask)
        self._all: list[BackgroundWorker] = [self.alerts, self._watchdog]
        self._all += [self.census, self._surveyor, self.usage_aggregator]
        shelf = BlobStore(settings.archive) if settings.archive else None
        self.log_archiver = (
            LogArchiver(store, backends, shelf) if shelf or store.is_shared else None
        )
        if self.log_archiver:
            backends.keeper = self.log_archiver
            self._all.append(self.log_archiver)
        if store.is_shared:
            backends.code.snapshot_store = store.snapshots
        if settings.retention is not None:
            self._all.append(Retention(store, home, settings.retention, shelf))

    def start(self) -> None:
        for worker in self._all:
            worker.start()

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()

    def resumed(self, jobs: Collection[Job]) -> None:
        self._watchdog.notice(jobs)
        self.census.start_over(jobs)
        self.usage_aggregator.start_over()
        if self.log_archiver:
            live = (a for job in jobs for a in job.attempts.values() if a.outcome is None)
            self.log_archiver.notice(live, ())

    def heard(self, news: BackendEvent) -> None:
        if isinstance(news, AttemptSampled):
            self._surveyor.hear(news.job)

    def committed(self, changes: Changes) -> None:
        self._watchdog.notice(changes.jobs)
        self.census.notice(changes.jobs)
        self._surveyor.notice(changes.jobs)
        self.usage_aggregator.notice(changes)
        if self.log_archiver:
            started = (attempt for _, attempts in changes.starts for attempt in attempts)
            self.log_archiver.notice(started, (attempt for _, attempt, _ in changes.ended))
        if any(self.alerts.raised_by(changes)):
            self.alerts.wake()
