"""Carries decisions to the backend and its reports back."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import replace

from muster import frameworks
from muster.backends.router import BackendRouter
from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.launch import Launch
from muster.model.proxy_routes import ProxyStatus
from muster.model.reports import (
    AttemptDelayed,
    AttemptEvent,
    AttemptKept,
    AttemptMoved,
    AttemptNoticed,
    AttemptReady,
    AttemptReclaimed,
    ClusterEvent,
    ForeignUse,
    JobBarred,
    NodesChanged,
)
from muster.model.state.job import AttemptEnded, AttemptSampled, AttemptState, JobState, Outcome
from muster.model.units import round_duration

_LOG_TAIL = 8192  # bytes; a Python traceback from inside a framework is this long


def apply_cluster_event(engine: Engine, event: ClusterEvent, now: float) -> None:
    if isinstance(event, NodesChanged):
        for node in event.changed:
            engine.set_node(node, now)
        for name in event.gone:
            engine.remove_node(name, now)
    elif isinstance(event, ForeignUse):
        engine.cluster_rules.set_foreign_use(event.backend, event.by_queue)
    elif (job := engine.jobs.get(event.job)) is None:
        return
    elif isinstance(event, JobBarred):
        engine.cluster_rules.bar(job, event.backend, event.bar, now)
    else:
        engine.cluster_rules.guard(job, event.guard)


def apply_report(engine: Engine, backends: BackendRouter, report: AttemptEvent, now: float) -> None:
    job = engine.jobs.get(report.job)
    attempt = job.attempts.get((report.role, report.index)) if job else None
    if job is None or attempt is None or attempt.number != report.number:
        return
    if isinstance(report, AttemptSampled):
        engine.observe(attempt, report.usage, now)
    elif isinstance(report, AttemptDelayed):
        engine.note_delay(attempt, report.message, now)
    elif isinstance(report, AttemptNoticed):
        engine.notice(job, report.message, now)
    elif isinstance(report, AttemptReady):
        engine.note_ready(attempt, now)
    elif isinstance(report, AttemptReclaimed):
        engine.maintenance.reclaim(attempt, report.reason, now)
    elif isinstance(report, AttemptMoved):
        engine.cluster_rules.move(attempt, report.node)
    elif isinstance(report, AttemptKept):
        engine.cluster_rules.keep(job, attempt, report.guard, now)
    else:
        has_peers = len(job.attempts) > 1
        if has_peers and isinstance(report, AttemptEnded) and report.outcome is Outcome.FAILED:
            log_tail = backends.tail_log(attempt, _LOG_TAIL).decode(errors="replace")
            lost_peer = frameworks.framework_of(job.spec).blames_peer(log_tail)
            report = replace(report, lost_peer=lost_peer)
        engine.report(report, now)


def apply_proxy_status(engine: Engine, seen: ProxyStatus, now: float) -> None:
    for job_id, status in seen.jobs.items():
        if (job := engine.jobs.get(job_id)) is None:
            continue
        if job.service_state:
            engine.services.report_health(job, status.tasks, now)
        if status.idle:
            engine.complete(job, f"was idle for {round_duration(job.spec.idle or 0)}", now)


def adopt(engine: Engine, backends: BackendRouter, now: float) -> Changes:
    """Catch up with tasks. Returns the starts, stops and timeouts that backends may have missed."""
    live = [a for job in engine.jobs.values() for a in job.attempts.values() if a.outcome is None]
    unfinished = engine.jobs | engine.parents.jobs
    for report in sorted(backends.adopt(unfinished, live), key=lambda report: report.at):
        apply_report(engine, backends, report, now)
    unsent = Changes(stops=[a for a in live if a.state is AttemptState.STOPPING])
    for job in engine.jobs.values():
        for attempt in job.attempts.values():
            attempt.capabilities = backends.of(attempt).capabilities
            attempt.wraps_up = job.wraps_up(attempt)
        if starting := [a for a in job.attempts.values() if a.state is AttemptState.STARTING]:
            unsent.starts.append((job, starting))
        if job.live:
            unsent.revised[job] = None
    return unsent


def address(engine: Engine, backends: BackendRouter, changes: Changes) -> None:
    """Backends, hosts and ports are part of the intent: a restarted server must use the same."""
    for job, attempts in changes.starts:
        job.peer_key = job.peer_key or secrets.token_hex(16)
        for attempt in attempts:
            attempt.backend = engine.nodes[attempt.node].backend
            backend = backends.of(attempt)
            attempt.capabilities = backend.capabilities
            wanted = frameworks.ports_wanted(job.spec, attempt) | attempt.ports
            chosen = ("", wanted) if job.external else backend.address(attempt, wanted)
            attempt.host, attempt.ports = chosen
            if backend.capabilities.needs_image and job.spec.dialect and not job.external:
                attempt.host = f"{job.hostname(attempt.role, attempt.index)}.{job.id}"


def act(backends: BackendRouter, changes: Changes, add_env: Callable[[Launch], Launch]) -> None:
    """Only for changes that have been committed."""
    for attempt in changes.stops:
        backends.of(attempt).stop(attempt)
    for job, attempts in changes.starts:
        if starting := [a for a in attempts if a.state is AttemptState.STARTING]:
            launches = [*map(add_env, frameworks.launches(job, starting))]
            backends.of(starting[0]).start(launches)  # a job's tasks share a backend
    for job in changes.revised:
        if job.live and not job.external:
            live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
            backends.of(live[0]).set_timeout(live, job.spec.timeout)
    for attempt in changes.attempts:
        if attempt.outcome is not None:
            backends.of(attempt).release(attempt)
    for job in changes.jobs:
        if job.state.finished:
            backends.unstage(job.id, may_rerun=job.state is not JobState.SUCCEEDED)
