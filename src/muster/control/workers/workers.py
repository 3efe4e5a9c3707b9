"""All of a server's background workers, as the control loop sees them."""

from __future__ import annotations

from collections.abc import Collection

from muster.archive.blob_store import BlobStore
from muster.archive.reader import Archive, MergedLogs
from muster.backends.router import BackendRouter
from muster.control.results.reader import MetricReader
from muster.control.workers.alerts import Alerts
from muster.control.workers.log_archiver import LogArchiver
from muster.control.workers.queue_stats import QueueStatsRecorder
from muster.control.workers.retention import Retention
from muster.control.workers.spark_sessions import SparkSessions
from muster.control.workers.studies import EarlyStopping, Winners
from muster.control.workers.usage_aggregator import UsageAggregator
from muster.control.workers.usage_sampler import UsageSampler
from muster.control.workers.watchdog import Watchdog
from muster.control.workers.worker import Ask, BackgroundWorker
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
        settings: Settings,
        change: Ask,
        ask: Ask,
        log_archiver: LogArchiver | None,
    ) -> None:
        self._backends = backends
        self.alerts = Alerts(store, settings.alerts, backends.services.egress)
        self._watchdog = Watchdog(backends, change)
        self._spark_sessions = SparkSessions(backends, change)
        self.queue_stats = QueueStatsRecorder(store, ask)
        self._sampler = UsageSampler(store, ask)
        self.usage_aggregator = UsageAggregator(store, ask)
        self._all: list[BackgroundWorker] = [self.alerts, self._watchdog, self._spark_sessions]
        self._all += [self.queue_stats, self._sampler, self.usage_aggregator]
        blobs = BlobStore(settings.archive) if settings.archive else None
        logs = MergedLogs(Archive(store.logs, blobs), backends, remembers=False)
        reader = MetricReader(store, logs, backends.services.home)
        self._studies = EarlyStopping(reader, change), Winners(reader, change)
        self._all += self._studies
        self._log_archiver = log_archiver
        if log_archiver:
            self._all.append(log_archiver)
        if settings.retention is not None:
            self._all.append(Retention(store, backends.services.home, settings.retention, blobs))

    def start(self) -> None:
        for worker in self._all:
            worker.start()

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()

    def resumed(self, jobs: Collection[Job], parents: Collection[Job]) -> None:
        for worker in self._studies:
            worker.notice((*parents, *jobs))
        self._watchdog.notice(jobs)
        self._spark_sessions.notice(jobs)
        self.queue_stats.reset(jobs)
        self.usage_aggregator.reset()

    def reported(self, event: BackendEvent) -> None:
        if isinstance(event, AttemptSampled):
            self._sampler.sampled(event.job)

    def committed(self, changes: Changes) -> None:
        for worker in self._studies:
            worker.notice(changes.jobs)
        self._watchdog.notice(changes.jobs)
        self._spark_sessions.notice(changes.jobs)
        self.queue_stats.notice(changes.jobs)
        self._sampler.notice(changes.jobs)
        self.usage_aggregator.notice(changes)
        if self._log_archiver:
            ended = (attempt for _, attempt, _ in changes.ended)
            self._log_archiver.seal_ended(a for a in ended if self._backends.of(a).has_log(a))
        if any(self.alerts.raised_by(changes)):
            self.alerts.wake()
