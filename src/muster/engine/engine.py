"""Takes every event, and hands it to the lifecycle and the scheduler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from muster.engine.cluster_rules import ClusterRules, explained, with_bars
from muster.engine.maintenance import Maintenance
from muster.engine.parents import ParentController
from muster.engine.retrying import RetryPolicy
from muster.engine.scheduler_sync import SchedulerSync
from muster.engine.services import ServiceCommands
from muster.lifecycle import Changes, Lifecycle, dependencies, turns
from muster.lifecycle.timers import Timers, earliest
from muster.model.auth.permissions import Permissions
from muster.model.errors import Forbidden, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state import members
from muster.model.state.external import DesiredJob
from muster.model.state.faults import placeholder
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    Job,
    JobState,
    Outcome,
    Report,
    Submitter,
    TaskKey,
    Usage,
)
from muster.model.state.maintenance import DrainState
from muster.model.state.service import ServiceState
from muster.model.state.waiting import waiting_tasks
from muster.model.units import counted, round_duration
from muster.model.views.scheduler import Explanation, NodeStatus
from muster.scheduler import Scheduler, Start


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All that an engine is rebuilt from: after a restart, or in a forecast's process."""

    queues: QueueConfig
    nodes: Sequence[Node]
    jobs: Sequence[Job]  # the unfinished ones, oldest first
    estimates: Mapping[str, Any]
    drain_states: Mapping[str, DrainState] = field(default_factory=dict)
    operator: str | None = None  # of a shared server, whose other users need roles
    foreign_use: Mapping[str, Mapping[str, Resources]] = field(default_factory=dict)


