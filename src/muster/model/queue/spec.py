"""The queue file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from muster.model import units
from muster.model.auth.grants import Access
from muster.model.base import (
    Duration,
    FieldError,
    PositiveDuration,
    QueuePath,
    Spec,
    Text,
    Whole,
    matching,
)
from muster.model.errors import FieldPath, quoted, suggestion
from muster.model.job.placement import Labels, Strategy, Texts
from muster.model.job.pod import PodPolicy
from muster.model.resources import GPU_MEMORY, Resources, describe

Order = Literal["fair", "fifo", "priority", "shortest"]
QueueState = Literal["open", "draining", "closed"]

MAX_DEPTH = 16
PLACEHOLDERS = ("{user}", "{group}", "{namespace}")
_YEAR_2001 = 1e9  # no simulation lasts this long, so a later time is a date

_QueueName = Annotated[
    str,
    BeforeValidator(
        matching(
            r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}",
            "up to 63 letters, digits, '_' and '-'; nest a child under `queues`",
        )
    ),
]
_Priority = Annotated[Whole, Field(ge=-(2**31), le=2**31 - 1)]
_Count = Annotated[Whole, Field(ge=0)]


def _parse_time(value: object) -> float:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"{quoted(value)} is not a time like 2030-01-31T09:00Z") from None
    if not isinstance(value, datetime):
        return units.parse_duration(value)
    if value.tzinfo is None:
        raise ValueError("needs a time zone; end it with Z for UTC, or an offset such as +01:00")
    return value.timestamp()


def _format_time(seconds: float) -> str:
    if seconds < _YEAR_2001:
        return units.format_duration(seconds)
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


_Time = Annotated[
    float,
    PlainValidator(_parse_time),
    PlainSerializer(_format_time, when_used="json"),
    WithJsonSchema({"title": "date and time", "type": ["string", "number"]}),
]


class Booking(Spec):
    """An advance reservation: capacity that is reserved for a queue during a time window."""

    start: _Time
    """A time such as `2030-01-31T09:00Z` or, in a scenario, the time since its start."""
    end: _Time
    """When the reservation ends."""
    resources: Resources
    """How much is reserved."""
    lead: Duration = 86400.0
    """How long before `start` jobs of unknown length may no longer use this capacity."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end <= self.start:
            raise FieldError(("end",), f"must be after the start, {_format_time(self.start)}")
        return self


class UserLimits(Spec):
    """The quota of one user, or one group, in a queue and its descendants."""

    max: Resources = Field(default_factory=Resources)
    """The most resources that their jobs may use at once."""
    max_running: _Count | None = None
    """The most of their jobs that may run at once."""


class Policy(Spec):
    """Settings that a queue's descendants inherit, unless they set their own."""

    order: Order | None = None
    """Which waiting job goes first. The default, `fair`, is Dominant Resource Fairness (DRF)."""
    backfill: bool | None = None
    """If false, no job starts while a job ahead of it in its queue waits."""
    share_by: Literal["user", "namespace"] | None = None
    """What `fair` and `per_user` count as one user. The default is `user`, but under a `per_user`
    quota the users that external pods claim count as their namespace."""
    half_life: Duration | None = None
    """The half-life of past usage in fair share. The default, 0, ignores past usage."""
    max_priority: _Priority | None = None
    """The highest `priority` that a job may ask for. The default is no limit, or 0 on a shared
    server whose queue file sets a quota or a role."""
    min_runtime: Duration | None = None
    """How long a job is safe from preemption after it starts. The default is 0."""
    max_evictions: _Count | None = None
    """How often a job without `checkpoints` may be preempted. The default is 5."""
    evict_partly_guaranteed: bool | None = None
    """If true, a gang that borrows part of its capacity can be preempted for another queue's
    guarantee, even if its own queue then falls below its guarantee. The default is false."""
    max_wait: PositiveDuration | None = None
    """The `max_wait` of jobs that state none, and the shortest that a job may state."""
    reserve_after: Duration | None = None
    """How long a job waits before it gets a reservation, if the jobs that block it have no
    run-time estimate. The default is 5m."""
    placement: Strategy | None = None
    """How to choose among the nodes that fit. The default, `pack`, is bin packing."""
    pods: PodPolicy | None = None
    """What its pods may use on Kubernetes. By default, nothing that reaches past the namespace."""


