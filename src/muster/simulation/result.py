"""What happened in a simulation: a row for each job and for each attempt of a task."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.node import Node
from muster.model.resources import GPU, GPU_MEMORY, Resources
from muster.model.simulation.workload import Workload
from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.model.units import MILLI
from muster.model.views.scheduler import QueueStatus
from muster.simulation.cluster import VirtualCluster

STILL_RUNNING = "running"
REFUSED = "refused: "  # begins the reason of a job that was not accepted


@dataclass(slots=True)
class TaskRun:
    """One attempt of one task."""

    job: str
    role: str
    index: int
    attempt: int
    node: str
    devices: tuple[int, ...]
    start: float
    end: float | None  # None if it outlasts the simulation
    outcome: str
    request: Resources
    lost: float  # seconds of its work that had to be done again

    def dump(self) -> dict[str, Any]:
        keys = ("job", "role", "index", "attempt", "node", "devices", "start", "end", "outcome")
        return {key: getattr(self, key) for key in keys} | {"devices": list(self.devices)}


@dataclass(slots=True)
class JobResult:
    name: str
    queue: str  # empty if it was refused before it had one
    user: str
    state: JobState
    reason: str
    submitted: float
    started: float | None  # for the first time
    finished: float | None
    preemptions: int  # of the whole gang
    spec: ResolvedJob
    redone: float = 0.0  # seconds of running that no checkpoint covered when it was interrupted
    runs: list[TaskRun] = field(default_factory=list)
    # Each spell in the queue. The first begins once the jobs that it runs after have succeeded.
    waits: list[tuple[float, float]] = field(default_factory=list)

    @property
    def refused(self) -> bool:
        return self.reason.startswith(REFUSED)

    @property
    def tasks_preempted(self) -> int:
        return sum(run.outcome == Outcome.PREEMPTED for run in self.runs)

    @property
    def wait(self) -> float | None:
        """The time to its first start, or to the end of the simulation if it still waits."""
        if not self.waits or (self.started is None and self.state.finished):
            return None
        since, until = self.waits[0]
        return until - since

    @property
    def delay(self) -> float:
        """All its time in the queue, and all the time that it spent on work that was lost."""
        return sum(until - since for since, until in self.waits) + self.redone

    @property
    def completion(self) -> float | None:
        """The time from submission to success."""
        if self.state is not JobState.SUCCEEDED or self.finished is None:
            return None
        return self.finished - self.submitted

    def dump(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "queue": self.queue,
            "user": self.user,
            "state": self.state.value,
            "reason": self.reason,
            "submitted": self.submitted,
            "started": self.started,
            "finished": self.finished,
            "preemptions": self.preemptions,
        }


@dataclass
class Result:
    jobs: list[JobResult]  # in the order of submission
    runs: list[TaskRun]  # in the order of their starts
    nodes: Sequence[Node]
    capacity: Resources  # of all nodes, for each resource that is worth reporting
    queues: Sequence[QueueStatus]  # as they stand at the end
    end: float
    notes: Sequence[str]

    def job(self, name: str) -> JobResult:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, JobResult]:
        return {job.name: job for job in self.jobs}


def collect(
    workload: Workload,
    cluster: VirtualCluster,
    jobs: Mapping[str, Job],
    reasons: Mapping[str, str],
    end: float,
    notes: Sequence[str],
) -> Result:
    """`reasons` has one for each unfinished job."""
    end, engine = _rounded(end), cluster.engine
    rows = {name: _job_row(job, reasons.get(name, job.reason)) for name, job in jobs.items()}
    spans: dict[tuple[str, int], tuple[float, float]] = {}  # of each run of each gang
    runs = []
    for attempt in cluster.attempts:
        row, key = rows[attempt.job], (attempt.job, attempt.run)
        charge = _charge(row.spec.roles[attempt.role], engine.nodes[attempt.node])
        run = _run_row(attempt, charge, cluster.unsaved_since.get(key), end)
        runs.append(run)
        row.runs.append(run)
        first, last = spans.get(key, (run.start, run.start))
        spans[key] = first, max(last, end if run.end is None else run.end)
    for key, since in cluster.unsaved_since.items():
        rows[key[0]].redone += max(spans[key][1] - since, 0.0)
    for arrival in workload.arrivals:
        needed = [rows.get(name) for name in arrival.after]
        if arrival.name in rows and all(n and n.state is JobState.SUCCEEDED for n in needed):
            row = rows[arrival.name]
            ready = max([row.submitted, *(n.finished or 0.0 for n in needed if n)])
            until = end if row.finished is None else row.finished
            busy = [spans[row.name, run] for run in range(1, jobs[row.name].run + 1)]
            if ready <= until and not row.refused:
                row.waits = _gaps(ready, busy, until)
    capacity = _capacity(workload)
    queues = engine.scheduler.queues(end)
    return Result([*rows.values()], runs, workload.nodes, capacity, queues, end, notes)


def _gaps(since: float, busy: list[tuple[float, float]], until: float) -> list[tuple[float, float]]:
    gaps = []
    for first, last in busy:
        gaps.append((since, first))
        since = last
    if until > since or not busy:
        gaps.append((since, until))
    return gaps


def _capacity(workload: Workload) -> Resources:
    total: Counter[str] = Counter()
    for resources, count in Counter(node.resources for node in workload.nodes).items():
        total.update({name: amount * count for name, amount in resources.items()})
    left_out = (GPU_MEMORY, *workload.unmeasured)
    return Resources({name: n for name, n in total.items() if n and name not in left_out})


def _charge(role: ResolvedRole, node: Node) -> Resources:
    """What a task holds. GPU memory alone counts as that share of a device."""
    request = role.request
    if GPU_MEMORY in request and not request.get(GPU) and node.resources.get(GPU_MEMORY):
        share = math.ceil(MILLI * request[GPU_MEMORY] / node.resources[GPU_MEMORY])
        return Resources({**request, GPU: share})
    return request


def _job_row(job: Job, reason: str) -> JobResult:
    return JobResult(
        job.id,
        job.queue,
        job.submitter.user,
        job.state,
        reason,
        _rounded(job.submitted_at),
        None if job.started_at is None else _rounded(job.started_at),
        None if job.finished_at is None else _rounded(job.finished_at),
        job.preemptions,
        job.spec,
    )


def _run_row(a: Attempt, request: Resources, unsaved_since: float | None, until: float) -> TaskRun:
    start, end = _rounded(a.placed_at), None if a.ended_at is None else _rounded(a.ended_at)
    lost = 0.0
    if unsaved_since is not None:
        lost = max((until if end is None else end) - max(start, unsaved_since), 0.0)
    outcome = STILL_RUNNING if a.outcome is None else a.outcome.value
    return TaskRun(
        a.job, a.role, a.index, a.number, a.node, a.devices, start, end, outcome, request, lost
    )


def _rounded(time: float) -> float:
    """Hide what floating-point sums leave in the last digits."""
    return time if time % 1 == 0 else round(time, 6)
