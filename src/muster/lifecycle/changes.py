"""The record of one step: what to store, and then what to do."""

from __future__ import annotations

from dataclasses import dataclass, field

from muster.model.resources import Resources
from muster.model.state.job import Attempt, Event, Job
from muster.model.state.maintenance import DrainState

NewMember = tuple[Job, tuple[str, ...]]  # with the ids of the jobs that must succeed before it


@dataclass(slots=True)
class Changes:
    # Dictionaries stand for ordered sets, so that a seeded run repeats exactly.
    jobs: dict[Job, None] = field(default_factory=dict)
    revised: dict[Job, None] = field(default_factory=dict)  # those whose spec has changed
    attempts: dict[Attempt, None] = field(default_factory=dict)
    members: list[NewMember] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    starts: list[tuple[Job, list[Attempt]]] = field(default_factory=list)
    stops: list[Attempt] = field(default_factory=list)
    ended: list[tuple[Job, Attempt, Resources]] = field(default_factory=list)  # with what it held
    drain_states: dict[str, DrainState | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.attempts)
