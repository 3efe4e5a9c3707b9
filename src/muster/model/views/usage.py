"""API replies about usage, cost and load. Amounts are cores, bytes and GPUs."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

RESOURCES = ("cpu", "memory", "gpu")


class Grouping(StrEnum):
    USER = "user"
    QUEUE = "queue"
    DAY = "day"


@dataclass(frozen=True, slots=True)
class Amounts:
    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0


@dataclass(frozen=True, slots=True)
class Curves:
    """A value for each moment of the reply's `at`, or null where it was not measured."""

    cpu: list[float | None]
    memory: list[float | None]
    gpu: list[float | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageRow:
    """Hours count what was allocated. A `_used` field is the fraction that was measured in use."""

    day: date | None = None  # in UTC
    user: str | None = None
    queue: str | None = None
    jobs: int  # those that ran and ended in the period, and those that are running now
    cpu_hours: float
    memory_hours: float  # of one GiB
    gpu_hours: float
    cpu_used: float | None
    memory_used: float | None
    gpu_used: float | None
    cost: float | None  # null if the operator has set no prices


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageReport:
    since: datetime  # the period that was asked for, widened to what the ledger can tell apart
    until: datetime
    currency: str | None
    rows: tuple[UsageRow, ...]
    total: UsageRow


@dataclass(frozen=True, slots=True)
class UsageOverview:
    report: UsageReport
    all_rows: int  # how many the whole report has
    days: tuple[UsageRow, ...]  # an empty name stands for all the others
    first: date
    last: date


@dataclass(frozen=True, slots=True, kw_only=True)
class RoleUsage:
    """The usage of one task of the role, while it was measured."""

    name: str
    measured_for: float  # seconds
    requested: Amounts
    cpu: float  # the mean
    busiest_cpu: float  # the mean of whichever task was busiest at each moment
    memory: float  # the mean
    peak_memory: int
    gpu: float | None  # the mean
    peak_gpu_memory: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobUsage:
    """Curves are sums over the tasks that were measured: the peak of memory, else the mean."""

    id: str
    totals: UsageRow
    currency: str | None
    roles: tuple[RoleUsage, ...]
    advice: tuple[str, ...]
    step: float  # seconds; a longer interval between two moments is a gap
    at: list[float]  # seconds since the epoch
    used: Curves
    requested: Curves
    gpu_memory: list[float | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueShare:
    """A queue, including its descendants. The one without a name is the whole installation."""

    name: str
    running: int
    waiting_jobs: int
    guaranteed: Amounts  # for the whole installation, its capacity
    fair_share: Amounts
    used: Amounts
    borrowed: Amounts  # used beyond the guarantee
    waiting: Amounts  # what its waiting jobs need to start


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueHistory:
    """Each value is the mean over the `step` seconds from its moment."""

    name: str
    step: int
    at: list[float]
    running: list[float]
    waiting_jobs: list[float]
    capacity: Curves  # of the whole installation
    guaranteed: Curves
    fair_share: Curves
    used: Curves
    borrowed: Curves
    waiting: Curves


@dataclass(frozen=True, slots=True)
class UserShare:
    """One user's part of a queue."""

    user: str
    running: int
    waiting_jobs: int
    used: Amounts


@dataclass(frozen=True, slots=True, kw_only=True)
class WeekHour:
    day: int  # 0 is Monday
    hour: int
    load: float | None  # the fraction of capacity allocated; null before the first record
    jobs: int  # those that the waits rest on: submitted in this hour or the two beside it
    wait: float | None  # their mean time to a first start, in seconds; null if they are too few
    long_wait: float | None  # nine in ten started within this


@dataclass(frozen=True, slots=True, kw_only=True)
class GoodTime:
    day: int
    hour: int
    next_at: datetime  # when that hour next begins, or now if it is this one


@dataclass(frozen=True, slots=True, kw_only=True)
class BestTime:
    queue: str  # whose waits these are; empty for all
    resource: str  # whose load this is
    timezone: str
    since: datetime | None  # where the history begins; null if there is none
    jobs: int
    hours: list[WeekHour]  # all 168, from Monday 00:00
    now: int  # the position of this hour among them
    best: list[GoodTime]  # by wait and then by load, each some hours from the others
    best_soon: GoodTime | None  # within 24 hours
