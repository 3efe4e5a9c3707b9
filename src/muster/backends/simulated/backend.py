"""The simulated backend. It keeps nothing on disk but logs: a task's end follows from its start."""

from __future__ import annotations

import heapq
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from muster import log_files
from muster.backends.protocol import Backend, Listener
from muster.backends.simulated.script import Script
from muster.home import Home
from muster.model.backend import LOCAL_BACKEND, Capabilities
from muster.model.errors import Conflict, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptSampled,
    AttemptStarted,
    Job,
    Outcome,
    Report,
)
from muster.model.views.exec import Command, Write

# What a task prints between two moments, given in seconds since its start.
Narrator = Callable[[Job, Attempt, float, float], str]

_SWEEP_EVERY = 2.0
_MAX_PER_SWEEP = 200  # with more tasks than this, they take turns
_FIRST_PORT = 20_000
_KILLED_BY_TERM = 143


@dataclass(slots=True, eq=False)
class _Task:
    job: Job
    attempt: Attempt
    script: Script
    request: Resources
    timeout: float
    started_at: float
    told: float = 0.0  # how much of its life its log covers

    @property
    def ends_at(self) -> float:
        return self.started_at + min(self.script.runs, self.timeout)


class SimulatedBackend(Backend):
    name, capabilities = LOCAL_BACKEND, Capabilities()

    def __init__(self, home: Home, nodes: Sequence[Node], narrator: Narrator | None = None) -> None:
        self._home = home
        self._nodes = list(nodes)
        self._narrator = narrator
        self._tasks: dict[Attempt, _Task] = {}
        self._ends: list[tuple[float, int, Attempt]] = []  # a heap; some have been stopped since
        self._unreleased: set[Attempt] = set()  # ever started or stopped
        self._unswept: deque[Attempt] = deque()
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._closing = False

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._thread = threading.Thread(target=self._run, name="simulated-backend", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def nodes(self) -> list[Node]:
        return self._nodes

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        now = time.time()
        with self._changed:
            self._tasks.clear()
            self._ends.clear()
            self._unreleased.clear()
            for attempt in attempts:
                if attempt.started_at is not None:
                    task = self._add(jobs[attempt.job], attempt, attempt.started_at)
                    if self._narrator and self.log_size(attempt):
                        task.told = now - task.started_at
            self._changed.notify()
            return list(self._end_due(now))

    def admit(self, spec: ResolvedJob, candidates: Sequence[Backend]) -> ResolvedJob:
        if spec.links or spec.is_service:
            raise Refused.at((), "simulated tasks listen on no port, so have no link or service")
        for role in spec.roles:
            Script.of(spec, role)
        return spec

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        free = itertools.count(_FIRST_PORT)
        return attempt.node, {name: port or next(free) for name, port in ports.items()}

    def start(self, launches: Sequence[Launch]) -> None:
        now = time.time()
        with self._changed:
            wakeup = self._ends[0][0] if self._ends else math.inf
            was_idle = not self._tasks
            for launch in launches:
                if launch.attempt not in self._unreleased:
                    task = self._add(launch.job, launch.attempt, now)
                    self._listener(AttemptStarted(*task.attempt.identity, now))
            if was_idle or (self._ends and self._ends[0][0] < wakeup):
                self._changed.notify()

    def stop(self, attempt: Attempt) -> None:
        now = time.time()
        with self._changed:
            if attempt in self._tasks:
                self._listener(self._end(attempt, now, Outcome.STOPPED, _KILLED_BY_TERM))
            else:  # it never began, or its end is on the way and this one will be ignored
                self._unreleased.add(attempt)
                self._listener(AttemptEnded(*attempt.identity, now, Outcome.STOPPED))

    def release(self, attempt: Attempt) -> None:
        self._unreleased.discard(attempt)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        raise Conflict(f"{attempt.task} is simulated, so nothing can run beside it")

    def has_log(self, attempt: Attempt) -> bool:
        return False

    def _add(self, job: Job, attempt: Attempt, started_at: float) -> _Task:
        spec = job.spec
        script, request = Script.of(spec, attempt.role), spec.roles[attempt.role].request
        task = _Task(job, attempt, script, request, spec.timeout or math.inf, started_at)
        self._tasks[attempt] = task
        self._unreleased.add(attempt)
        if task.ends_at < math.inf:
            heapq.heappush(self._ends, (task.ends_at, next(self._numbers), attempt))
        return task

    def _run(self) -> None:
        sweep_at = time.time() + _SWEEP_EVERY
        with self._changed:
            while not self._closing:
                now = time.time()
                for report in self._end_due(now):
                    self._listener(report)
                if now >= sweep_at:
                    self._sweep(now)
                    sweep_at = now + _SWEEP_EVERY
                wakeup = min(sweep_at, self._ends[0][0]) if self._ends else sweep_at
                self._changed.wait(wakeup - now if self._tasks else None)

    def _end_due(self, now: float) -> Iterator[AttemptEnded]:
        while self._ends and self._ends[0][0] <= now:
            at, _, attempt = heapq.heappop(self._ends)
            if (task := self._tasks.get(attempt)) is None:
                continue
            if task.timeout < task.script.runs:
                yield self._end(attempt, at, Outcome.TIMED_OUT, _KILLED_BY_TERM, "ran out of time")
            elif code := task.script.exit_code:
                yield self._end(attempt, at, Outcome.FAILED, code, f"exited with code {code}")
            else:
                yield self._end(attempt, at, Outcome.SUCCEEDED, 0)

    def _end(
        self, attempt: Attempt, at: float, outcome: Outcome, code: int, message: str = ""
    ) -> AttemptEnded:
        task = self._tasks.pop(attempt)
        self._narrate(task, at)
        usage = task.script.usage(task.request, at - task.started_at)
        return AttemptEnded(*task.attempt.identity, at, outcome, code, message, usage=usage)

    def _sweep(self, now: float) -> None:
        self._unswept = self._unswept or deque(self._tasks)
        for _ in range(min(len(self._unswept), _MAX_PER_SWEEP)):
            if task := self._tasks.get(self._unswept.popleft()):
                self._narrate(task, now)
                usage = task.script.usage(task.request, now - task.started_at)
                self._listener(AttemptSampled(*task.attempt.identity, usage))

    def _narrate(self, task: _Task, now: float) -> None:
        if self._narrator is None:
            return
        since, task.told = task.told, now - task.started_at
        if text := self._narrator(task.job, task.attempt, since, task.told):
            folder = self._home.directory_of(task.attempt)
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with closing(log_files.LogWriter(folder, log_files.DEFAULT_LIMIT)) as log:
                    log.write(text.encode())