class Engine:
    """Feed it what happened, then call `decide` for what to store and do."""

    def __init__(self, now: float) -> None:
        self.scheduler = Scheduler()
        self.jobs: dict[str, Job] = {}  # the unfinished ones, but for parents
        self.external_jobs: dict[str, Job] = {}  # the external workloads among them, by origin
        self.nodes: dict[str, Node] = {}
        self.queues = QueueConfig()
        self.operator: str | None = None
        self._lifecycle = Lifecycle(now)
        self.maintenance = Maintenance(
            self.nodes, self.jobs, self.scheduler, self._lifecycle, self._follow
        )
        self._retries = RetryPolicy(self.nodes, self.scheduler, self._lifecycle)
        self._timers = Timers()
        self._sync = SchedulerSync(self.scheduler, self._as_scheduled)
        self.cluster_rules = ClusterRules(
            self.maintenance, self.nodes, self.scheduler, self._lifecycle, self._sync, self._follow
        )
        self._dependents: dict[str, list[Job]] = {}
        self.parents = ParentController(
            self._lifecycle, self._timers, self._track, self._follow, self._admit_run
        )
        self.services = ServiceCommands(self._lifecycle, self._follow)

    @classmethod
    def restore(cls, snapshot: Snapshot, now: float) -> Self:
        """Takes over the snapshot's jobs, and will change them."""
        engine = cls(now)
        engine.operator = snapshot.operator
        engine.set_queues(snapshot.queues, now)
        engine.maintenance.restore(snapshot.drain_states, now)
        for node in snapshot.nodes:
            engine.set_node(node, now)
        for backend, by_queue in snapshot.foreign_use.items():
            engine.cluster_rules.set_foreign_use(backend, by_queue)
        engine.scheduler.restore(snapshot.estimates)
        for job in snapshot.jobs:
            if not job.fault:
                engine._track(job, now)
        for job in snapshot.jobs:
            if job.fault:  # last, so that their parents and dependents learn of their ends
                engine._abort(job, snapshot.jobs, now)
        return engine

    def snapshot(self, only: Sequence[Job] | None = None) -> Snapshot:
        """Shares this engine's jobs: copy or pickle it before the next event."""
        estimates = self.scheduler.estimates(everything=True)
        nodes, jobs = [*self.nodes.values()], [*self.jobs.values()] if only is None else only
        drains, foreign = self.maintenance.drain_states, self.cluster_rules.foreign_use
        return Snapshot(self.queues, nodes, jobs, estimates, drains, foreign_use=foreign)

    def set_queues(self, config: QueueConfig, now: float) -> list[str]:
        warnings = self.scheduler.set_queues(config, now)
        self.queues = config
        return warnings

    def set_node(self, node: Node, now: float) -> None:
        """The tasks of a node that is down stay until they are reported lost."""
        self.nodes[node.name] = node
        self.maintenance.update_scheduler(node.name, now)

    def node_statuses(self) -> list[NodeStatus]:
        def with_drain(node: NodeStatus) -> NodeStatus:
            if (drain := self.maintenance.drain_states.get(node.name)) is None:
                return node
            state = node.state if node.state == "down" else drain.state
            return node.model_copy(update={"state": state, "reason": drain.reason})

        return [*map(with_drain, self.scheduler.nodes())]

    def remove_node(self, name: str, now: float) -> None:
        if self.nodes.pop(name, None):
            self.scheduler.remove_node(name, now)
            self.maintenance.forget(name, now)

    def submit(
        self,
        job_id: str,
        spec: ResolvedJob,
        submitter: Submitter,
        now: float,
        after: Sequence[Job] = (),
    ) -> Job:
        """Accept a job or raise Refused. `after` has the jobs of `spec.dependencies()`."""
        queues = [self.scheduler.admit(part, submitter, now) for part in spec.parts]
        return self.accept(Job(job_id, spec, submitter, queues[0], now), queues, after)

    def accept(self, job: Job, queues: list[str], after: Sequence[Job] = ()) -> Job:
        """Like `submit`, for a job whose parts the scheduler has admitted to these queues."""
        job, now = members.begin(job, queues), job.submitted_at
        if after:
            dependencies.wait_for(job, [dependency.id for dependency in after])
        self._lifecycle.submit(job, now)
        for dependency in dict.fromkeys(after):
            if dependency.state.finished and dependency.id in job.waits_for:
                self._lifecycle.dependency_ended(job, dependency, now)
        self._track(job, now)
        return job

    def accept_external(self, job_id: str, desired: DesiredJob, queue: str, now: float) -> Job:
        """Accept an external workload, in the queue to which the scheduler has admitted it."""
        job = Job(job_id, desired.spec, desired.submitter, queue, now, external=desired.external)
        return self.accept(job, [queue])

    def revise(self, job: Job, desired: DesiredJob | None, now: float) -> None:
        self._lifecycle.revise(job, desired)
        if job.not_before is None:
            self.scheduler.revise(job, now)

    def cancel(self, job_id: str, reason: str, now: float) -> None:
        if job := self.jobs.get(job_id):
            if job.external:
                job.external = replace(job.external, dismissed=True)
            self.withdraw(job, reason, now)
        else:
            self.parents.cancel(job_id, reason, now)

    def withdraw(self, job: Job, reason: str, now: float) -> None:
        """Like `cancel`, but an external workload's pending pods are left to their owner."""
        self._lifecycle.cancel(job, reason, now)
        self._follow(job, now)

    def stop_early(self, job_id: str, reason: str, now: float) -> None:
        """Cancel a member, without that counting against its sweep."""
        if (job := self.jobs.get(job_id)) and job.is_active:
            job.skipped = True
            self.withdraw(job, reason, now)

    def settle_best(
        self, job_id: str, reference: str, winner: str | None, problem: str, now: float
    ) -> None:
        """Give a job the member that it named as `SWEEP:best`, or fail it with the problem."""
        self._dependents.pop(reference, None)
        if (job := self.find(job_id)) and reference in job.waits_for:
            self._lifecycle.best_found(job, reference, winner, problem, now)
            self._follow(job, now)

    def complete(self, job: Job, reason: str, now: float) -> None:
        self._lifecycle.complete(job, reason, now)
        self._follow(job, now)

    def suspend(self, job: Job, reason: str, now: float) -> None:
        if job.progress:
            self.parents.suspend(job.id, reason, now)
        else:
            self._lifecycle.suspend(job, reason, now)
        self._follow(job, now)

    def resume(self, job: Job, reason: str, now: float) -> None:
        if job.progress:
            self.parents.resume(job.id, reason, now)
        else:
            self._lifecycle.resume(job, reason, now)
        self._follow(job, now)

    def scale(self, job: Job, spec: ResolvedJob, role: str, *, in_place: bool, now: float) -> None:
        size = spec.roles[role].replicas
        words = f"{size.min} to {size.max} tasks" if size.elastic else counted(size.max, "task")
        self._sync.expect_changes(job)
        self._lifecycle.respecify(job, spec, f"role {role} now has {words}", now)
        self._lifecycle.scale(job, role, in_place=in_place, now=now)
        self._follow(job, now)

    def withhold(self, job: Job, unwanted: frozenset[TaskKey], now: float) -> None:
        """Stop these optional tasks, and grow into none of them."""
        if job.is_active and unwanted != job.unwanted:
            self._sync.expect_changes(job)
            self._lifecycle.withhold(job, unwanted, now)
            self._follow(job, now)

    def update(self, job: Job, spec: ResolvedJob, queue: str | None, why: str, now: float) -> None:
        """The spec has another timeout or priority. Only a job with no task may change queues."""
        if queue is not None:
            self._sync.forget(job, now)
            job.queue = queue
            if job.progress:
                job.progress.queues = [queue] * len(spec.parts)
        if not job.progress:
            self._sync.expect_changes(job)
        job.spec = spec
        self._lifecycle.changes.revised[job] = None
        self._lifecycle.note(job, now, "updated", why)
        self._follow(job, now)

    def report_hang(self, job_id: str, run: int, finding: Outcome, reason: str, now: float) -> None:
        job = self.jobs.get(job_id)
        if job is not None and job.run == run and job.state is JobState.RUNNING:
            self._lifecycle.report_hang(job, finding, reason, now)
            self._follow(job, now)

    def find(self, job_id: str) -> Job | None:
        """An unfinished job, parent or not."""
        return self.jobs.get(job_id) or self.parents.jobs.get(job_id)

    def report(self, report: Report, now: float) -> None:
        job = self.jobs.get(report.job)
        if job is None:
            return
        gang = job.attempts
        if (attempt := self._lifecycle.report(job, report, now)) is None:
            return
        self.maintenance.note(job, attempt, now)
        if isinstance(report, AttemptEnded) and report.node_is_broken:
            self.maintenance.quarantine(
                attempt.node, f"{attempt.task} of {job.id} {report.message}", now
            )
        if attempt.outcome is not None:
            if not job.state.finished and not job.external:
                self._retries.prepare(job, attempt, gang.values(), now)
            self._sync.ended(job, attempt, now)
        self._follow(job, now)

    def observe(self, attempt: Attempt, usage: Usage, now: float) -> None:
        if attempt.outcome is None and not self.jobs[attempt.job].fault:
            attempt.usage = usage
            self.scheduler.observe(attempt.job, attempt.role, attempt.index, usage, now)

    def update_placement(self, job: Job, spec: ResolvedJob, now: float) -> None:
        """Change where a job may run, from its next run on. The caller stores the new spec."""
        job.spec = spec
        if job.state is JobState.QUEUED:
            self._sync.forget(job, now)
            self._follow(job, now)

    def revoke(self, user: str, reason: str, now: float) -> None:
        """Pause the user's schedules, and close what they have opened of their jobs."""
        for job in [*self.jobs.values(), *self.parents.jobs.values()]:
            if job.submitter.user != user:
                continue
            if job.spec.schedule:
                self.parents.pause(job.id, reason, now)
            elif job.spec.links or job.service_state:
                job.revoked_at = now
                self.notice(job, reason, now)

    def notice(self, job: Job, message: str, now: float) -> None:
        """Add a line to a job's history."""
        self._lifecycle.note(job, now, "notice", message)

    def note_ready(self, attempt: Attempt, now: float) -> None:
        self._lifecycle.ready(job := self.jobs[attempt.job], attempt)
        self._follow(job, now)

    def note_delay(self, attempt: Attempt, message: str, now: float) -> None:
        self._lifecycle.delayed(self.jobs[attempt.job], attempt, message, now)

    def catch_up(self, now: float) -> Changes:
        """Like `decide`, but schedules nothing: for a caller with more to report at this time."""
        self._fire_timers(now)
        return self._lifecycle.take_changes()

    def decide(self, now: float) -> Changes:
        """Fire due timers, schedule, and hand over all that changed since the last call."""
        self._fire_timers(now)
        for decision in self.scheduler.schedule(now):
            job = self.jobs[decision.job]
            if isinstance(decision, Start):
                self._lifecycle.place(job, decision.placements, now)
            else:
                self._lifecycle.evict(job, decision.tasks, decision.reason, now)
            self._follow(job, now)
        return self._lifecycle.take_changes()

    def next_wakeup(self) -> float | None:
        wakeups = self._timers.next(), self.maintenance.timers.next(), self.scheduler.next_wakeup()
        return earliest(*wakeups)

    def explain(self, job_id: str, now: float, *, brief: bool = False) -> Explanation | None:
        """Why a job or some of its tasks wait, or None if they do not."""
        if (job := self.find(job_id)) is None:
            return None
        if job.state is not JobState.QUEUED:
            return self._explain_tasks(job, now, brief=brief)
        if job.waits_for:
            reason = dependencies.describe_wait(job, self.find)
            return Explanation(cause="dependency", reason=reason)
        if job.progress:
            return self.parents.explain(job, lambda member: self.explain(member, now, brief=brief))
        if job.not_before is not None:
            left = round_duration(job.not_before - now)
            return Explanation(cause="pause", reason=f"{job.reason} ({left} left)")
        return explained(job, self.scheduler.explain(job_id, now, brief=brief))

    def _explain_tasks(self, job: Job, now: float, *, brief: bool) -> Explanation | None:
        if not (waiting := len(waiting_tasks(job))):
            return None
        if not job.owed and (reason := turns.describe_wait(job)):
            return Explanation(cause="dependency", reason=reason)
        why = explained(job, self.scheduler.explain(job.id, now, brief=brief))
        if why.cause == "started":
            return None
        reason = f"{counted(waiting, 'more task waits', 'more tasks wait')}: {why.reason}"
        return why.model_copy(update={"reason": reason})

    def _as_scheduled(self, job: Job, now: float) -> Job:
        return with_bars(self._retries.with_avoided_nodes(job, now))

    def _admit_run(self, spec: ResolvedJob, submitter: Submitter, now: float) -> str:
        """A schedule's run is checked as if its owner had submitted it now."""
        if self.operator not in (None, submitter.user) and submitter.namespace is None:
            try:
                spec = Permissions(submitter, self.queues).authorize(spec)
            except Forbidden as error:
                raise Refused.at(("queue",), str(error)) from None
        return self.scheduler.admit(spec, submitter, now)

    def _fire_timers(self, now: float) -> None:
        self.maintenance.tick(now)
        self.parents.begin_iteration()
        while (due := self._timers.pop_due(now)) is not None:
            if parent := self.parents.jobs.get(due):
                self.parents.tick(parent, now)
                continue
            job = self.jobs[due]
            self._lifecycle.tick(job, now)
            self._follow(job, now)
        self.parents.end_iteration(now)

    def _abort(self, job: Job, others: Sequence[Job], now: float) -> None:
        """Nothing of what the job asks for is looked at again. A parent cancels its members."""
        job.spec = placeholder(job.spec.name, job.attempts.values())
        job.service_state = job.restart_state = None
        job.waits_for = job.owed = ()
        if job.live:
            self._track(job, now)
        else:
            self.parents.note(job, now)
        self._lifecycle.abort(job, now)
        self._follow(job, now)
        for member in others if not job.attempts else ():
            if member.member_of == job.id:
                self.cancel(member.id, f"{job.spec.name} ({job.id}) failed", now)

    def _track(self, job: Job, now: float) -> None:
        if job.progress:
            self.parents.add(job)
        else:
            self.jobs[job.id] = job
            if job.service_state is None and job.spec.is_service:
                job.service_state = ServiceState()
        if job.external:
            self.external_jobs[job.external.origin] = job
        for dependency in job.waits_for:
            self._dependents.setdefault(dependency, []).append(job)
        self._follow(job, now)

    def _follow(self, job: Job, now: float) -> None:
        """Bring the scheduler, the timers and dependent jobs in line with a job's new state."""
        changed = [job]
        for job in changed:  # grows, since a chain of dependents may be too long for recursion
            if job.service_state:
                self._lifecycle.services.reconcile(job, now)
            self.parents.note(job, now)
            if job.progress is None:
                self._sync.update(job, now)
                self._timers.set(job.id, self._lifecycle.deadline(job))
            if job.state.finished:
                if self.jobs.pop(job.id, None) and job.external:
                    del self.external_jobs[job.external.origin]
                for ended in (job, *members.never_made(job, self._dependents)):
                    for dependent in self._dependents.pop(ended.id, ()):
                        if ended.id in dependent.waits_for:
                            self._lifecycle.dependency_ended(dependent, ended, now)
                            changed.append(dependent)
