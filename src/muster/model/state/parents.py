"""Arrays, workflows and schedules are parents: jobs that have members instead of tasks.

Members are jobs, and may be parents themselves. A schedule's are its runs; an array's are its
copies of the job; a workflow's are the entries of its `jobs`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum


class Kind(StrEnum):
    JOB = "job"
    ARRAY = "array"
    WORKFLOW = "workflow"
    SCHEDULE = "schedule"


class Dependency(StrEnum):
    """What a job needs of one that it runs after. Each value is the job file's field for it."""

    SUCCESS = "after"
    END = "after_end"
    FAILURE = "after_failure"


NO_DEPENDENCIES = {condition.value: () for condition in Dependency}  # fields of a spec


@dataclass(slots=True)
class Progress:
    """How far a parent has come. It is stored in one transaction with the members that it made."""

    queues: list[str]  # one for each job of its workflow, or else one in all; chosen at submission
    made: int = 0  # for an array, how many of its indices were made or withdrawn
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    not_run: int = 0  # of those that failed
    cancelled: int = 0
    skipped: int = 0
    first_failure: str = ""
    exit_code: int | None = None  # of that failure
    withdrawn: list[int] = field(default_factory=list)  # indices cancelled before they were made
    next_at: float | None = None  # when a schedule is next due; None if paused or removed
    backlog: list[float] = field(default_factory=list)  # due times whose runs have yet to be made
    missed: int = 0
    paused: bool = False  # it makes no members

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.cancelled + self.skipped


def member_id(parent: str, index: int) -> str:
    """Deterministic, so that the store could not take a member twice."""
    return f"{parent}-{index}"


def split_member(id_or_name: str) -> tuple[str, int] | None:
    """The parent and the index, if this could be a member's id or name."""
    parent, _, index = id_or_name.rpartition("-")
    is_index = index.isascii() and index.isdecimal() and len(index) < 10
    return (parent, int(index)) if parent and is_index and str(int(index)) == index else None
