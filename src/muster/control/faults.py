"""Tells which job made the control loop raise, so that it can fail alone."""

from __future__ import annotations

import traceback
from collections.abc import Iterable

from sqlalchemy.exc import SQLAlchemyError

from muster.model.errors import MusterError
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import Attempt, Job
from muster.model.state.parents import split_member
from muster.scheduler.state.jobs import JobInfo, PendingRequest

_SERVER_ERRORS = (MusterError, OSError, MemoryError, SQLAlchemyError)


def job_behind(error: BaseException) -> str | None:
    """The id of the job that the innermost code was working on, or the origin of external pods.

    Read from the traceback, so that it covers all code that handles a job, and costs none of it.
    """
    if isinstance(error, _SERVER_ERRORS):
        return None
    frames = reversed([*traceback.walk_tb(error.__traceback__)])
    values = [value for frame, _ in frames for value in frame.f_locals.values()]
    # The job that was being placed comes first, or a running one that it might preempt would pay.
    for value in [v.job for v in values if isinstance(v, PendingRequest)] + values:
        if isinstance(value, Job | JobInfo):
            return value.external.origin if value.external else value.id
        if isinstance(value, Attempt) and not value.adopted:
            return value.job
        if isinstance(value, ExternalPodsChanged):
            return value.origin
    return None


class JobFaults:
    """A job is at fault once it has raised twice, the second time in an engine built anew."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        self._suspects: set[str] = set()

    def record(self, job: str, error: Exception) -> bool:
        """False if it raises even with nothing left of its spec: then the fault is the server's."""
        if job in self.reasons:
            return False
        if job in self._suspects:
            self.reasons[job] = describe(error)
        self._suspects.add(job)
        return True

    def clear(self) -> None:
        self.reasons.clear()
        self._suspects.clear()

    def mark(self, stored: Iterable[Job]) -> None:
        """A member that was never stored would only be made again, so its parent is at fault."""
        if not self.reasons:
            return
        jobs = {job.external.origin if job.external else job.id: job for job in stored}
        for name, reason in self.reasons.items():
            while name not in jobs and (member := split_member(name)):
                name = member[0]
            if name in jobs:
                jobs[name].fault = reason


def describe(error: Exception) -> str:
    return f"the server cannot handle this job ({error!r}); its log has more"
