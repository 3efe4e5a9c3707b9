"""Takes nodes out of service and puts them back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from muster.engine.node_health import MAX_FAILURES, NodeHealth
from muster.engine.timers import Timers
from muster.lifecycle import Lifecycle
from muster.model.errors import NotFound, quoted, suggestion
from muster.model.node import Node
from muster.model.state.job import Attempt, Job, Outcome
from muster.model.state.maintenance import Downtime, DrainState, Extension
from muster.model.units import counted, round_duration

if TYPE_CHECKING:
    from muster.engine.engine import Engine

PROBATION = 3600.0
_MAX_SET_ASIDE = 0.1  # of the nodes; with more failing, the fault is not any node's


class Maintenance:
    def __init__(self, engine: Engine, lifecycle: Lifecycle) -> None:
        self.orders: dict[str, DrainState] = {}
        self.timers = Timers()
        self._engine = engine
        self._lifecycle = lifecycle
        self._blame = NodeHealth()

    def restore(self, orders: Mapping[str, DrainState], now: float) -> None:
        self.orders = dict(orders)
        for name in orders:
            self.timers.set(name, now)

    def as_ordered(self, node: Node, now: float) -> Node:
        """The node as the scheduler should see it."""
        if (order := self.orders.get(node.name)) is None:
            return node
        if order.state == "draining" and order.deadline is not None and now < order.deadline:
            return replace(node, until=order.deadline)
        return replace(node, cordoned=True)

    def find(self, name: str) -> str:
        """A cluster's node may be named without its cluster, if no other has that name."""
        known = self._engine.nodes.keys() | self.orders.keys()
        matches = [name] if name in known else [n for n in known if n.partition("@")[0] == name]
        if len(matches) != 1:
            hint = (
                suggestion(name, matches or known) if not matches else " or ".join(sorted(matches))
            )
            raise NotFound(f"no one node is called {quoted(name)}; {hint}")
        return matches[0]

    def drain(
        self, name: str, reason: str, within: float | None, leeway: float, now: float
    ) -> None:
        """Draining again can only bring the deadline forward, so that a repeat changes nothing."""
        deadline = None if within is None else now + within
        order = DrainState("draining", reason, deadline, deadline and deadline + leeway)
        before = self.orders.get(name)
        if before and before.state == "draining" and before.deadline is not None:
            order = before if deadline is None or before.deadline <= deadline else order
        self._order(name, order, now)

    def resume(self, name: str, now: float) -> None:
        self._blame.clear(name)
        if name in self.orders:
            self._order(name, None, now)

    def forget(self, name: str, now: float) -> None:
        """A node of this name would be another machine. A drain is the operator's to end."""
        if name not in self.orders or self.orders[name].state == "set_aside":
            self.resume(name, now)

    def extend(self, job: Job, seconds: float, now: float) -> Extension:
        wanted, deadlines = now + seconds, []
        live = (a for a in job.attempts.values() if a.outcome is None and a.stop_cause is None)
        for name in sorted({attempt.node for attempt in live} & self.orders.keys()):
            order = self.orders[name]
            if (current := order.deadline_for(job.id)) is not None:
                deadlines.append(max(current, min(wanted, order.latest or current)))
                extensions = order.extensions | {job.id: deadlines[-1]}
                self._order(name, replace(order, extensions=extensions), now)
        until = min(deadlines, default=None)
        return Extension(until=_moment(until), granted=until is None or until >= wanted)

    def note(self, job: Job, attempt: Attempt, now: float) -> None:
        """Take an attempt's start or end as evidence about its node."""
        user, name = job.submitter.user, attempt.node
        if attempt.outcome is None:
            self._blame.started(user, attempt)
        elif attempt.outcome is Outcome.SUCCEEDED:
            self._blame.clear(name)
        elif attempt.outcome is Outcome.LOST:
            return  # people delete pods, and that says nothing of the node
        elif self.may_be_at_fault(attempt) and self._blame.failed(user, attempt, now):
            aside = sum(order.state == "set_aside" for order in self.orders.values())
            nodes = len(self._engine.nodes)
            if name not in self.orders and nodes > 1 and aside < max(nodes * _MAX_SET_ASIDE, 1):
                reason = (
                    f"{MAX_FAILURES} different jobs failed on it in a row; in the last, "
                    f"{job.id}, {attempt.task} {attempt.message}"
                )
                self._order(name, DrainState("set_aside", reason, now + PROBATION), now)

    def may_be_at_fault(self, attempt: Attempt) -> bool:
        """Whether this end may be the doing of a node that looks well."""
        node = self._engine.nodes.get(attempt.node)
        failed = attempt.outcome in (Outcome.FAILED, Outcome.LOST) and not attempt.lost_peer
        return failed and attempt.stop_cause is None and node is not None and node.ready

    def tick(self, now: float) -> None:
        while (name := self.timers.pop_due(now)) is not None:
            order = self.orders[name]
            if order.state == "set_aside" and now >= (order.deadline or 0):
                self.resume(name, now)
                continue
            self._show(name, now)
            moments = [order.deadline or 0.0]
            for job, attempt in list(self._tasks_on(name)) if order.state == "draining" else ():
                deadline, reason = order.deadline_for(job.id), f"node {name} is {order.reason}"
                if deadline is not None and deadline - job.spec.grace <= now:
                    self._engine.reclaim(attempt, reason, now)
                    continue
                self._engine.move(attempt, reason, now)
                moments.append(deadline - job.spec.grace if deadline else 0.0)
            self.timers.set(name, min((at for at in moments if at > now), default=None))

    def downtime(self, name: str, now: float) -> Downtime:
        order, node = self.orders.get(name), self._engine.nodes.get(name)
        jobs = list({job: None for job, _ in self._tasks_on(name)})
        bounds = [_latest_end(job, order, now) for job in jobs]
        guesses = [
            _earlier(self._usual_end(job, now), bound)
            for job, bound in zip(jobs, bounds, strict=True)
        ]
        stays_empty = node is None or self.as_ordered(node, now).cordoned
        if jobs:
            reason = (
                f"{counted(len(jobs), 'job')} still {'runs' if len(jobs) == 1 else 'run'} on it"
            )
            reason += "" if None not in bounds else "; a drain with a deadline would bound the wait"
        elif stays_empty:
            reason = "nothing runs on it, and nothing will start"
        else:
            reason = "nothing runs on it, but a job may start at any moment"
            if order and order.deadline:
                reason += f" for {round_duration(order.deadline - now)} more"
        return Downtime(
            node=name,
            may_go_down=not jobs,
            reason=reason,
            stays_empty=stays_empty,
            free_by=_moment(_last(bounds, now)),
            expected=_moment(_last(guesses, now)),
            jobs=tuple(job.id for job in jobs),
        )

    def _usual_end(self, job: Job, now: float) -> float | None:
        usual = self._engine.scheduler.usual_run_time(job)
        end = None if usual is None else _run_start(job, now) + usual
        return end if end is not None and end > now else None

    def _order(self, name: str, order: DrainState | None, now: float) -> None:
        self._lifecycle.changes.drain_states[name] = order
        if order is None:
            del self.orders[name]
        else:
            self.orders[name] = order
        self.timers.set(name, None if order is None else now)
        self._show(name, now)

    def _show(self, name: str, now: float) -> None:
        if node := self._engine.nodes.get(name):
            self._engine.set_node(node, now)

    def _tasks_on(self, name: str) -> Iterator[tuple[Job, Attempt]]:
        for job in self._engine.jobs.values():
            for attempt in job.attempts.values():
                if attempt.node == name and attempt.outcome is None:
                    yield job, attempt


def _latest_end(job: Job, order: DrainState | None, now: float) -> float | None:
    """A job that restarts could land on the node again, unless it is being drained."""
    timeout = job.spec.timeout
    by_timeout = timeout and _run_start(job, now) + timeout + job.spec.grace
    deadline = order.deadline_for(job.id) if order else None
    end = _earlier(by_timeout, deadline)
    return end if end is None or end > now else now + job.spec.grace


def _run_start(job: Job, now: float) -> float:
    return now if job.run_started_at is None else job.run_started_at


def _earlier(one: float | None, other: float | None) -> float | None:
    return min((at for at in (one, other) if at is not None), default=None)


def _last(moments: list[float | None], now: float) -> float | None:
    return None if None in moments else max((at or now for at in moments), default=now)


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
