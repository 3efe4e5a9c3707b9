"""Many jobs that are submitted in one request."""

from __future__ import annotations

from dataclasses import dataclass, replace

from muster.model.errors import InvalidInput

MAX_BATCH_SIZE = 1000


@dataclass(frozen=True, slots=True)
class Accepted:
    ids: tuple[str, ...]


def of_job(position: int, error: InvalidInput) -> InvalidInput:
    """The same problems, as those of one job of a batch."""
    return type(error)(*(replace(p, path=("jobs", position, *p.path)) for p in error.problems))
