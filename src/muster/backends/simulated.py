"""Nodes that do not exist and tasks that run nothing, on the real clock.

Only logs are kept on disk, since a task's end follows from its start.
"""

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
from functools import lru_cache

from muster import log_files
from muster.backends.protocol import Backend, Listener
from muster.home import Home
from muster.model.backend import LOCAL_BACKEND, Capabilities
from muster.model.errors import Conflict, Refused, quoted, suggestion
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch
from muster.model.node import Node
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptSampled,
    AttemptStarted,
    Job,
    Outcome,
    Report,
    Usage,
)
from muster.model.units import MILLI, parse_count, parse_duration
from muster.model.views.exec import Command, Write

_PREFIX = "SIMULATE_"


@dataclass(frozen=True, slots=True)
class Script:
    """What a task does. Each field is set by the variable SIMULATE_ and its name in capitals."""

    runs: float = math.inf  # each attempt takes this long
    exit_code: int = 0
    cpu: float = 1.0  # the fraction of its request that it uses
    memory: float = 1.0
    gpu: float = 1.0

    @classmethod
    def of(cls, spec: ResolvedJob, role: str) -> Script:
        env = spec.env | spec.roles[role].env
        return _parse_script(tuple(pair for pair in env.items() if pair[0].startswith(_PREFIX)))

    def usage(self, request: Resources, seconds: float) -> Usage:
        cores = request.get(CPU, 0) / MILLI * self.cpu
        memory = int(request.get(MEMORY, 0) * self.memory)
        gpus = request.get(GPU, 0) / MILLI
        return Usage(cores, memory, cores * seconds, memory, gpus * self.gpu if gpus else None)


def _fraction(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {quoted(text)}")
    return value


def _exit_code(text: str) -> int:
    if not 0 <= (code := parse_count(text)) <= 255:
        raise ValueError(f"must be from 0 to 255, not {quoted(text)}")
    return code


_PARSERS: dict[str, Callable[[str], float]] = {
    "SIMULATE_RUNS": parse_duration,
    "SIMULATE_EXIT_CODE": _exit_code,
    "SIMULATE_CPU": _fraction,
    "SIMULATE_MEMORY": _fraction,
    "SIMULATE_GPU": _fraction,
}


@lru_cache(maxsize=1024)
def _parse_script(variables: tuple[tuple[str, str], ...]) -> Script:
    stated = {}
    for name, text in variables:
        if name not in _PARSERS:
            raise Refused.at(("env", name), f"unknown variable; {suggestion(name, _PARSERS)}")
        try:
            stated[name.removeprefix(_PREFIX).lower()] = _PARSERS[name](text)
        except ValueError as error:
            raise Refused.at(("env", name), str(error)) from None
    return Script(exit_code=int(stated.pop("exit_code", 0)), **stated)


# What a task prints between two moments, given in seconds since its start.
Narrator = Callable[[Job, Attempt, float, float], str]

_SWEEP_EVERY = 2.0
_MAX_PER_SWEEP = 200  # with more tasks than this, each sweep takes the next batch
_FIRST_PORT = 20_000
_SIGTERM_EXIT_CODE = 143


@dataclass(slots=True, eq=False)
class _Task:
    job: Job
    attempt: Attempt
    script: Script
    request: Resources
    timeout: float
    started_at: float
    logged: float = 0.0  # seconds since its start that its log covers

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
                        task.logged = now - task.started_at
            self._changed.notify()
            return list(self._end_due(now))

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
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
                self._listener(self._end(attempt, now, Outcome.STOPPED, _SIGTERM_EXIT_CODE))
            else:  # it never began, or its end is on the way and this one will be ignored
                self._unreleased.add(attempt)
                self._listener(AttemptEnded(*attempt.identity, now, Outcome.STOPPED))

    def set_timeout(self, attempts: Sequence[Attempt], timeout: float | None) -> None:
        with self._changed:
            for task in filter(None, map(self._tasks.get, attempts)):
                if task.timeout != (timeout or math.inf):
                    task.timeout = timeout or math.inf
                    self._await_end(task)
                    self._changed.notify()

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
        self._await_end(task)
        return task

    def _await_end(self, task: _Task) -> None:
        if task.ends_at < math.inf:
            heapq.heappush(self._ends, (task.ends_at, next(self._numbers), task.attempt))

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
            if (task := self._tasks.get(attempt)) is None or task.ends_at != at:
                continue
            if task.timeout < task.script.runs:
                yield self._end(
                    attempt, at, Outcome.TIMED_OUT, _SIGTERM_EXIT_CODE, "ran out of time"
                )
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
        since, task.logged = task.logged, now - task.started_at
        if text := self._narrator(task.job, task.attempt, since, task.logged):
            directory = self._home.directory_of(task.attempt)
            with suppress(OSError):
                directory.mkdir(parents=True, exist_ok=True)
                with closing(log_files.LogWriter(directory, log_files.DEFAULT_LIMIT)) as log:
                    log.write(text.encode())
