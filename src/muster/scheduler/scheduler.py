"""The scheduler's public face."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from muster.model.auth.visibility import Visibility
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import (
    AttemptState,
    ExternalWorkload,
    Job,
    Outcome,
    Submitter,
    TaskKey,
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
from muster.scheduler.explain.forecast_set import ForecastSet, outlook_of
from muster.scheduler.feasibility import Feasibility, check_promises
from muster.scheduler.preemption.preemptor import Preemptor
from muster.scheduler.requests.resource_vector import covers
from muster.scheduler.scheduler_state import GarbageCollector, SchedulerState
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState


class Scheduler:
    """Takes changes one by one, and decides only when `schedule` is called."""

    def __init__(self) -> None:
        self._state = state = SchedulerState()
        self._feasibility = Feasibility(state)
        self._contention = Preemptor(state)
        self._turn = Cycle(state, self._contention)
        self._aging = Aging(state)
        self._learning = Estimates(state)
        self._explainer = Explainer(state)
        self._tidying = GarbageCollector(state)
        self._added = 0
        self._arrived: list[JobInfo] = []  # since the last turn
        self._left: dict[str, JobInfo] = {}  # since the last turn, and may come back
        self._removed_queues: set[str] = set()
        self._restoring = False  # the jobs that are added now have been counted before
        self._now = 0.0

    def set_queues(self, config: QueueConfig, now: float) -> list[str]:
        """Replace the queue tree and return warnings, or raise InvalidInput and change nothing.

        With no nodes known yet (as on a restart), a tree that once applied applies again.
        """
        state = self._state
        warnings = check_promises(config, state)
        busy = [q.name for q in state.tree.queues.values() if q.jobs and not q.on_demand]
        state.backlog.refresh(now)
        state.refile(config, now)
        removed = [name for name in busy if state.tree.queues[name].on_demand]
        self._removed_queues.update(removed)
        for job in state.jobs.values():
            if job.started is None and job.member.queue.policy.max_wait is not None:
                self._aging.watch(job)
        return warnings + [
            f"queue {name} still has jobs, so it drains: they run, and it takes no new ones"
            for name in removed
        ]

    def set_node(self, node: Node, now: float) -> None:
        """Add a node or take its changes. It may shrink below what runs on it."""
        cluster = self._state.cluster
        known, traits, capacity = cluster.hosts.get(node.name), cluster.traits, cluster.capacity
        before = (known.capacity, known.is_like(node)) if known else (0, True)
        host = cluster.set_node(node)
        self._feasibility.note_node(node.name, node)
        worse = not (host.open and before[1] and covers(host.capacity, before[0]))
        self._host_changed(host, worse=worse, resized=capacity != cluster.capacity)
        if traits != cluster.traits:
            self._state.refile(self._state.tree.config, now)

    def remove_node(self, name: str, now: float) -> None:
        """Its tasks count against their queues until they are released."""
        traits = self._state.cluster.traits
        if host := self._state.cluster.remove_node(name):
            self._feasibility.note_node(name, None)
            self._host_changed(host, worse=True, resized=True)
            if traits != self._state.cluster.traits:
                self._state.refile(self._state.tree.config, now)

    def admit(self, spec: ResolvedJob, submitter: Submitter, now: float) -> str:
        """Return the job's queue, or raise Refused if it can never run. Changes nothing."""
        return self._feasibility.admit(spec, submitter)

    def add_job(self, job: Job, now: float) -> None:
        """Let a job wait for room. Reads the record's fields now and never writes to it.

        After a restart its live `attempts` are charged as they stand; the room of those that are
        STOPPING, and of all if `job.ending` is set, is on its way back. It never raises, even if
        the job's queue or nodes have gone.
        """
        state, spec, submitter = self._state, job.spec, job.submitter
        member = state.tree.member(job.queue, submitter)
        gang = state.catalog.gang(spec, member.queue, submitter.user)
        self._added += 1
        since = now if job.run else job.submitted_at
        state.jobs[job.id] = entry = JobInfo(
            job.id, spec, submitter, job.submitted_at, self._added, since, job.run_seconds,
            job.preemptions, member, gang, series_of(submitter.user, spec.name),
        )  # fmt: skip
        if job.external is not None:
            entry.external = _copy(job.external)
        if job.attempts:
            self._adopt(entry, job, now)
        elif (before := self._left.get(job.id)) is not None:
            # A job that restarts at once goes first, so that nobody takes its room in between.
            entry.number, entry.urgent = before.number, not before.evicted
        self._learning.note_arrival(entry, is_new=not (job.run or self._restoring))
        state.enter(entry)
        if entry.started is None:
            entry.unseen = not job.run
            self._arrived.append(entry)
            if job.id in self._left:
                self._finish_move(entry)

    def wind_down(self, job: str, now: float) -> None:
        """The job's run is ending: it grows no more, and all its room is on its way back."""
        entry = self._state.jobs[job]
        entry.ending = True
        self._state.tell_to_leave(entry, entry.tasks.values(), now)

    def release(self, job: str, role: str, index: int, now: float, *, done: bool = False) -> None:
        """A task is gone. Once one is `done` (it succeeded), the job grows no more."""
        state = self._state
        entry = state.jobs[job]
        state.release(entry, (role, index))
        if done:
            entry.grows = False
        if entry.seats is not None:
            state.offer_growth(entry)

    def revise(self, job: Job, now: float) -> None:
        """Take a change to a job's `spec`, `guest` or `owed`. It keeps its age and its tasks.

        Roles may be added or resized. Those with live tasks keep their requests and constraints.
        """
        entry = self._state.jobs[job.id]
        entry.owed = _owed(job, entry)
        self._state.revise(entry, job.spec, _copy(job.external))

    def remove_job(self, job: str, now: float, *, ran: float | None = None) -> None:
        """Forget a job that holds no task. To wait again after a run, it is added anew.

        `ran` is the total run time of a job that has finished for good, to learn from.
        """
        entry = self._state.jobs[job]
        self._state.leave(entry)
        self._aging.forget(job)
        self._learning.note_departure(entry, ran)
        if ran is None and entry.started is not None:
            self._left[job] = entry
        elif entry.evicted and (hold := self._move_of(job)):
            self._state.unhold(hold)

    def observe(self, job: str, role: str, index: int, usage: Usage, now: float) -> None:
        """Take a task's measured use, for placement by load and for best-effort jobs."""
        entry = self._state.jobs.get(job)
        if entry is not None and (task := entry.tasks.get((role, index))) is not None:
            task.usage = usage
            task.host.touch()
            if task.host.lends:
                task.host.recount()
                self._state.note_room(task.host)

    def schedule(self, now: float) -> list[Decision]:
        """Decide, and count the decisions as made. A job gets at most one decision per call."""
        state, self._now, self._restoring = self._state, now, False
        if state.keeping.next_change is not None and state.keeping.next_change <= now:
            state.advance_bookings(now)
        self._left.clear()
        arrived, self._arrived = self._arrived, []
        for entry in arrived:
            if entry.tickets and entry.spec.max_wait is not None:
                self._aging.watch(entry)
        self._aging.promote_due(now)
        decisions = self._turn.run(now)
        for entry in arrived:
            entry.unseen = False
            if entry.tickets and entry.started is None:
                self._learning.note_waiting(entry)
                if entry.spec.max_wait is None:
                    self._aging.watch(entry)
        self._tidying.run_if_due(now)
        return decisions

    def next_wakeup(self) -> float | None:
        """When to call `schedule` again if nothing changes. A time that has come means at once."""
        state = self._state
        if state.crowded or state.cut_short:
            return self._now
        if not (state.backlog.size or state.holds):
            return None
        wakeup = min(
            self._contention.next_wakeup(),
            self._aging.next_deadline(),
            math.inf if state.keeping.next_change is None else state.keeping.next_change,
            *(hold.expires for hold in state.holds if not hold.reservation),
        )
        return None if wakeup == math.inf else max(wakeup, self._now)

    def explain(self, job: str, now: float, *, brief: bool = False) -> Explanation:
        """Why a job waits. Changes no later decision. `brief` gives only cause and reason, which
        costs far less."""
        return self._explainer.explain(self._state.jobs[job], now, brief=brief)

    def queues(self, now: float) -> list[QueueStatus]:
        return status.of_queues(self._state, self._removed_queues)

    def nodes(self) -> list[NodeStatus]:
        return status.of_nodes(self._state)

    def occupancy(self) -> list[Occupancy]:
        return [*map(status.occupancy_of, self._state.cluster.hosts.values())]

    def user_shares(self, queue: str, scope: Visibility) -> list[UserShare]:
        return status.user_shares(self._state, queue, scope)

    def inspect(self, node: str) -> tuple[NodeStatus, Occupancy, list[str]]:
        """One node, with the ids of the jobs that are on it."""
        host = self._state.cluster.hosts[node]
        jobs = list({task.job: None for task in host.tasks})
        return status.of_node(self._state, host), status.occupancy_of(host), jobs

    def outlook(self, job: str, most: int) -> ForecastSet:
        """The jobs that a forecast for this one needs, with about `most` of those that wait."""
        return outlook_of(self._state, job, most)

    def usual_run_time(self, job: Job) -> float | None:
        """How long jobs like this one have typically run, if that is known. Forecasts use it."""
        return self._learning.run_times.usual(series_of(job.submitter.user, job.spec.name))

    def learned(self, *, everything: bool = False) -> dict[str, Any]:
        """What it has learnt since the last call (past usage, run times, the mix of shapes).

        The values are JSON data to store by key; None deletes a key. `everything` returns all
        entries and leaves the pending ones pending.
        """
        return self._learning.export(everything=everything)

    def recall(self, entries: Mapping[str, Any]) -> None:
        """Take back what `learned` gave: after `set_queues` and `set_node`, before any job."""
        self._learning.recall(entries)
        self._restoring = True

    def _host_changed(self, host: NodeState, *, worse: bool, resized: bool) -> None:
        state = self._state
        state.note_room(host)
        for hold in host.holds if worse else ():
            hold.expires = -math.inf
        if resized:  # every share is a part of the whole
            state.backlog.rescale()

    def _adopt(self, entry: JobInfo, job: Job, now: float) -> None:
        state = self._state
        entry.started = now if job.run_placed_at is None else job.run_placed_at
        entry.ending, entry.evicted = job.ending is not None, job.ending is Outcome.PREEMPTED
        for key, attempt in job.attempts.items():
            entry.grows &= attempt.outcome is not Outcome.SUCCEEDED
            if (host := state.cluster.hosts.get(attempt.node)) is not None:
                entry.home = host.node
            if attempt.outcome is None:
                host = host or state.cluster.host_named(attempt.node)
                spec, gang = job.spec_of(attempt), entry.gang
                if spec is not job.spec:  # a service is between two revisions
                    gang = state.catalog.gang(spec, entry.member.queue, job.submitter.user)
                need = gang.roles[attempt.role].need_on(host.node)
                task = Allocation(job.id, *key, host, need, attempt.devices, usage=attempt.usage)
                if entry.ending or attempt.state is AttemptState.STOPPING:
                    task.leaves_by = entry.exit_deadline(now)
                state.adopt(entry, task)
        if job.owed:
            entry.owed = _owed(job, entry)

    def _move_of(self, job: str) -> Claim | None:
        return next((h for h in self._state.holds if h.moving and h.ticket.job.id == job), None)

    def _finish_move(self, entry: JobInfo) -> None:
        """A job that was moved takes over the room that was kept for it."""
        if (kept := self._move_of(entry.id)) is not None:
            self._state.unhold(kept)
            hold = Claim(
                entry.tickets[0], False, kept.tasks, kept.start, kept.expires, stirred=True
            )
            self._state.hold(hold, kept.awaited)


def _owed(job: Job, entry: JobInfo) -> dict[TaskKey, bool]:
    return {key: key in job.attempts for key in sorted(job.owed) if key not in entry.tasks}


def _copy(guest: ExternalWorkload | None) -> ExternalWorkload | None:
    return guest and replace(guest, demand=dict(guest.demand))
