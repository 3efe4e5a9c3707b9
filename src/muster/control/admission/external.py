"""Keeps one job in step with each group of tasks that someone else creates."""

from __future__ import annotations

from muster.control.admission.submit import Admission
from muster.engine import Engine
from muster.model.errors import MusterError
from muster.model.state.external import DesiredJob, ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import Job, JobState


def take(
    engine: Engine, admission: Admission, news: ExternalPodsChanged, fault: str | None, now: float
) -> None:
    job, wish = engine.external_jobs.get(news.origin), news.wish
    if fault := fault or (job.fault if job else None):
        for end in news.ended:
            engine.report(end, now)
        answer = ExternalAnswer(job, fault, fault, refused=True)
    elif job is not None and job.state is not JobState.QUEUED:
        # The wish goes first, so that a seat which ends is not asked for again.
        engine.revise(job, wish, now)
        for end in news.ended:
            engine.report(end, now)
        answer = _why(engine, job, now) if news.asks_why else ExternalAnswer(job)
    elif wish is None or wish.lacks:
        lacks = (wish and wish.lacks) or ""
        _withdraw(engine, job, f"it {lacks}" if lacks else "its pods were deleted", now)
        answer = ExternalAnswer(None, lacks if news.asks_why else "", "gang")
    else:
        try:
            job = _queue(engine, admission, job, wish, now)
        except MusterError as refusal:
            _withdraw(engine, job, str(refusal), now)
            answer = ExternalAnswer(None, str(refusal), str(refusal), refused=True)
        else:
            answer = _why(engine, job, now) if news.asks_why else ExternalAnswer(job)
    news.answer(answer)


def _queue(
    engine: Engine, admission: Admission, job: Job | None, wish: DesiredJob, now: float
) -> Job:
    queue = job.queue if job and job.spec == wish.spec else admission.admit_guest(wish, now)
    if job is not None and job.queue == queue:
        engine.revise(job, wish, now)
        return job
    _withdraw(engine, job, f"its pods now belong in queue {queue}", now)
    return admission.submit_guest(wish, queue, now)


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
