"""The scheduler's public interface."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from muster.model.auth.visibility import Visibility
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.job import (
    AttemptState,
    ExternalWorkload,
    Guard,
    Job,
    Outcome,
    Submitter,
    Usage,
)
from muster.model.views.occupancy import Occupancy
from muster.model.views.scheduler import Explanation, NodeStatus, QueueStatus
from muster.model.views.usage import UserShare
from muster.scheduler.aging import Aging
from muster.scheduler.backfill.estimates import Estimates, series_of
from muster.scheduler.cycle import Cycle
from muster.scheduler.decisions import Decision
from muster.scheduler.explain import status
from muster.scheduler.explain.explainer import Explainer
from muster.scheduler.explain.forecast_set import ForecastSet, forecast_set
from muster.scheduler.feasibility import Feasibility, check_guarantees, route
from muster.scheduler.preemption.preemptor import Preemptor
from muster.scheduler.resources import ZERO, covers
from muster.scheduler.scheduler_state import GarbageCollector, SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState


class Scheduler:
    """Takes changes one by one, and decides only when `schedule` is called."""

    def __init__(self) -> None:
        self._state = state = SchedulerState()
        self._feasibility = Feasibility(state)
        self._preemptor = Preemptor(state)
        self._cycle = Cycle(state, self._preemptor)
        self._aging = Aging(state)
        self._estimates = Estimates(state)
        self._explainer = Explainer(state)
        self._gc = GarbageCollector(state)
        self._added = 0
        self._arrived: list[JobInfo] = []  # since the last cycle
        self._left: dict[str, JobInfo] = {}  # removed since the last cycle; they may restart
        self._removed_queues: set[str] = set()
        self._restoring = False  # jobs added now are already in the workload mix
        self._now = 0.0

    def set_queues(self, config: QueueConfig, now: float) -> list[str]:
        """Replace the queue tree and return warnings, or raise InvalidInput and change nothing.

        With no nodes known yet (as on a restart), a tree that once applied applies again.
        """
        state = self._state
        warnings = check_guarantees(config, state)
        busy = [q.name for q in state.tree.queues.values() if q.jobs and not q.on_demand]
        state.pending.refresh(now)
        state.rebuild(config, now)
        removed = [name for name in busy if state.tree.queues[name].on_demand]
        self._removed_queues.update(removed)
        for job in state.jobs.values():
            if job.started is None and job.assoc.queue.policy.max_wait is not None:
                self._aging.watch(job)
        return warnings + [
            f"queue {name} still has jobs, so it drains: they run, and it takes no new ones"
            for name in removed
        ]

    def set_node(self, spec: Node, now: float) -> None:
        """Add or update a node. It may shrink below what runs on it."""
        cluster = self._state.cluster
        known, features, capacity = cluster.nodes.get(spec.name), cluster.features, cluster.capacity
        before = (known.capacity, known.is_same_node(spec)) if known else (ZERO, True)
        node = cluster.set_node(spec)
        self._feasibility.note_node(spec.name, spec)
        worse = not (node.schedulable and before[1] and covers(node.capacity, before[0]))
        self._node_changed(node, worse=worse, resized=capacity != cluster.capacity)
        if features != cluster.features:
            self._state.rebuild(self._state.tree.config, now)

    def remove_node(self, name: str, now: float) -> None:
        """Its tasks count against their queues until they are released."""
        features = self._state.cluster.features
        if node := self._state.cluster.remove_node(name):
            self._feasibility.note_node(name, None)
            self._node_changed(node, worse=True, resized=True)
            if features != self._state.cluster.features:
                self._state.rebuild(self._state.tree.config, now)

    def admit(self, spec: ResolvedJob, submitter: Submitter, now: float) -> str:
        """Return the job's queue, or raise Refused if it can never run. Changes nothing."""
        return self._feasibility.admit(spec, submitter)

    def add_job(self, job: Job, now: float) -> None:
        """Add a job. Reads the record's fields now and never writes to it.

        After a restart its live `attempts` are charged as they are. Those that are STOPPING, or all
        if `job.ending` is set, count as terminating. Never raises, even if the job's queue or nodes
        are gone.
        """
        state, spec, submitter = self._state, job.spec, job.submitter
        assoc = state.tree.assoc(job.queue, submitter)
        gang = state.gang_cache.gang(spec, assoc.queue, submitter.user)
        self._added += 1
        since = now if job.run else job.submitted_at
        state.jobs[job.id] = info = JobInfo(
            job.id, spec, submitter, job.submitted_at, self._added, since, job.run_seconds,
            job.preemptions, assoc, gang, series_of(submitter.user, spec.name),
        )  # fmt: skip
        info.lost_seconds, info.guard = job.lost_seconds, job.guard
        if job.external is not None:
            info.external = _copy(job.external)
        if job.attempts:
            self._adopt(info, job, now)
        elif (before := self._left.get(job.id)) is not None:
            # A job that restarts at once goes first, so that no other takes its nodes in between.
            info.number, info.urgent = before.number, not before.evicted
        self._estimates.note_arrival(info, is_new=not (job.run or self._restoring))
        state.add_job(info)
        if info.started is None:
            info.is_new = not job.run
            self._arrived.append(info)
            if job.id in self._left:
                self._finish_move(info)

    def mark_run_ending(self, job: str, now: float) -> None:
        """The job's run is ending: it stops growing, and all its tasks count as terminating."""
        info = self._state.jobs[job]
        info.ending = True
        self._state.mark_terminating(info, info.tasks.values(), now)

    def is_awaited(self, job: str, role: str, index: int) -> bool:
        """Whether a waiting job counts on the end of this task."""
        return any(
            not c.is_reservation for c in self._state.jobs[job].tasks[role, index].awaited_by
        )

    def spare(self, job: str, role: str, index: int) -> None:
        """The task's eviction is withdrawn. If the run was ending, it was the only task."""
        info = self._state.jobs[job]
        info.ending = info.evicted = False
        self._state.unmark_terminating(info, info.tasks[role, index])

    def guard(self, job: str, guard: Guard) -> None:
        if info := self._state.jobs.get(job):
            info.guard = guard
            self._state.note_global_change()

    def move(self, job: str, role: str, index: int, node: str) -> None:
        """The task is on this node, whether it fits there or not."""
        info = self._state.jobs[job]
        self._state.move(info, info.tasks[role, index], self._state.cluster.node_named(node))

    def set_foreign_use(self, by_queue: Mapping[str, Resources]) -> None:
        """Work that is not Muster's counts against these queues' quotas and shares."""
        self._state.set_foreign_use({q: self._state.layout.pack(n) for q, n in by_queue.items()})

    def queue_for(self, spec: ResolvedJob, submitter: Submitter) -> str:
        """Raises Refused if it has none."""
        return route(self._state.tree, spec.queue, submitter).name

    def release(self, job: str, role: str, index: int, now: float, *, done: bool = False) -> None:
        """A task is gone. Once one is `done` (it succeeded), the job grows no more."""
        state = self._state
        info = state.jobs[job]
        state.release(info, (role, index))
        if done:
            info.grows = False
        if info.task_indexes is not None:
            state.request_growth(info)

    def revise(self, job: Job, now: float) -> None:
        """Apply a change to a job's `spec`, `external` or `owed`. It keeps its age and tasks.

        Roles may be added or resized. Those with live tasks keep their requests and constraints.
        """
        info = self._state.jobs[job.id]
        info.note_missing(job)
        retimed = job.spec.timeout != info.spec.timeout
        self._state.revise(info, job.spec, _copy(job.external))
        if retimed:
            self._estimates.note_timeout(info)

    def remove_job(self, job: str, now: float, *, ran: float | None = None) -> None:
        """Remove a job that has no tasks left. To be requeued after a run, it is added again.

        `ran` is the total run time of a job that has finished for good, for the estimates.
        """
        info = self._state.jobs[job]
        self._state.remove_job(info)
        self._aging.forget(job)
        self._estimates.note_departure(info, ran)
        if ran is not None and not info.ending:
            self._state.recent_runs.add(ran)
        if ran is None and info.started is not None:
            self._left[job] = info
        elif info.evicted and (claim := self._move_of(job)):
            self._state.remove_claim(claim)

    def observe(self, job: str, role: str, index: int, usage: Usage, now: float) -> None:
        """Record a task's measured usage, for placement by load and for best-effort jobs."""
        info = self._state.jobs.get(job)
        if info is not None and (task := info.tasks.get((role, index))) is not None:
            task.usage = usage
            task.node.touch()
            if task.node.oversubscribes:
                task.node.recount()
                self._state.note_capacity(task.node)

    def schedule(self, now: float) -> list[Decision]:
        """Run a cycle, and count its decisions as carried out. A job gets at most one."""
        state, self._now, self._restoring = self._state, now, False
        if state.reserved_quota.next_change <= now:
            state.advance_reserved_quota(now)
        self._left.clear()
        arrived, self._arrived = self._arrived, []
        for info in arrived:
            if info.requests and info.spec.max_wait is not None:
                self._aging.watch(info)
        self._aging.promote_due(now)
        decisions = self._cycle.run(now)
        for info in arrived:
            info.is_new = False
            if info.requests and info.started is None:
                self._estimates.note_waiting(info)
                if info.spec.max_wait is None:
                    self._aging.watch(info)
        self._gc.run_if_due(now)
        return decisions

    def next_wakeup(self) -> float | None:
        """When to call `schedule` again if nothing changes. A time in the past means at once."""
        state = self._state
        if state.overcommitted or state.needs_another_cycle:
            return self._now
        if not (state.pending.size or state.claims):
            return None
        wakeup = min(
            self._preemptor.next_wakeup(),
            self._aging.next_deadline(),
            state.reserved_quota.next_change,
            *(claim.lapses if claim.is_reservation else claim.expires for claim in state.claims),
        )
        return None if wakeup == math.inf else max(wakeup, self._now)

    def explain(self, job: str, now: float, *, brief: bool = False) -> Explanation:
        """Why a job waits. Changes no later decision. `brief` skips the costly remedy."""
        return self._explainer.explain(self._state.jobs[job], now, brief=brief)

    def queues(self, now: float) -> list[QueueStatus]:
        return status.of_queues(self._state, self._removed_queues)

    def nodes(self) -> list[NodeStatus]:
        return [status.of_node(self._state, node) for node in self._state.cluster.nodes.values()]

    def occupancy(self) -> list[Occupancy]:
        return [*map(status.occupancy_of, self._state.cluster.nodes.values())]

    def idle_tasks(self) -> dict[str, list[tuple[str, str]]]:
        """By job, the node and the role of each task whose GPUs are idle."""
        return status.idle_tasks(self._state)

    def user_shares(self, queue: str, scope: Visibility) -> list[UserShare]:
        return status.user_shares(self._state, queue, scope)

    def inspect(self, name: str) -> tuple[NodeStatus, Occupancy, list[str]]:
        """One node, with the ids of the jobs that are on it."""
        node = self._state.cluster.nodes[name]
        jobs = list({task.job: None for task in node.tasks})
        return status.of_node(self._state, node), status.occupancy_of(node), jobs

    def forecast_set(self, job: str, limit: int) -> ForecastSet:
        """The jobs that a forecast for this one needs, with about `limit` pending ones."""
        return forecast_set(self._state, job, limit)

    def usual_run_time(self, job: Job) -> float | None:
        """How long jobs like this one have typically run, if that is known. Forecasts use it."""
        return self._estimates.run_times.usual(series_of(job.submitter.user, job.spec.name))

    def estimates(self, *, everything: bool = False) -> dict[str, Any]:
        """The estimates that changed since the last call: past usage, run times, workload mix.

        The values are JSON data to store by key; None deletes a key. `everything` returns all
        entries, and does not reset what counts as changed.
        """
        return self._estimates.export(everything=everything)

    def restore(self, entries: Mapping[str, Any]) -> None:
        """Load exported estimates: after `set_queues` and `set_node`, and before any job."""
        self._estimates.restore(entries)
        self._restoring = True

    def _node_changed(self, node: NodeState, *, worse: bool, resized: bool) -> None:
        state = self._state
        state.note_capacity(node)
        for claim in node.claims if worse else ():
            claim.expires = -math.inf
        state.pending.resized |= resized
        if worse:
            state.affinity_index.recount()
            state.classes.retry_affinity(named_too=True)
        if resized:
            state.cluster.forget_slots()

    def _adopt(self, info: JobInfo, job: Job, now: float) -> None:
        state = self._state
        info.started = now if job.run_placed_at is None else job.run_placed_at
        info.ending, info.evicted = job.ending is not None, job.ending is Outcome.PREEMPTED
        for key, attempt in job.attempts.items():
            info.grows &= attempt.outcome is not Outcome.SUCCEEDED
            if (node := state.cluster.nodes.get(attempt.node)) is not None:
                info.anchor_node = node.spec
            if attempt.outcome is None:
                node = node or state.cluster.node_named(attempt.node)
                spec, gang = job.spec_of(attempt), info.gang
                if spec is not job.spec:  # a service is between two revisions
                    gang = state.gang_cache.gang(spec, info.assoc.queue, job.submitter.user)
                resreq = gang.roles[attempt.role].resreq_on(node.spec)
                task = Allocation(job.id, *key, node, resreq, attempt.devices, usage=attempt.usage)
                if info.ending or attempt.state is AttemptState.STOPPING:
                    task.exit_by = info.exit_deadline(now)
                state.adopt(info, task)
        if job.owed or job.restart_state:
            info.note_missing(job)

    def _move_of(self, job: str) -> Claim | None:
        return next((c for c in self._state.claims if c.is_move and c.request.job.id == job), None)

    def _finish_move(self, info: JobInfo) -> None:
        """A job that defragmentation evicted takes over the claim on its new nodes."""
        if (move := self._move_of(info.id)) is not None:
            self._state.remove_claim(move)
            claim = Claim(info.requests[0], False, move.tasks, move.start, move.expires, dirty=True)
            self._state.add_claim(claim, move.awaited)


def _copy(external: ExternalWorkload | None) -> ExternalWorkload | None:
    return external and replace(external, demand=dict(external.demand))
