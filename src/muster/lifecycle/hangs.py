"""Judges from a run's output and use whether it is hung, or leaves its GPUs idle."""

from __future__ import annotations

import re
from collections.abc import Iterable

from muster.model.job.resolved import ResolvedWatchdog
from muster.model.state.job import Attempt, Outcome
from muster.model.units import round_duration

HEARTBEAT = b"muster: heartbeat"
_IDLE_BELOW = 0.05  # of each device
_OVERLAP = 512  # bytes kept between reads, since a read can end inside a word


class HangDetector:
    """Its clocks start when it does, so that no server's absence counts against a job."""

    def __init__(self, rules: ResolvedWatchdog, now: float) -> None:
        self._rules = rules
        self._output_at = self._advanced_at = now
        self._numbers: dict[str, bytes] = {}  # by attempt, as are the next three
        self._unread: dict[str, bytes] = {}
        self._beat_at: dict[str, float] = {}
        self._busy_at: dict[str, float] = {}
        self._idle_reported = False
        marker = re.escape((rules.progress or "").encode())
        # The number must be followed by something, or a later read could make it longer.
        self._progress = re.compile(marker + rb"[^\n0-9]{0,40}+([0-9][0-9.,]{0,40}+)(?=[^0-9.,])")

    def read(self, attempt: str, output: bytes, now: float) -> None:
        self._output_at = now
        before = self._unread.get(attempt, b"")
        text = before + output
        self._unread[attempt] = text[-_OVERLAP:]
        if HEARTBEAT in before[1 - len(HEARTBEAT) :] + output:
            self._beat_at[attempt] = now
        numbers = self._progress.findall(text) if self._rules.progress else []
        if numbers and numbers[-1] != self._numbers.get(attempt):
            self._numbers[attempt], self._advanced_at = numbers[-1], now

    def judge(self, running: Iterable[Attempt], now: float) -> tuple[Outcome, str] | None:
        """Each finding is made once, and again only after its time has passed anew."""
        rules, running = self._rules, list(running)
        if any(attempt.name not in self._beat_at for attempt in running) or not running:
            self._output_at = self._advanced_at = now  # a task has only just started
        for attempt in running:
            self._beat_at.setdefault(attempt.name, now)
            if not _is_idle(attempt) or attempt.name not in self._busy_at:
                self._busy_at[attempt.name] = now

        if rules.silence and now - self._output_at >= rules.silence:
            self._output_at = now
            return Outcome.HUNG, f"no task has printed anything for {round_duration(rules.silence)}"
        if rules.stall and now - self._advanced_at >= rules.stall:
            self._advanced_at = now
            limit = round_duration(rules.stall)
            return Outcome.HUNG, f"{rules.progress!r} has not advanced for {limit}"
        for attempt in running if rules.heartbeat else ():
            if rules.heartbeat and now - self._beat_at[attempt.name] >= rules.heartbeat:
                self._beat_at[attempt.name] = now
                limit = round_duration(rules.heartbeat)
                return Outcome.HUNG, f"{attempt.task} has given no heartbeat for {limit}"
        return self._judge_gpus(running, now)

    def _judge_gpus(self, running: list[Attempt], now: float) -> tuple[Outcome, str] | None:
        limit = self._rules.idle_gpu
        idle = [a for a in running if limit and now - self._busy_at[a.name] >= limit]
        reported, self._idle_reported = self._idle_reported, bool(idle)
        if limit and idle and not reported:
            idle_for = round_duration(limit)
            return Outcome.IDLE, f"the GPUs of {idle[0].task} have been idle for {idle_for}"
        return None


def _is_idle(attempt: Attempt) -> bool:
    """A task whose GPUs are not measured is never idle."""
    busy = attempt.usage.gpu if attempt.usage else None
    return busy is not None and busy < _IDLE_BELOW * len(attempt.devices)
