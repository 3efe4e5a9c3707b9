"""Follows all of a cluster's runs, with one look at their files and now and then one at Slurm."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from muster.backends.protocol import BackendServices, Listener
from muster.backends.slurm import endings
from muster.backends.slurm.admission import is_script
from muster.backends.slurm.endings import OVER, Ending, Exit
from muster.backends.slurm.remote import Remote, Seen, Sight
from muster.backends.slurm.runs import LogCopy, Run, Task, name_of, position_of
from muster.backends.slurm.submitter import Submitter
from muster.model.cluster import ClusterSpec, node_name
from muster.model.launch import Launch
from muster.model.reports import AttemptDelayed, AttemptMoved, AttemptNoticed, AttemptReclaimed
from muster.model.state.job import Attempt, AttemptEnded, AttemptStarted, Job, Outcome

_ASK_SOON = 2.0  # how often Slurm is asked while an end or a stop waits for its word
_FILES_LAG = 90.0  # a network file system may show another machine's files this late
_LOGS_AT_ONCE = 64


class Tracker:
    """Lives on the cluster's event loop."""

    def __init__(self, services: BackendServices, spec: ClusterSpec, emit: Listener) -> None:
        self.runs: dict[str, Run] = {}
        self.spec = spec
        self.problem: str | None = None  # why Slurm does not answer
        self._services = services
        self._emit = emit
        self._submitter = Submitter(services.code, self._delay, self._refuse)
        self._released: set[str] = set()
        self._may_have_orphans = False
        self._asked_at = -math.inf

    def adopt(self, live: Iterable[tuple[Job, Attempt, Mapping[str, str]]]) -> None:
        logs = {name: task.log for run in self.runs.values() for name, task in run.tasks.items()}
        self.runs, self._may_have_orphans = {}, True
        for job, attempt, secrets in live:
            task = self._add(job, attempt, secrets)
            task.has_started, task.log = (
                attempt.started_at is not None,
                logs.get(attempt.name, task.log),
            )
            if attempt.stop_cause:
                self.stop(attempt)

    def start(self, launches: Sequence[Launch], secrets: Mapping[str, str]) -> None:
        job = launches[0].job
        for launch in launches:
            self._add(job, launch.attempt, secrets)
        ordered = sorted(launches, key=lambda launch: position_of(job, launch.attempt))
        self.runs[name_of(launches[0].attempt)].launches = ordered

    def refuse(self, launches: Sequence[Launch], why: str) -> None:
        """Unless an earlier server has submitted it."""
        is_new = name_of(launches[0].attempt) not in self.runs
        self.start(launches, {})
        if is_new:
            self._refuse(self.runs[name_of(launches[0].attempt)], f"could not start: {why}")

    def stop(self, attempt: Attempt) -> None:
        if (run := self.runs.get(name_of(attempt))) and (task := run.tasks.get(attempt.name)):
            task.is_stopping, run.stop_at = True, run.stop_at or time.monotonic()

    def release(self, attempt: Attempt) -> None:
        if run := self.runs.get(name_of(attempt)):
            run.tasks.pop(attempt.name, None)
            if not run.tasks:
                self._released.add(self.runs.pop(run.name).name)

    @property
    def is_clean(self) -> bool:
        return not (self.runs or self._released)

    async def step(self, remote: Remote) -> bool:
        """True if anything happened. Raises Unavailable."""
        assert self.spec.slurm is not None
        if self._released or self._may_have_orphans:
            gone, keep = {*self._released}, [*self.runs] if self._may_have_orphans else None
            await remote.remove(gone, keep)
            self._released -= gone
            self._may_have_orphans &= keep is None
        if not (runs := [run for run in self.runs.values() if run.live]):
            return False
        every = _ASK_SOON if any(map(_awaits_slurm, runs)) else self.spec.slurm.ask_every
        asks = time.monotonic() >= self._asked_at + min(every, self.spec.slurm.ask_every)
        asks &= any(run.seen and run.seen.is_sent for run in runs)
        self._asked_at = time.monotonic() if asks else self._asked_at
        sight = await remote.look([run.name for run in runs], ask_slurm=asks)
        self.problem = sight.problem if asks else self.problem
        has_news = [self._note(run, sight) for run in runs]
        has_news.append(await self._copy_logs(remote, runs))
        await self._stop(remote, [run for run in runs if run.stop_at is not None])
        for run in runs:
            has_news.append(self._conclude(run))
        live = [run for run in runs if run.live and self.runs.get(run.name) is run]
        return await self._submitter.submit(remote, self.spec.slurm, live) or any(has_news)

    def _add(self, job: Job, attempt: Attempt, secrets: Mapping[str, str]) -> Task:
        name, services = name_of(attempt), self._services
        run = self.runs.get(name) or self.runs.setdefault(name, Run(name, job, secrets=secrets))
        if attempt.name not in run.tasks:
            directory = services.home.directory_of(attempt)
            if services.archive:
                services.archive.watch(directory)
            log = LogCopy(directory, services.log_limit, secrets.values())
            run.tasks[attempt.name] = Task(attempt, position_of(job, attempt), log)
        return run.tasks[attempt.name]

    def _note(self, run: Run, sight: Sight) -> bool:
        before, seen = run.seen, sight.runs[run.name]
        run.seen = seen
        if sight.queue is not None and seen.batch and seen.is_sent:
            run.queued, run.asked_at = sight.queue.get(seen.batch), time.monotonic()
            is_over = run.queued is None or run.queued.state in OVER
            run.over_at = (run.over_at or time.monotonic()) if is_over else None
            if run.queued and run.queued.state == "PENDING":
                self._delay(run, _describe_wait(run))
        for task in run.live:
            size = seen.sizes.get(f"{task.position}.log", math.inf)
            if is_script(run.job.spec) and size < task.log.offset:
                task.log.offset = 0  # a requeued script's output file may begin again
            if not task.has_started and (start := seen.files.get(f"{task.position}.start")):
                self._started(task, float(start[0]), *start[1:])
        return before != seen

    def _started(self, task: Task, at: float, node: str, slurm_job: str) -> None:
        task.has_started, attempt = True, task.attempt
        self._emit(AttemptMoved(*attempt.identity, node_name(self.spec.name, node)))
        self._emit(AttemptStarted(*attempt.identity, _plausible(at, attempt), ""))
        if task.position == 0:
            self._emit(AttemptNoticed(*attempt.identity, f"it is job {slurm_job} in Slurm"))

    async def _copy_logs(self, remote: Remote, runs: Sequence[Run]) -> bool:
        behind = [(run, task) for run in runs for task in run.live if _is_behind(run, task)]
        for first in range(0, len(behind), _LOGS_AT_ONCE):
            some = behind[first : first + _LOGS_AT_ONCE]
            places = [(run.name, f"{task.position}.log", task.log.offset) for run, task in some]
            for (_, task), data in zip(some, await remote.read(places), strict=True):
                task.log.take(data)
        return any(_is_behind(run, task) for run, task in behind)

    async def _stop(self, remote: Remote, runs: Sequence[Run]) -> None:
        """Tasks share an allocation, so they stop together."""
        unstarted = [run for run in runs if not any(t.has_started for t in run.tasks.values())]
        barred = await remote.bar(run.name for run in unstarted) if unstarted else set()
        signals: dict[str | None, list[Run]] = {}
        for run in runs:
            if run.name in barred:
                if run.queued or not (run.seen and run.seen.is_sent) or run.asked_at:
                    signals.setdefault(None, []).append(run)
            elif run.over_at is None and any(task.has_started for task in run.live):
                is_late = time.monotonic() > (run.stop_at or 0) + run.job.spec.grace
                if is_script(run.job.spec):
                    signals.setdefault("CANCEL", []).extend([run] * (run.signal is None))
                elif (signal := "KILL" if is_late and run.signal else "TERM") != run.signal:
                    signals.setdefault(signal, []).append(run)
        for signal_name, some in signals.items():
            if jobs := [job for run in some if (job := _slurm_job(run))]:
                await remote.cancel(jobs, signal_name)
            for run in some:
                run.signal = signal_name
                for task in () if signal_name else run.live:
                    self._end(task, Ending(Outcome.STOPPED), None)

    def _conclude(self, run: Run) -> bool:
        seen, before = run.seen or Seen(), len(run.live)
        for task in (task for task in run.live if not _is_behind(run, task)):
            words = seen.files.get(f"{task.position}.exit")
            left = Exit(float(words[0]), int(words[1]), words[2] == "1") if words else None
            is_short = words and task.log.offset < int(next(iter(words[3:]), 0))
            task.left_at = task.left_at or (time.monotonic() if left else None)
            if is_short and time.monotonic() < (task.left_at or 0) + _FILES_LAG:
                continue  # the end of its log has yet to show here
            if ending := _ending(run, task, left):
                self._end(task, ending, left)
        return len(run.live) != before

    def _end(self, task: Task, ending: Ending, left: Exit | None) -> None:
        attempt, outcome = task.attempt, ending.outcome
        if outcome is Outcome.PREEMPTED:
            self._emit(AttemptReclaimed(*attempt.identity, ending.message))
            outcome = Outcome.STOPPED
        task.log.finish()
        at = _plausible(left.at if left else math.inf, attempt)
        task.end = AttemptEnded(*attempt.identity, at, outcome, ending.code, ending.message)
        self._emit(task.end)

    def _refuse(self, run: Run, message: str) -> None:
        for task in run.live:
            self._end(task, Ending(Outcome.CANNOT_START, message), None)

    def _delay(self, run: Run, message: str) -> None:
        if message != run.last_delay:
            run.last_delay = message
            for task in run.live:
                self._emit(AttemptDelayed(*task.attempt.identity, message))


