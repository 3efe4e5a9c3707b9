"""Follows all of a cluster's runs, with one look at their files and now and then one at Slurm."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from muster.backends.placing.runs import Ending, Task, own_ending
from muster.backends.placing.tracker import Tracker
from muster.backends.protocol import BackendServices, Listener
from muster.backends.slurm import endings
from muster.backends.slurm.admission import is_script
from muster.backends.slurm.endings import OVER, Exit
from muster.backends.slurm.remote import Remote, Seen, Sight
from muster.backends.slurm.runs import SlurmRun
from muster.backends.slurm.submitter import Submitter
from muster.model.cluster import ClusterSpec
from muster.model.state.job import Outcome

_ASK_SOON = 2.0  # how often Slurm is asked while an end or a stop waits for its word
_FILES_LAG = 90.0  # a network file system may show another machine's files this late
_LOGS_AT_ONCE = 64


class SlurmTracker(Tracker[SlurmRun]):
    run_type = SlurmRun
    first_patience = 10.0

    def __init__(self, services: BackendServices, spec: ClusterSpec, emit: Listener) -> None:
        super().__init__(services, spec, emit)
        self._submitter = Submitter(services.code, self._delay, self._refuse)
        self._asked_at = -math.inf

    async def step(self, remote: Remote) -> bool:
        """True if anything happened. Raises Unavailable."""
        assert self.spec.slurm is not None
        if self._may_have_orphans:
            self._release_orphans(await remote.list_runs())
        if gone := {*self._released}:
            await remote.remove(gone)
            self._released -= gone
        if not (runs := [run for run in self.runs.values() if run.live]):
            return False
        every = _ASK_SOON if any(map(_awaits_slurm, runs)) else self.spec.slurm.ask_every
        asks = time.monotonic() >= self._asked_at + min(every, self.spec.slurm.ask_every)
        asks &= any(run.seen and run.seen.is_sent for run in runs)
        self._asked_at = time.monotonic() if asks else self._asked_at
        sight = await remote.look([run.name for run in runs], ask_slurm=asks)
        self.problem = sight.problem if asks else self.problem
        has_news = [self._note(run, sight, remote.root) for run in runs]
        has_news.append(await self._copy_logs(remote, runs))
        await self._stop(remote, [run for run in runs if run.stop_at is not None])
        await self._withdraw(remote, [*filter(self._should_try_elsewhere, runs)])
        for run in runs:
            has_news.append(self._conclude(run))
        live = [run for run in runs if run.live and self.runs.get(run.name) is run]
        return await self._submitter.submit(remote, self.spec.slurm, live) or any(has_news)

    def _note(self, run: SlurmRun, sight: Sight, root: str) -> bool:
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
                has_code = self._submitter.code_of(run)
                where = f", and its files are in {root}/code/{run.job.root}" if has_code else ""
                notice = f"it is job {start[2]} in Slurm{where}" if task.position == 0 else None
                self._started(task, float(start[0]), start[1], notice)
        return before != seen

    async def _withdraw(self, remote: Remote, runs: Sequence[SlurmRun]) -> None:
        barred = await remote.bar(run.name for run in runs) if runs else set()
        for run in (run for run in runs if run.name in barred):
            if run.queued:
                await remote.cancel([run.queued.id])
            self._send_elsewhere(run)

    async def _copy_logs(self, remote: Remote, runs: Sequence[SlurmRun]) -> bool:
        behind = [(run, task) for run in runs for task in run.live if _is_behind(run, task)]
        for first in range(0, len(behind), _LOGS_AT_ONCE):
            some = behind[first : first + _LOGS_AT_ONCE]
            places = [(run.name, f"{task.position}.log", task.log.offset) for run, task in some]
            for (_, task), data in zip(some, await remote.read(places), strict=True):
                task.log.take(data)
        return any(_is_behind(run, task) for run, task in behind)

    async def _stop(self, remote: Remote, runs: Sequence[SlurmRun]) -> None:
        """Tasks share an allocation, so they stop together."""
        unstarted = [run for run in runs if not run.has_started]
        barred = await remote.bar(run.name for run in unstarted) if unstarted else set()
        signals: dict[str | None, list[SlurmRun]] = {}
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
                    self._end(task, Ending(Outcome.STOPPED))

    def _conclude(self, run: SlurmRun) -> bool:
        seen, before = run.seen or Seen(), len(run.live)
        for task in (task for task in run.live if not _is_behind(run, task)):
            words = seen.files.get(f"{task.position}.exit")
            left = Exit(float(words[0]), int(words[1]), words[2] == "1") if words else None
            is_short = words and task.log.offset < int(next(iter(words[3:]), 0))
            task.left_at = task.left_at or (time.monotonic() if left else None)
            if is_short and time.monotonic() < (task.left_at or 0) + _FILES_LAG:
                continue  # the end of its log has yet to show here
            if ending := _ending(run, task, left):
                self._end(task, ending, left.at if left else math.inf)
        return len(run.live) != before


def _ending(run: SlurmRun, task: Task, left: Exit | None) -> Ending | None:
    if is_script(run.job.spec) and run.over_at is None:
        return None  # it may have had itself requeued
    if left and left.is_its_own:
        return own_ending(left.code)
    if task.is_stopping and (left or run.over_at is not None):
        return Ending(Outcome.STOPPED, "", left.code if left else None)
    if run.over_at is None:
        return None
    may_be_late = run.queued is None or run.queued.state == "COMPLETED"
    if left is None and may_be_late and time.monotonic() < run.over_at + _FILES_LAG:
        return None
    at_limit, checkpoints = "warned" in (run.seen or Seen()).files, bool(run.job.spec.checkpoints)
    return endings.outside_ending(left, run.queued, at_limit=at_limit, checkpoints=checkpoints)


def _awaits_slurm(run: SlurmRun) -> bool:
    files = run.seen.files if run.seen else {}
    is_new = not (run.asked_at or any(task.has_started for task in run.live))
    has_left = any(f"{task.position}.exit" in files for task in run.live)
    return run.over_at is None and (is_new or has_left or run.stop_at is not None)


def _is_behind(run: SlurmRun, task: Task) -> bool:
    return task.log.offset < (run.seen.sizes.get(f"{task.position}.log", 0) if run.seen else 0)


def _slurm_job(run: SlurmRun) -> str | None:
    starts = (w for name, w in (run.seen or Seen()).files.items() if name.endswith(".start"))
    return run.queued.id if run.queued else next((words[2] for words in starts), None)


def _describe_wait(run: SlurmRun) -> str:
    assert run.queued is not None
    words = f"waits in Slurm as job {run.queued.id}"
    words += f" ({run.queued.reason})" * (run.queued.reason != "None")
    if run.queued.start:  # to ten minutes, since each change is a line of the job's history
        expected = datetime.fromtimestamp(math.ceil(run.queued.start / 600) * 600, UTC)
        words += f", which expects to start it by {expected:%Y-%m-%d %H:%M} UTC"
    return words
