"""What a backend needs in order to start a task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field, model_validator

from muster.model.base import FieldError, Spec, Whole
from muster.model.errors import quoted
from muster.model.job.code_limits import DIGEST
from muster.model.resources import Resources
from muster.model.state.job import Attempt, Job

THREAD_COUNTS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)


class ProcessSettings(Spec):
    """What a child process would inherit from the submitter."""

    host: str = Field(max_length=255)
    limits: dict[str, tuple[int, int]] = Field(max_length=64)
    """The soft and the hard limit, by a name such as `NOFILE`."""
    nice: int = Field(ge=-20, le=20)
    cpus: tuple[int, ...] = Field(default=(), max_length=8192)


class Commit(Spec):
    id: str = Field(pattern=r"^[0-9a-f]{40,64}$")
    dirty: bool | None = None
    """Whether the working tree differed from it, if that is known."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What is kept of the submit context for as long as the job."""

    directory: str
    code: str | None
    commit: str | None
    dirty: bool | None


class SubmitContext(Spec):
    """Where a job was submitted from. Local tasks run there. Its `env` is never sent back."""

    directory: str
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    umask: Whole = Field(default=0o022, ge=0, le=0o777)
    process: ProcessSettings | None = None
    code: str | None = Field(default=None, pattern=DIGEST)
    """The SHA-256 of an uploaded snapshot of `directory`, or of its code for local tasks."""
    commit: Commit | None = None
    """Of the git repository that `directory` is in."""

    def origin(self) -> Origin:
        commit, dirty = (self.commit.id, self.commit.dirty) if self.commit else (None, None)
        return Origin(self.directory, self.code, commit, dirty)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.directory.startswith("/") or "\0" in self.directory:
            raise FieldError(("directory",), f"{quoted(self.directory)} is not an absolute path")
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise FieldError(("env",), f"{quoted(name)} cannot be passed to a process")
        return self


@dataclass(slots=True)
class Launch:
    job: Job
    attempt: Attempt
    argv: tuple[str, ...]
    env: Mapping[str, str]
    resources: Resources
    timeout: float | None
    grace: float
    files: Mapping[str, str] = field(default_factory=dict)  # for a pod: their text, by path
    visible_devices: tuple[int, ...] = ()  # its own, and perhaps those of its peers on the node
