"""Keeps one job in step with each group of tasks that someone else creates."""

from __future__ import annotations

from dataclasses import replace

from muster.control.admission.submit import Admission
from muster.control.iteration import Iteration
from muster.engine import Engine
from muster.model.errors import MusterError, without_places
from muster.model.queue.external_pods import granted_priority
from muster.model.state.external import DesiredJob, ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import Job, JobState


def reconcile(iteration: Iteration, event: ExternalPodsChanged, fault: str | None) -> None:
    engine, now = iteration.engine, iteration.now
    job, desired = engine.external_jobs.get(event.origin), event.desired
    fault = fault or (job.fault if job else None)
    if job is not None and job.state is not JobState.QUEUED:
        if not fault:  # first, so that an allocation which ends is not requested again
            engine.revise(job, desired, now)
        for end in event.ended:
            engine.report(end, now)
    if fault:
        answer = ExternalAnswer(job, fault, fault, refused=True)
    elif job is not None and job.state is not JobState.QUEUED:
        answer = _why(engine, job, now) if event.asks_why else ExternalAnswer(job)
    elif desired is None or desired.lacks:
        lacks = (desired and desired.lacks) or ""
        _withdraw(engine, job, f"it {lacks}" if lacks else event.why_none, now)
        answer = ExternalAnswer(None, lacks if event.asks_why else "", "gang")
    else:
        try:
            job = _queue(engine, iteration.admission, job, desired, now)
        except MusterError as refusal:
            reason = without_places(refusal)
            _withdraw(engine, job, reason, now)
            answer = ExternalAnswer(None, reason, reason, refused=True)
        else:
            answer = _why(engine, job, now) if event.asks_why else ExternalAnswer(job)
    event.answer(answer)


def _queue(
    engine: Engine, admission: Admission, job: Job | None, desired: DesiredJob, now: float
) -> Job:
    known = job and job.spec == _as_granted(engine, desired, job.queue).spec and job.queue
    queue = known or admission.admit_external(desired, now)
    desired = _as_granted(engine, desired, queue)
    if job is not None and job.queue == queue:
        engine.revise(job, desired, now)
        return job
    _withdraw(engine, job, f"its pods now belong in queue {queue}", now)
    return admission.submit_external(desired, queue, now)


def _as_granted(engine: Engine, desired: DesiredJob, queue: str) -> DesiredJob:
    if engine.operator is None:
        return desired
    priority = granted_priority(engine.queues, queue, desired.spec.priority)
    return replace(desired, spec=desired.spec.replace(priority=priority))


def _withdraw(engine: Engine, job: Job | None, reason: str, now: float) -> None:
    if job is not None:
        engine.withdraw(job, reason, now)


def _why(engine: Engine, job: Job, now: float) -> ExternalAnswer:
    whose = f"job {job.spec.name} ({job.id}) in queue {job.queue}"
    if why := engine.explain(job.id, now):
        return ExternalAnswer(job, f"{whose}: {why.reason}", why.cause)
    if job.state.finished:
        return ExternalAnswer(job)
    return ExternalAnswer(job, f"{whose} has all the capacity that it can have for now", "growth")