class QueueTemplate(Policy):
    """A queue's settings, without its name and its children."""

    weight: float = Field(default=1, ge=0.001, le=1_000_000, allow_inf_nan=False)
    """Its weight in fair share, relative to its siblings."""
    guaranteed: Resources = Field(default_factory=Resources)
    """Guaranteed quota: other queues may borrow it while idle, and it is reclaimed on demand."""
    max: Resources = Field(default_factory=Resources)
    """Its hard quota: the most resources that its jobs may use at once."""
    max_running: _Count | None = None
    """The most jobs that may run at once."""
    per_user: UserLimits | None = None
    """The quota of each user."""
    users: dict[Text, UserLimits] = Field(default_factory=dict)
    """Quotas for the named users, instead of `per_user`."""
    groups: dict[Text, UserLimits] = Field(default_factory=dict)
    """Quotas shared by a group's users. A user counts in their first listed group, or in `*`."""
    priority: _Priority = 0
    """Added to the priority of its jobs."""
    max_non_preemptible: Resources = Field(default_factory=Resources)
    """The most resources that its non-preemptible jobs may use at once."""
    select: Labels = Field(default_factory=dict)
    """Labels that the nodes of its jobs must have."""
    tolerate: Texts = ()
    """Taints that its jobs tolerate."""
    access: Access | None = None
    """Who may see, use and manage it on a shared server."""

    @model_validator(mode="after")
    def _counts_only_what_adds_up(self) -> Self:
        for field in ("guaranteed", "max", "max_non_preemptible"):
            if GPU_MEMORY in getattr(self, field):
                raise FieldError((field, GPU_MEMORY), "is charged as a share of a GPU; use `gpu`")
        return self


class QueueSpec(QueueTemplate):
    name: _QueueName
    """The last part of its path."""
    alias: QueuePath | None = None
    """Another name by which jobs may ask for it, such as the flat one that it had in Volcano."""
    state: QueueState = "open"
    """`draining` takes no new jobs. `closed` also starts none of those that wait."""
    kept: Resources = Field(default_factory=Resources)
    """Reserved quota: guaranteed, and never lent to other queues, even while idle."""
    bookings: tuple[Booking, ...] = Field(default=(), max_length=1000)
    """Advance reservations: capacity that is reserved for a time window."""
    template: QueueTemplate | None = None
    """Settings for the children that rules create on demand."""
    queues: tuple[QueueSpec, ...] = ()
    """Its children. Jobs run in queues that have none."""

    def guarantee(self) -> dict[str, int]:
        """Its guarantee: for each resource, the max of `guaranteed`, `kept` and its children's."""
        amounts = _total_guarantee(self.queues)
        for name, amount in (*self.guaranteed.items(), *self.kept.items()):
            amounts[name] = max(amounts.get(name, 0), amount)
        return {name: amount for name, amount in amounts.items() if amount}


class Rule(Spec):
    """Chooses the queue of a job that names none. Each list that is given must match."""

    users: Texts = ()
    """The submitter is one of these."""
    groups: Texts = ()
    """The submitter is in one of these."""
    namespaces: Texts = ()
    """The job's pods are in one of these."""
    queue: Text
    """A queue's path. Its last part may be `{user}`, `{group}` or `{namespace}`."""


class QueueConfig(Policy):
    """The whole queue file. The empty one gives each user a queue of their own."""

    queues: tuple[QueueSpec, ...] = ()
    """The queues at the top of the tree."""
    rules: tuple[Rule, ...] = Field(default=(), max_length=1000)
    """The first rule that matches chooses the queue. If none does, it is the submitter's own."""
    template: QueueTemplate | None = None
    """Settings for the queues that are created on demand at the top, such as users' own."""
    access: Access | None = None
    """Roles in every queue."""

    @model_validator(mode="before")
    @classmethod
    def _finite(cls, data: Any) -> Any:
        _check_depth(data, (), ())
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_level(self, (), "", {})
        known = {path: queue for path, _, queue in self.walk()}
        names = set(known)
        for _, at, queue in self.walk():
            if queue.alias in names:
                raise FieldError((*at, "alias"), f"another queue is called {queue.alias} already")
            names.update(filter(None, [queue.alias]))
        for position, rule in enumerate(self.rules):
            _check_rule(rule, ("rules", position, "queue"), known)
        return self

    def walk(self) -> Iterator[tuple[str, FieldPath, QueueSpec]]:
        """Every queue, parents first, with its dotted path and its place in the file."""
        return _walk(self.queues, "", ())

    def spelt_out(self, name: str) -> str:
        """The path of the queue with this alias, or else the name as it is."""
        return next((path for path, _, queue in self.walk() if queue.alias == name), name)

    def _policies(self, queue: str) -> list[Policy]:
        """Those of a queue, which may be created on demand, and of all above it, nearest first."""
        level: QueueConfig | QueueSpec = self
        found: list[Policy] = [self]
        for name in queue.split("."):
            child = next((child for child in level.queues if child.name == name), None)
            if child is None:
                found += [level.template] if level.template else []
                break
            found.append(level := child)
        return found[::-1]

    def lists(self, queue: str) -> bool:
        return any(path == queue for path, _, _ in self.walk())

    def states(self, queue: str, field: Literal["max_priority", "max_wait"]) -> bool:
        """Whether the queue sets or inherits this."""
        return any(getattr(policy, field) is not None for policy in self._policies(queue))

    def pod_policy(self, queue: str) -> PodPolicy:
        stated = (policy.pods for policy in self._policies(queue) if policy.pods)
        return next(stated, _default_pod_policy())


