"""One iteration of the control loop: apply what has arrived, decide, commit, act."""

from __future__ import annotations

from muster.accounting import charges
from muster.backends.router import BackendRouter
from muster.control import dispatch
from muster.control.admission.submit import Admission
from muster.control.clusters.changes import ClusterChanges
from muster.control.clusters.selection import WeightedRoundRobin
from muster.control.workers.alerts import Alerts
from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.proxy_routes import ProxyStatus
from muster.model.queue.spec import QueueConfig
from muster.monitoring import metrics
from muster.store import Commit, NewJob, Store


class Iteration:
    def __init__(
        self,
        engine: Engine,
        store: Store,
        backends: BackendRouter,
        round_robin: WeightedRoundRobin,
        proxy: ProxyStatus,
        now: float,
    ) -> None:
        self.engine = engine
        self.now = now
        self.admission = Admission(engine, store, backends, round_robin, proxy)
        self.clusters = ClusterChanges(engine, backends)
        self._store = store
        self.backends = backends
        self._queues: QueueConfig | None = None
        self._queues_text: str | None = None

    def set_queues(self, config: QueueConfig, text: str | None) -> list[str]:
        warnings = self.engine.set_queues(config, self.now)
        self._queues, self._queues_text = config, text
        return warnings

    def commit(self, alerts: Alerts) -> Changes:
        """If this raises, the engine is ahead of the store and must be rebuilt."""
        changes = self.engine.decide(self.now)
        dispatch.address(self.engine, self.backends, changes)
        self.clusters.follow_checkpoints(changes, self.now)
        batch = Commit(
            new_jobs=[*self.admission.accepted, *(NewJob(*member) for member in changes.members)],
            batch_records=[*self.admission.batch_records.values()],
            new_attempts=[attempt for _, attempts in changes.starts for attempt in attempts],
            jobs=changes.jobs,
            attempts=changes.attempts,
            events=changes.events,
            respecified={*changes.revised, *self.clusters.revised},
            queues=self._queues,
            queues_text=self._queues_text,
            estimates=self.engine.scheduler.estimates(),
            drain_states=changes.drain_states,
            alerts=[*alerts.raised_by(changes)],
            clusters=self.clusters.changed,
            charges=charges.of(changes),
        )
        if batch:
            with metrics.COMMITS.time():
                self._store.commit(batch)
        return changes

    def after_commit(self, changes: Changes) -> None:
        if self._queues is not None:
            self.backends.set_queues(self._queues)
        self.clusters.apply()
        self.admission.describe_accepted(changes.events, self.now)