def _ending(run: Run, task: Task, left: Exit | None) -> Ending | None:
    if is_script(run.job.spec) and run.over_at is None:
        return None  # it may have had itself requeued
    if left and left.is_its_own:
        return endings.own_ending(left.code)
    if task.is_stopping and (left or run.over_at is not None):
        return Ending(Outcome.STOPPED, "", left.code if left else None)
    if run.over_at is None:
        return None
    may_be_late = run.queued is None or run.queued.state == "COMPLETED"
    if left is None and may_be_late and time.monotonic() < run.over_at + _FILES_LAG:
        return None
    at_limit, checkpoints = "warned" in (run.seen or Seen()).files, bool(run.job.spec.checkpoints)
    return endings.outside_ending(left, run.queued, at_limit=at_limit, checkpoints=checkpoints)


def _awaits_slurm(run: Run) -> bool:
    files = run.seen.files if run.seen else {}
    is_new = not (run.asked_at or any(task.has_started for task in run.live))
    has_left = any(f"{task.position}.exit" in files for task in run.live)
    return run.over_at is None and (is_new or has_left or run.stop_at is not None)


def _is_behind(run: Run, task: Task) -> bool:
    return task.log.offset < (run.seen.sizes.get(f"{task.position}.log", 0) if run.seen else 0)


def _slurm_job(run: Run) -> str | None:
    starts = (w for name, w in (run.seen or Seen()).files.items() if name.endswith(".start"))
    return run.queued.id if run.queued else next((words[2] for words in starts), None)


def _describe_wait(run: Run) -> str:
    assert run.queued is not None
    words = f"waits in Slurm as job {run.queued.id}"
    words += f" ({run.queued.reason})" * (run.queued.reason != "None")
    if run.queued.start:  # to ten minutes, since each change is a line of the job's history
        expected = datetime.fromtimestamp(math.ceil(run.queued.start / 600) * 600, UTC)
        words += f", which expects to start it by {expected:%Y-%m-%d %H:%M} UTC"
    return words


def _plausible(at: float, attempt: Attempt) -> float:
    """A node's clock may be off."""
    return min(max(at, attempt.placed_at), time.time())
