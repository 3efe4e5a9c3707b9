"""Gives a restart better odds: another node, or more memory."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from muster.lifecycle import Lifecycle, resizing
from muster.model.errors import Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.node import NODE_LABEL
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.model.units import round_bytes

if TYPE_CHECKING:
    from muster.engine.engine import Engine

# The fault is more often the job's. So past this wait for another node, it may go back.
SHUN_FOR = 120.0


def prepare(
    engine: Engine,
    lifecycle: Lifecycle,
    job: Job,
    ended: Attempt,
    gang: Collection[Attempt],
    now: float,
) -> None:
    """After each end in a job that goes on. `gang` has the attempts of that end's run."""
    if len(engine.nodes) > 1 and engine.maintenance.may_be_at_fault(ended):
        restart_state = job.ensure_restart_state()
        restart_state.avoided_nodes[ended.node] = (
            restart_state.pausing.get(ended.task, now + job.spec.grace) + SHUN_FOR
        )
        lifecycle.changes.jobs[job] = None
    if job.state is not JobState.QUEUED:
        return
    if job.restart_state:
        suspects = (a.node for a in gang if engine.maintenance.may_be_at_fault(a))
        job.restart_state.avoided_nodes = dict.fromkeys(
            suspects, (job.not_before or now) + SHUN_FOR
        )
    for role in sorted({a.role for a in gang if a.outcome is Outcome.OUT_OF_MEMORY}):
        larger = resizing.with_more_memory(job.spec, role)
        if larger is not None and _could_run(engine, job, larger, now):
            size = round_bytes(larger.roles[role].resources[MEMORY])
            lifecycle.respecify(job, larger, f"role {role} now asks for {size} of memory", now)


def shunning(engine: Engine, job: Job, now: float) -> Job:
    """The job as the scheduler should see it: kept off the nodes that failed it, if others fit."""
    nodes = (
        engine.nodes.get(name)
        for name in (job.restart_state.avoided_nodes if job.restart_state else ())
    )
    labels = {label for node in nodes if node and (label := node.label(NODE_LABEL))}
    if not labels:
        return job
    stated = job.spec.avoid.get(NODE_LABEL, ())
    labels.update([stated] if isinstance(stated, str) else stated)
    avoid = job.spec.avoid | {NODE_LABEL: tuple(sorted(labels))}
    spec = job.spec.replace(avoid=avoid)
    return replace(job, spec=spec) if _could_run(engine, job, spec, now) else job


def _could_run(engine: Engine, job: Job, spec: ResolvedJob, now: float) -> bool:
    try:
        engine.scheduler.admit(spec, job.submitter, now)
    except Refused:
        return False
    return True
