"""Turns the records of live attempts into reports."""

from __future__ import annotations

import signal
import time
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import psutil

from muster.backends.local import container, processes
from muster.backends.local.gpus import Gpu, measure
from muster.backends.local.messages import STOP_SIGNAL, TaskConfig
from muster.backends.local.record import Record, Slot
from muster.home import boot_id
from muster.model.state.job import Attempt, AttemptEnded, AttemptStarted, Outcome, Report, Usage

_USAGE_FIELDS = {field.name for field in fields(Usage)}


@dataclass(slots=True)
class Watch:
    """The server's view of one live attempt."""

    attempt: Attempt
    attempt_dir: Path
    gpus: list[Gpu]
    config: TaskConfig | None = None  # kept until a supervisor claims the attempt, to send it again
    sent_at: float = 0.0
    start_reported: bool = False
    ready_reported: bool = False
    stop_requested: bool = False
    ended: bool = False
    usage: Usage | None = None
    gpu_use: tuple[float, int] | tuple[None, None] = (None, None)

    def poll(self) -> list[Report]:
        """New reports. Also passes on a stop, and ends an attempt whose supervisor died."""
        try:
            with Record(self.attempt_dir) as record:
                return self._poll(record)
        except FileNotFoundError:
            if self.config or self.start_reported or self.attempt.started_at is not None:
                return self._lose(None, "lost its directory in MUSTER_HOME")
            return [self.end(Outcome.STOPPED)] if self.stop_requested else []

    def end(
        self, outcome: Outcome, message: str = "", code: int | None = None, at: float | None = None
    ) -> AttemptEnded:
        self.ended, at = True, at or time.time()
        return AttemptEnded(*self.attempt.identity, at, outcome, code, message, usage=self.usage)

    def _poll(self, record: Record) -> list[Report]:
        # Locking comes first: once we hold the lock, the record can no longer change.
        unsupervised = record.lock(wait=False)
        end, claim, start = (record.read(slot) for slot in (Slot.END, Slot.CLAIM, Slot.START))
        reports: list[Report] = []
        if claim:
            self.config = None
        if start and not self.start_reported:
            self.start_reported = True
            reports.append(AttemptStarted(*self.attempt.identity, start["at"]))
        if usage := record.read(Slot.USAGE):
            if self.gpus and not end:
                self.gpu_use = measure(self.gpus) or self.gpu_use
            known = {name: usage[name] for name in usage.keys() & _USAGE_FIELDS}
            self.usage = Usage(**known, gpu=self.gpu_use[0], gpu_memory=self.gpu_use[1])

        if end:
            outcome = Outcome(end["outcome"])
            reports.append(self.end(outcome, end["message"], end["exit_code"], end["at"]))
        elif claim and unsupervised and claim["boot"] != boot_id():
            container.remove(self.attempt_dir)
            reports.append(self.end(Outcome.LOST, "was lost when this machine restarted"))
        elif unsupervised and (claim or self.attempt.started_at is not None):
            reports += self._lose(start, "was lost when its supervisor was killed")
        elif self.stop_requested and unsupervised:
            record.end(
                time.time(), Outcome.STOPPED, None, ""
            )  # so that no supervisor starts it later
            reports.append(self.end(Outcome.STOPPED))
        elif self.stop_requested and claim:
            record.write(Slot.STOP, at=time.time(), wraps_up=self.attempt.wraps_up)
            with suppress(psutil.Error):
                psutil.Process(claim["supervisor"]).send_signal(STOP_SIGNAL)
        return reports

    def _lose(self, start: dict[str, Any] | None, message: str) -> list[Report]:
        """Report the loss only when nothing is left, since a replacement starts on that report."""
        container.remove(self.attempt_dir)
        orphans = processes.marked(self.attempt.name)
        with suppress(psutil.Error):
            main = psutil.Process(start["pid"]) if start and start["pid"] else None
            if start and main and main.create_time() == start["created"]:
                orphans.add(main)
        if alive := set(filter(processes.is_alive, processes.with_descendants(orphans))):
            processes.send(alive, signal.SIGKILL)
            return []
        return [self.end(Outcome.LOST, message)]
