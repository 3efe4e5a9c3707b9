"""The demo's backend, and what its tasks print."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from random import Random

from muster import log_files
from muster.backends.simulated import Script, SimulatedBackend
from muster.home import Home
from muster.model.node import Node
from muster.model.state.job import Attempt, Job

_MAX_LINES = 150  # at one time
_TRACEBACK = """\
Traceback (most recent call last):
  File "train.py", line 212, in <module>
    loss = step(model, batch)
  File "train.py", line 148, in step
    raise FloatingPointError(f"the loss is {loss}")
\x1b[31mFloatingPointError: the loss is nan\x1b[0m
"""


def task_output(job: Job, attempt: Attempt, since: float, until: float) -> str:
    script, role = Script.of(job.spec, attempt.role), job.spec.roles[attempt.role]
    pace = 2 * role.replicas.max  # seconds to a line, so that a large gang prints no more
    random, lines = Random(f"{attempt.name} {since}"), []
    if not since:
        lines.append(f"\x1b[2mThis task is simulated: nothing runs on {attempt.node}.\x1b[0m\n")
    steps = range(int(since // pace) + 1, int(until // pace) + 1)
    for step in steps[:: len(steps) // _MAX_LINES + 1]:
        if role.request.get("gpu"):
            loss = 0.9 + 7 / math.sqrt(step + 3) + random.gauss(0, 0.02)
            message = (
                f"step {step * 10:>6}  loss {loss:.4f}  {random.gauss(4100, 90):,.0f} samples/s"
            )
        else:
            message = f"part {step:>5}  {random.randint(48_000, 52_000):,} rows written"
        lines.append(f"\x1b[32mINFO\x1b[0m  {message}\n")
        if random.random() < 0.02:
            lines.append("\x1b[33mWARN\x1b[0m  a slow read was retried\n")
    if until >= script.runs - 0.01:
        lines.append(_TRACEBACK if script.exit_code else "\x1b[32mINFO\x1b[0m  done\n")
    return "".join(lines)


class DemoBackend(SimulatedBackend):
    """Writes the log of a finished task when it is first read, since few ever are."""

    def __init__(self, home: Home, nodes: Sequence[Node], history: Mapping[str, Job]) -> None:
        super().__init__(home, nodes, task_output)
        self._history = history

    def read_log(self, attempt: Attempt, offset: int, limit: int) -> tuple[int, bytes]:
        self._write_log(attempt)
        return super().read_log(attempt, offset, limit)

    def log_size(self, attempt: Attempt) -> int:
        self._write_log(attempt)
        return super().log_size(attempt)

    def tail_log(self, attempt: Attempt, limit: int) -> bytes:
        self._write_log(attempt)
        return super().tail_log(attempt, limit)

    def _write_log(self, attempt: Attempt) -> None:
        job, directory = self._history.get(attempt.job), self._home.directory_of(attempt)
        with self._changed:
            if job and attempt.ended_at and not directory.exists():
                directory.mkdir(parents=True)
                log = log_files.LogWriter(directory, log_files.DEFAULT_LIMIT)
                log.write(task_output(job, attempt, 0, attempt.length(attempt.ended_at)).encode())
                log.close()
