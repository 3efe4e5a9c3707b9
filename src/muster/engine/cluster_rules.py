"""What a cluster's own rules change: where jobs may run, who may be evicted, and quotas' use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from muster.engine.maintenance import Maintenance
from muster.engine.scheduler_sync import SchedulerSync
from muster.lifecycle import Lifecycle
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import Attempt, AttemptState, Bar, Guard, Job, Outcome
from muster.model.views.scheduler import Explanation
from muster.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class ClusterRules:
    maintenance: Maintenance
    nodes: Mapping[str, Node]
    scheduler: Scheduler
    lifecycle: Lifecycle
    sync: SchedulerSync
    follow: Callable[[Job, float], None]
    foreign_use: dict[str, Mapping[str, Resources]] = field(default_factory=dict)  # by backend

    def bar(self, job: Job, backend: str, bar: Bar | None, now: float) -> None:
        others = {name: each for name, each in (job.barred or {}).items() if name != backend}
        job.barred = (others | {backend: bar} if bar else others) or None
        self.follow(job, now)

    def guard(self, job: Job, guard: Guard) -> None:
        job.guard = guard if job.live else Guard.NONE
        self.scheduler.guard(job.id, job.guard)

    def move(self, attempt: Attempt, node: str) -> None:
        if attempt.outcome is None and attempt.node != node:
            attempt.node = node
            self.lifecycle.changes.attempts[attempt] = None
            self.scheduler.move(attempt.job, attempt.role, attempt.index, node)

    def keep(self, job: Job, attempt: Attempt, guard: Guard, now: float) -> None:
        """A budget has refused an eviction: withdraw it, or have it tried again."""
        if attempt.state is not AttemptState.STOPPING:
            return
        node = self.nodes.get(attempt.node)
        must_leave = not node or node.cordoned or attempt.node in self.maintenance.drain_states
        is_alone = job.ending is None or (job.ending, len(job.attempts)) == (Outcome.PREEMPTED, 1)
        is_awaited = self.scheduler.is_awaited(job.id, attempt.role, attempt.index)
        if must_leave or not is_alone or (is_awaited and guard is not Guard.NO_VICTIM):
            self.lifecycle.changes.stops.append(attempt)
            return
        reason = "a disruption budget keeps it" if is_awaited else "no job needs its place any more"
        self.lifecycle.spare(job, attempt, reason, now)
        self.sync.spared(job, attempt)
        self.guard(job, guard)
        self.follow(job, now)

    def set_foreign_use(self, backend: str, by_queue: Mapping[str, Resources]) -> None:
        self.foreign_use[backend] = by_queue
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for queue, amounts in (item for each in self.foreign_use.values() for item in each.items()):
            totals[queue].update(dict(amounts))
        self.scheduler.set_foreign_use({queue: Resources(each) for queue, each in totals.items()})


def with_bars(job: Job) -> Job:
    """The job as the scheduler should see it."""
    if not job.barred:
        return job
    spec = job.spec
    for bar in job.barred.values():
        for role in bar.avoid.keys() & spec.roles.keys():
            avoid = dict(spec.roles[role].avoid)
            for label, values in bar.avoid[role].items():
                stated = avoid.get(label, ())
                avoid[label] = (*((stated,) if isinstance(stated, str) else stated), *values)
            spec = spec.with_role(role, avoid=avoid)
    return replace(job, spec=spec)


def explained(job: Job, why: Explanation) -> Explanation:
    if not job.barred or why.cause == "started":
        return why
    reasons = "; ".join(bar.reason for bar in job.barred.values())
    if all(bar.is_total for bar in job.barred.values()):
        return Explanation(cause="cluster", reason=reasons)
    return why.model_copy(update={"reason": f"{why.reason}; {reasons}"})
