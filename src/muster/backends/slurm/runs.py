"""What the backend remembers of a run and its tasks. All of it can be rebuilt after a restart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from muster import log_files
from muster.backends.slurm.remote import Queued, Seen
from muster.model.launch import Launch
from muster.model.secrets import Mask
from muster.model.state.job import Attempt, AttemptEnded, Job


class LogCopy:
    """Masking changes a log's length, so one with secrets is read again from its start."""

    def __init__(self, directory: Path, limit: int, secrets: Iterable[str]) -> None:
        self.directory, self._limit = directory, limit
        values, kept = [*secrets], log_files.size(directory)
        self._mask = Mask(values)
        self.offset, self._skip = (0, kept) if values else (kept, 0)

    def take(self, data: bytes) -> None:
        self.offset += len(data)
        self._write(self._mask.feed(data))

    def finish(self) -> None:
        self._write(self._mask.flush())

    def _write(self, shown: bytes) -> None:
        skipped = min(self._skip, len(shown))
        self._skip -= skipped
        if shown[skipped:]:
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            with closing(log_files.LogWriter(self.directory, self._limit)) as log:
                log.write(shown[skipped:])


@dataclass(slots=True, eq=False)
class Task:
    attempt: Attempt
    position: int  # among its run's tasks, which is its rank in Slurm
    log: LogCopy
    has_started: bool = False
    is_stopping: bool = False
    left_at: float | None = None  # when its exit code was first seen
    end: AttemptEnded | None = None


@dataclass(slots=True, eq=False)
class Run:
    """The tasks that were placed together, which are one job in Slurm."""

    name: str
    job: Job
    tasks: dict[str, Task] = field(default_factory=dict)  # by attempt, until their ends are stored
    launches: Sequence[Launch] = ()  # until it is submitted
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    seen: Seen | None = None
    queued: Queued | None = None
    asked_at: float = 0.0  # when Slurm last answered about it
    over_at: float | None = None  # when it was first found over, or forgotten
    stop_at: float | None = None
    signal: str | None = None  # the last that was sent
    last_delay: str = ""

    @property
    def live(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.end is None]


def name_of(attempt: Attempt) -> str:
    return f"{attempt.job}-{attempt.number}"


def position_of(job: Job, attempt: Attempt) -> int:
    """Roles in the order of their names, which is the same for whoever reads the job."""
    before = (role.replicas.max for name, role in job.spec.roles.items() if name < attempt.role)
    return sum(before) + attempt.index
