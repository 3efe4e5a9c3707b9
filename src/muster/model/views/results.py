"""What jobs achieved and how they were made, as the API gives it."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.state.job import JobState


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    id: str
    name: str
    state: JobState
    stopped_early: bool = False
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Curve:
    job: str
    metric: str
    steps: tuple[float, ...]  # the `step` or `epoch` beside each value, or else its position
    values: tuple[float | None, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class CurveSet:
    curves: tuple[Curve, ...]
    is_partial: bool  # members, or the ends of long logs, are left out


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """A field is null where it is not known."""

    directory: str | None
    commit: str | None
    dirty: bool | None
    code: str | None  # how the digest of its snapshot begins
    python: str | None  # the version and the path
    packages: dict[str, str]  # their versions
    image: str | None  # with its digest
    backend: str | None  # `local`, or a cluster's name
    in_pods: bool
    outputs: dict[str, str]  # their locations; none for a parent whose members each have their own
    own_directory: str | None  # within those, for what a member could not store beside the others'
    checkpoint_store: str | None
    checkpoints: str | None  # its checkpoint directory on the server's machine, if that has files
