"""What the simulator runs. Scenarios, traces and history are all read into a `Workload`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter

MAX_NODES = 1_000_000
MAX_JOBS = 5_000_000


@dataclass(frozen=True, slots=True)
class Arrival:
    """One job. Jobs that ask for the same thing should share one `spec`."""

    name: str  # unique in its workload, and the job's id
    spec: ResolvedJob
    submitter: Submitter
    at: float
    runs: float | None  # seconds of work; None never ends by itself
    after: tuple[str, ...] = ()  # names of earlier arrivals
    exit_delay: float = 0.0  # how long a task takes to exit when it is told to


class Action(StrEnum):
    FAIL = "fail"
    RECOVER = "recover"
    DRAIN = "drain"
    CANCEL = "cancel"


@dataclass(frozen=True, slots=True)
class TimedAction:
    at: float
    action: Action
    target: str  # a job for CANCEL, else a node


@dataclass(frozen=True, slots=True)
class Workload:
    nodes: Sequence[Node]
    queues: QueueConfig
    arrivals: Sequence[Arrival]  # those of one instant are submitted in this order
    actions: Sequence[TimedAction] = ()
    drop_waiting: bool = False
    until: float | None = None
    origin: float = 0.0  # the date of its time 0, in seconds since the epoch, if it has one
    unmeasured: tuple[str, ...] = ()  # resources whose amounts are made up, and so not reported
    notes: Sequence[str] = ()  # what was assumed or left out in reading it

    def with_specs(self, change: Callable[[ResolvedJob], ResolvedJob]) -> Workload:
        """The same jobs, with changed specs. Jobs that shared a spec still do."""
        specs = {id(arrival.spec): arrival.spec for arrival in self.arrivals}
        changed = {key: change(spec) for key, spec in specs.items()}
        return replace(self, arrivals=[replace(a, spec=changed[id(a.spec)]) for a in self.arrivals])
