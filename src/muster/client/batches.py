"""Splits any number of jobs into batches that a server accepts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from muster.client.connection import as_json
from muster.model.errors import InvalidInput, MusterError, Problem
from muster.model.job.batch import MAX_BATCH_SIZE
from muster.model.units import MIB

_MAX_BYTES = 4 * MIB  # half the limit of a request, which also carries the environment


def split(jobs: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Splits at the same places every time, so that a retry repeats the same requests."""
    remaining = iter(jobs)
    while some := list(islice(remaining, MAX_BATCH_SIZE)):
        yield from _small_enough(some)


def whole_list_error(submitted: int, error: MusterError) -> MusterError:
    """Restate a batch's error for the whole list, whose first jobs have been `submitted`."""
    if not submitted:
        return error
    note = f"the first {submitted:,} jobs were submitted"
    if not isinstance(error, InvalidInput):
        return type(error)(f"{error}; {note}")
    return type(error)(*(_shifted(p, submitted) for p in error.problems), Problem(note))


def _small_enough(jobs: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    if len(jobs) == 1 or len(as_json(jobs)) <= _MAX_BYTES:
        yield jobs
    else:
        yield from _small_enough(jobs[: len(jobs) // 2])
        yield from _small_enough(jobs[len(jobs) // 2 :])


def _shifted(problem: Problem, by: int) -> Problem:
    match problem.path:
        case ("jobs", int(position), *rest):
            return replace(problem, path=("jobs", position + by, *rest))
    return problem
