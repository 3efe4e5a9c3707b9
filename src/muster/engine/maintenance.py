"""Takes nodes out of service and puts them back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from muster.engine.node_health import MAX_FAILURES, NodeHealth, may_be_at_fault
from muster.lifecycle import Lifecycle
from muster.lifecycle.timers import Timers, earliest
from muster.model.errors import NotFound, quoted, suggestion
from muster.model.node import Node
from muster.model.state.job import Attempt, Job, Outcome
from muster.model.state.maintenance import Downtime, DrainState, Extension
from muster.model.units import counted, round_duration
from muster.scheduler import Scheduler

PROBATION = 3600.0
_MAX_QUARANTINED = 0.1  # of the nodes; with more failing, the fault is not any node's


class Maintenance:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        jobs: Mapping[str, Job],
        scheduler: Scheduler,
        lifecycle: Lifecycle,
        follow: Callable[[Job, float], None],
    ) -> None:
        self.drain_states: dict[str, DrainState] = {}
        self.timers = Timers()
        self._nodes = nodes
        self._jobs = jobs
        self._scheduler = scheduler
        self._follow = follow
        self._lifecycle = lifecycle
        self._health = NodeHealth()

    def restore(self, stored: Mapping[str, DrainState], now: float) -> None:
        self.drain_states = dict(stored)
        for name in stored:
            self.timers.set(name, now)

    def _effective(self, node: Node, now: float) -> Node:
        """The node as the scheduler should see it."""
        if (drain := self.drain_states.get(node.name)) is None:
            return node
        if drain.state == "draining" and drain.deadline is not None and now < drain.deadline:
            return replace(node, until=drain.deadline)
        return replace(node, cordoned=True)

    def find(self, name: str) -> str:
        """A cluster's node may be named without its cluster, if no other has that name."""
        known = self._nodes.keys() | self.drain_states.keys()
        matches = [name] if name in known else [n for n in known if n.partition("@")[0] == name]
        if len(matches) != 1:
            hint = " or ".join(sorted(matches)) or suggestion(name, known)
            raise NotFound(f"no one node is called {quoted(name)}; {hint}")
        return matches[0]

    def drain(
        self,
        name: str,
        reason: str,
        within: float | None,
        max_extension: float,
        now: float,
        *,
        anew: bool = False,
    ) -> None:
        """Draining again can only bring the deadline forward, so that a repeat changes nothing."""
        deadline = None if within is None else now + within
        drain = DrainState("draining", reason, deadline, deadline and deadline + max_extension)
        before = None if anew else self.drain_states.get(name)
        if before and before.state == "draining" and before.deadline is not None:
            drain = before if deadline is None or before.deadline <= deadline else drain
        self._set(name, drain, now)

    def resume(self, name: str, now: float) -> None:
        self._health.clear(name)
        if name in self.drain_states:
            self._set(name, None, now)

    def forget(self, name: str, now: float) -> None:
        """A node of this name would be another machine. A drain is the operator's to end."""
        if name not in self.drain_states or self.drain_states[name].state == "set_aside":
            self.resume(name, now)

    def extend(self, job: Job, seconds: float, now: float) -> Extension:
        wanted, deadlines = now + seconds, []
        live = (a for a in job.attempts.values() if a.outcome is None and a.stop_cause is None)
        for name in sorted({attempt.node for attempt in live} & self.drain_states.keys()):
            drain = self.drain_states[name]
            if (current := drain.deadline_for(job.id)) is not None:
                deadlines.append(max(current, min(wanted, drain.latest or current)))
                extensions = drain.extensions | {job.id: deadlines[-1]}
                self._set(name, replace(drain, extensions=extensions), now)
        until = min(deadlines, default=None)
        return Extension(until=_moment(until), granted=until is None or until >= wanted)

    def note(self, job: Job, attempt: Attempt, now: float) -> None:
        """Take an attempt's start or end as evidence about its node."""
        user, name = job.submitter.user, attempt.node
        if (node := self._nodes.get(name)) is None:
            return
        if attempt.outcome is None:
            self._health.started(user, node.cluster, attempt)
        elif attempt.outcome is Outcome.SUCCEEDED:
            self._health.clear(name)
        elif attempt.outcome is Outcome.LOST:
            return  # people delete pods, and that says nothing of the node
        elif may_be_at_fault(self._nodes, attempt) and self._health.failed(
            user, node.cluster, attempt, now
        ):
            streak = f"{MAX_FAILURES} different jobs failed on it in a row"
            self.quarantine(
                name, f"{streak}; in the last, {job.id}, {attempt.task} {attempt.message}", now
            )

    def quarantine(self, name: str, reason: str, now: float) -> None:
        """The evidence comes from users' tasks, so it can take only a few nodes, for a while."""
        quarantined = sum(drain.state == "set_aside" for drain in self.drain_states.values())
        allowed = max(len(self._nodes) * _MAX_QUARANTINED, 1)
        if name not in self.drain_states and quarantined < allowed and self._has_stand_in(name):
            self._set(name, DrainState("set_aside", reason, now + PROBATION), now)

    def _has_stand_in(self, name: str) -> bool:
        """Jobs that can run only in its cluster would otherwise wait for nothing."""
        node = self._nodes.get(name)
        return node is not None and any(
            other.cluster == node.cluster and other is not node
            for other in self._nodes.values()
            if other.name not in self.drain_states
        )

    def reclaim(self, attempt: Attempt, reason: str, now: float) -> None:
        """Preempt for a node that is going away: an elastic replica alone, or else its gang."""
        job = self._jobs[attempt.job]
        if job.service_state:
            self._lifecycle.services.evict(job, attempt, reason, now)
            self._follow(job, now)
        elif attempt.outcome is None and attempt.stop_cause is None:
            elastic = attempt.index >= job.spec.roles[attempt.role].replicas.required
            alone = elastic or (job.external and job.external.loose)
            tasks = [(attempt.role, attempt.index)] if alone else None
            self._lifecycle.evict(job, tasks, reason, now)
            self._follow(job, now)

    def move(self, attempt: Attempt, reason: str, now: float) -> None:
        """Replace a service's task, within `min_available`. Asking again changes nothing."""
        if (job := self._jobs[attempt.job]).service_state:
            self._lifecycle.services.move(job, attempt, reason, now)
            self._follow(job, now)

    def tick(self, now: float) -> None:
        while (name := self.timers.pop_due(now)) is not None:
            drain = self.drain_states[name]
            if drain.state == "set_aside" and now >= (drain.deadline or 0):
                self.resume(name, now)
                continue
            self.update_scheduler(name, now)
            moments = [drain.deadline or 0.0]
            for job, attempt in list(self._tasks_on(name)) if drain.state == "draining" else ():
                deadline, reason = drain.deadline_for(job.id), f"node {name} is {drain.reason}"
                if deadline is not None and deadline - job.spec.grace <= now:
                    self.reclaim(attempt, reason, now)
                    continue
                self.move(attempt, reason, now)
                moments.append(deadline - job.spec.grace if deadline else 0.0)
            self.timers.set(name, min((at for at in moments if at > now), default=None))

    def downtime(self, name: str, now: float) -> Downtime:
        drain, node = self.drain_states.get(name), self._nodes.get(name)
        jobs = list({job: None for job, _ in self._tasks_on(name)})
        bounds = [_latest_end(job, drain, now) for job in jobs]
        guesses = [*map(earliest, (self._usual_end(job, now) for job in jobs), bounds)]
        stays_empty = node is None or self._effective(node, now).cordoned
        if jobs:
            verb = "runs" if len(jobs) == 1 else "run"
            reason = f"{counted(len(jobs), 'job')} still {verb} on it"
            reason += "" if None not in bounds else "; a drain with a deadline would bound the wait"
        elif stays_empty:
            reason = "nothing runs on it, and nothing will start"
        else:
            reason = "nothing runs on it, but a job may start at any moment"
            if drain and drain.deadline:
                reason += f" for {round_duration(drain.deadline - now)} more"
        return Downtime(
            node=name,
            may_go_down=not jobs,
            reason=reason,
            stays_empty=stays_empty,
            free_by=_moment(_last(bounds, now)),
            expected=_moment(_last(guesses, now)),
            deadline=_moment(drain.deadline_for("")) if drain else None,
            jobs=tuple(job.id for job in jobs),
        )

    def _usual_end(self, job: Job, now: float) -> float | None:
        usual = self._scheduler.usual_run_time(job)
        end = None if usual is None else _run_start(job, now) + usual
        return end if end is not None and end > now else None

    def _set(self, name: str, drain: DrainState | None, now: float) -> None:
        self._lifecycle.changes.drain_states[name] = drain
        if drain is None:
            del self.drain_states[name]
        else:
            self.drain_states[name] = drain
        self.timers.set(name, None if drain is None else now)
        self.update_scheduler(name, now)

    def update_scheduler(self, name: str, now: float) -> None:
        if node := self._nodes.get(name):
            self._scheduler.set_node(self._effective(node, now), now)

    def _tasks_on(self, name: str) -> Iterator[tuple[Job, Attempt]]:
        for job in self._jobs.values():
            for attempt in job.attempts.values():
                if attempt.node == name and attempt.outcome is None:
                    yield job, attempt


def _latest_end(job: Job, drain: DrainState | None, now: float) -> float | None:
    """A job that restarts could land on the node again, unless it is being drained."""
    timeout = job.spec.timeout
    by_timeout = timeout and _run_start(job, now) + timeout + job.spec.grace
    deadline = drain.deadline_for(job.id) if drain else None
    end = earliest(by_timeout, deadline)
    return end if end is None or end > now else now + job.spec.grace


def _run_start(job: Job, now: float) -> float:
    return now if job.run_started_at is None else job.run_started_at


def _last(moments: list[float | None], now: float) -> float | None:
    return None if None in moments else max((at or now for at in moments), default=now)


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
