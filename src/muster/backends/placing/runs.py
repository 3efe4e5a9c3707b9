"""What a backend remembers of a run and its tasks. All of it can be rebuilt after a restart."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from muster import log_files
from muster.model.launch import Launch
from muster.model.secrets import Mask
from muster.model.state.job import Attempt, AttemptEnded, Job, Outcome

HOST = r"host-of-[a-z0-9-]+?-\d+-x"  # what `host_of` gives
_NOT_FOUND = 127


class LogCopy:
    """Masking changes a log's length, so one with secrets is read again from its start."""

    def __init__(self, directory: Path, limit: int, secrets: Iterable[str]) -> None:
        self.directory, self._limit = directory, limit
        self._mask = Mask(values := [*secrets])
        self.offset = self._written = 0 if values else log_files.size(directory)

    def take(self, data: bytes) -> None:
        self.offset += len(data)
        self._write(self._mask.feed(data))

    def finish(self) -> None:
        self._write(self._mask.flush())

    def _write(self, shown: bytes) -> None:
        """Skips what is there already, from an earlier leader or from the next one."""
        if shown:
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            with closing(log_files.LogWriter(self.directory, self._limit)) as log:
                log.write(shown[max(log.offset - self._written, 0) :])
            self._written += len(shown)


@dataclass(slots=True, eq=False)
class Task:
    attempt: Attempt
    position: int  # among its job's tasks
    log: LogCopy
    has_started: bool = False
    is_stopping: bool = False
    left_at: float | None = None  # when it was first seen to be gone
    end: AttemptEnded | None = None


@dataclass(slots=True, eq=False)
class Run:
    """The tasks that were placed together, which the cluster gets as one job."""

    name: str
    job: Job
    tasks: dict[str, Task] = field(default_factory=dict)  # by attempt, until their ends are stored
    launches: Sequence[Launch] = ()  # until it is submitted
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    known_at: float = field(default_factory=time.monotonic)  # by this server
    over_at: float | None = None  # when the cluster was first found to be done with it
    stop_at: float | None = None
    last_delay: str = ""

    @property
    def live(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.end is None]

    @property
    def is_being_sent(self) -> bool:
        return False

    @property
    def has_started(self) -> bool:
        return any(task.has_started for task in self.tasks.values())


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: Outcome  # PREEMPTED if its job is to go on in a new allocation
    message: str = ""
    code: int | None = None


def own_ending(code: int) -> Ending:
    if code == _NOT_FOUND:
        return Ending(Outcome.FAILED, f"exited with code {code}: a command was not found", code)
    return Ending(Outcome.FAILED if code else Outcome.SUCCEEDED, f"exited with code {code}", code)


def host_of(attempt: Attempt) -> str:
    """Stands for the task's host wherever it is named, until the cluster has chosen its node."""
    return f"host-of-{attempt.job}-{attempt.role}-{attempt.index}-x".lower().replace("_", "-")


def name_of(attempt: Attempt) -> str:
    return f"{attempt.job}-{attempt.number}"


def position_of(job: Job, attempt: Attempt) -> int:
    """Roles in the order of their names, which is the same for whoever reads the job."""
    before = (role.replicas.max for name, role in job.spec.roles.items() if name < attempt.role)
    return sum(before) + attempt.index
