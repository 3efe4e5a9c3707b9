"""Gives a restart better odds: another node, or more memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from muster.engine.node_health import may_be_at_fault
from muster.lifecycle import Lifecycle
from muster.model.errors import Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.node import NODE_LABEL, Node
from muster.model.resources import MEMORY, Resources
from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.model.units import round_bytes
from muster.scheduler import Scheduler

# The fault is more often the job's. So past this wait for another node, it may go back.
AVOID_FOR = 120.0


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    nodes: Mapping[str, Node]
    scheduler: Scheduler
    lifecycle: Lifecycle

    def prepare(self, job: Job, ended: Attempt, gang: Collection[Attempt], now: float) -> None:
        """After each end in a job that goes on. `gang` has the attempts of that end's run."""
        if len(self.nodes) > 1 and may_be_at_fault(self.nodes, ended):
            state = job.ensure_restart_state()
            restarts_at = state.pausing.get(ended.task, now + job.spec.grace)
            state.avoided_nodes[ended.node] = restarts_at + AVOID_FOR
            self.lifecycle.changes.jobs[job] = None
        if job.state is not JobState.QUEUED:
            return
        if job.restart_state:
            suspects = (a.node for a in gang if may_be_at_fault(self.nodes, a))
            until = (job.not_before or now) + AVOID_FOR
            job.restart_state.avoided_nodes = dict.fromkeys(suspects, until)
        for role in sorted({a.role for a in gang if a.outcome is Outcome.OUT_OF_MEMORY}):
            larger = _with_more_memory(job.spec, role)
            if larger is not None and self._could_run(job, larger, now):
                size = round_bytes(larger.roles[role].resources[MEMORY])
                reason = f"role {role} now asks for {size} of memory"
                self.lifecycle.respecify(job, larger, reason, now)

    def with_avoided_nodes(self, job: Job, now: float) -> Job:
        """The job as the scheduler should see it: off the nodes that failed it, if others fit."""
        nodes = map(self.nodes.get, job.restart_state.avoided_nodes if job.restart_state else ())
        labels = {label for node in nodes if node and (label := node.label(NODE_LABEL))}
        if not labels:
            return job
        stated = job.spec.avoid.get(NODE_LABEL, ())
        labels.update([stated] if isinstance(stated, str) else stated)
        spec = job.spec.replace(avoid=job.spec.avoid | {NODE_LABEL: tuple(sorted(labels))})
        return replace(job, spec=spec) if self._could_run(job, spec, now) else job

    def _could_run(self, job: Job, spec: ResolvedJob, now: float) -> bool:
        try:
            self.scheduler.admit(spec, job.submitter, now)
        except Refused:
            return False
        return True


def _with_more_memory(spec: ResolvedJob, name: str) -> ResolvedJob | None:
    """None if the role states no memory, or may have no more."""
    role, rule = spec.roles[name], spec.more_memory
    stated = role.resources.get(MEMORY, 0)
    if rule is None or not 0 < stated < rule.max:
        return None
    resources = Resources({**role.resources, MEMORY: min(int(stated * rule.factor), rule.max)})
    return spec.with_role(name, resources=resources)
