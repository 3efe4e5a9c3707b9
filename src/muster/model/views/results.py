"""The results of a sweep, as the API gives them."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.state.job import JobState


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    id: str
    name: str
    state: JobState
    values: dict[str, str]  # what its sweep gave it
    metrics: dict[str, float | None]  # the last that it printed; null for NaN or infinity
    cpu_hours: float
    gpu_hours: float
    cost: float | None  # null if the operator has set no prices


@dataclass(frozen=True, slots=True, kw_only=True)
class Results:
    members: tuple[Result, ...]  # the best first, if a metric was named
    by: str | None  # that metric
    best: str | None  # the id of the best member that has succeeded
    is_final: bool  # no member is left to run
    currency: str | None
