"""Adds, changes and removes clusters while jobs run."""

from __future__ import annotations

from dataclasses import replace

from muster.backends.router import BackendRouter
from muster.control.clusters import selection
from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.cluster import ClusterSpec
from muster.model.errors import Conflict
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Attempt, AttemptEnded, Event, Job, JobState, Outcome
from muster.model.units import counted


class ClusterChanges:
    """Lives for one iteration, which commits `changed`. None there removes a cluster."""

    def __init__(self, engine: Engine, backends: BackendRouter) -> None:
        self.changed: dict[str, ClusterSpec | None] = {}
        self.revised: dict[Job, None] = {}  # jobs whose specs are to be stored again
        self._engine = engine
        self._backends = backends

    def put(self, spec: ClusterSpec, now: float) -> None:
        self.changed[spec.name] = spec
        self._untie(now)
        if spec.drained:  # at once, since the backend reports it only an iteration later
            for node in [n for n in self._engine.nodes.values() if n.backend == spec.name]:
                self._engine.set_node(replace(node, cordoned=True), now)

    def drain(self, name: str, evict: bool, now: float) -> None:
        spec = self.changed.get(name) or self._backends.cluster(name).spec
        self.put(spec.model_copy(update={"drained": True}), now)
        for attempt in self._attempts_on(name) if evict else ():
            self._engine.maintenance.reclaim(attempt, f"cluster {name} is being drained", now)

    def vacate(self, name: str, now: float) -> None:
        """Drain a cluster that has no tasks, or raise Conflict."""
        if live := self._attempts_on(name):
            raise Conflict(
                f"cluster {name} has {counted(len(live), 'task')}; drain it and let them finish, "
                "or give --evict to move them"
            )
        self.drain(name, False, now)

    def remove(self, name: str, force: bool, now: float) -> None:
        """With `force`, its tasks count as lost, though their pods may run on."""
        if force:
            self.drain(name, False, now)
        else:
            self.vacate(name, now)
        self.changed[name] = None
        self._untie(now)
        message = f"was lost with cluster {name}, which was removed"
        for attempt in self._attempts_on(name):
            lost = AttemptEnded(*attempt.identity, now, Outcome.LOST, message=message)
            self._engine.report(lost, now)

    def follow_checkpoints(self, changes: Changes, now: float) -> None:
        """Have the jobs that have just been placed restart where their checkpoints will be.

        One that waits in a cluster's own queue may yet go elsewhere, until it has started there.
        """
        placed = [(job, a[0]) for job, a in changes.starts if not a[0].capabilities.places_tasks]
        started = (a for a in changes.attempts if a.capabilities.places_tasks and a.started_at)
        placed += [(job, a) for a in started if (job := self._engine.jobs.get(a.job))]
        for job, attempt in placed:
            backend = self._backends.clusters.get(attempt.backend)
            if backend is None or job.spec.checkpoints is None or job.external is not None:
                continue
            if job.spec.checkpoint_store:  # which every cluster can reach
                continue
            if tied := selection.tied_to_checkpoints(job.spec, backend.spec):
                self._update_placement(job, tied, now)
            elif backend.spec.storage is None and job.state is JobState.STARTING:
                message = (
                    f"cluster {backend.spec.name} has no storage for checkpoints, so "
                    "MUSTER_CHECKPOINT_DIR ends with each pod"
                )
                changes.events.append(Event(job.id, now, "notice", message))

    def apply(self) -> None:
        """Once `changed` has been committed."""
        for name, spec in self.changed.items():
            if spec is None:
                self._backends.remove_cluster(name)
            elif added := self._backends.set_cluster(spec):
                added.adopt(self._engine.jobs, [])

    def _untie(self, now: float) -> None:
        specs = {name: each.spec for name, each in self._backends.clusters.items()} | self.changed
        storages = {spec.storage for spec in specs.values() if spec}
        for job in list(self._engine.jobs.values()):
            if job.run and (spec := selection.untied(job.spec, storages)):
                self._update_placement(job, spec, now)
                self._engine.notice(job, "no cluster has its checkpoints any more", now)

    def _update_placement(self, job: Job, spec: ResolvedJob, now: float) -> None:
        self._engine.update_placement(job, spec, now)
        self.revised[job] = None

    def _attempts_on(self, name: str) -> list[Attempt]:
        attempts = (a for job in self._engine.jobs.values() for a in job.attempts.values())
        return [a for a in attempts if a.outcome is None and a.backend == name]