@cache
def _default_pod_policy() -> PodPolicy:
    return PodPolicy()


def _total_guarantee(queues: Sequence[QueueSpec]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for queue in queues:
        total.update(queue.guarantee())
    return dict(total)


def _walk(
    queues: Sequence[QueueSpec], prefix: str, above: FieldPath
) -> Iterator[tuple[str, FieldPath, QueueSpec]]:
    for position, queue in enumerate(queues):
        at = (*above, "queues", position)
        yield prefix + queue.name, at, queue
        yield from _walk(queue.queues, f"{prefix}{queue.name}.", at)


def _check_depth(data: object, at: FieldPath, ancestors: tuple[int, ...]) -> None:
    if not isinstance(data, Mapping) or not isinstance(data.get("queues"), list | tuple):
        return
    if id(data) in ancestors:
        raise FieldError(at, f"queue {quoted(data.get('name'))} contains itself; remove the cycle")
    if len(ancestors) >= MAX_DEPTH and data["queues"]:
        raise FieldError(at, f"queues are nested more than {MAX_DEPTH} deep; flatten the tree")
    for position, child in enumerate(data["queues"]):
        _check_depth(child, (*at, "queues", position), (*ancestors, id(data)))


def _check_level(
    parent: QueueConfig | QueueSpec, at: FieldPath, prefix: str, caps: dict[str, tuple[int, str]]
) -> None:
    """`caps` has the tightest `max` above, for each resource, with the queue that sets it."""
    if parent.template is not None:
        _check_caps(parent.template, (*at, "template"), "the template", caps)
    seen = set()
    for position, queue in enumerate(parent.queues):
        here, path = (*at, "queues", position), prefix + queue.name
        if queue.name in seen:
            raise FieldError((*here, "name"), f"queue {path} appears twice; rename or merge them")
        seen.add(queue.name)
        own_caps = _check_caps(queue, here, path, caps)
        _check_level(queue, here, f"{path}.", own_caps)
        for name, amount in _total_guarantee(queue.queues).items():
            cap = own_caps.get(name, (amount, ""))[0]
            if amount > (limit := min(queue.guaranteed.get(name, amount), cap)):
                raise FieldError(
                    (*here, "queues"),
                    f"the children of {path} are guaranteed {describe(name, amount)} in all, but "
                    f"it has only {describe(name, limit)} to give; lower theirs or raise its own",
                )


def _check_caps(
    queue: QueueTemplate, at: FieldPath, path: str, above: dict[str, tuple[int, str]]
) -> dict[str, tuple[int, str]]:
    caps = above | {name: (amount, path) for name, amount in queue.max.items()}
    stated: list[tuple[FieldPath, Resources, dict[str, tuple[int, str]]]] = [
        (("max",), queue.max, above),
        (("guaranteed",), queue.guaranteed, caps),
    ]
    if isinstance(queue, QueueSpec):
        stated.append((("kept",), queue.kept, caps))
        stated += [
            (("bookings", position, "resources"), booking.resources, caps)
            for position, booking in enumerate(queue.bookings)
        ]
    for field, amounts, limits in stated:
        for name, amount in amounts.items():
            limit, owner = limits.get(name, (amount, ""))
            if amount > limit:
                raise FieldError(
                    (*at, *field, name),
                    f"{describe(name, amount)} for {path} is above the max of {owner}, "
                    f"{describe(name, limit)}; lower it or raise that max",
                )
    return caps


def _check_rule(rule: Rule, at: FieldPath, known: Mapping[str, QueueSpec]) -> None:
    parent, _, last = rule.queue.rpartition(".")
    target = parent if last in PLACEHOLDERS else rule.queue
    if "{" in target:
        raise FieldError(at, f"only the last part may vary, as one of {', '.join(PLACEHOLDERS)}")
    if target not in known and rule.queue not in PLACEHOLDERS:
        raise FieldError(at, f"there is no queue {quoted(target)}; {suggestion(target, known)}")
    if last not in PLACEHOLDERS and known[target].queues:
        child = f"{target}.{known[target].queues[0].name}"
        raise FieldError(at, f"{target} has children, so jobs cannot run in it; try {child}")
