"""The queue tree, with an account for each user in each queue."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from muster.model.queue.spec import Policy, QueueConfig, QueueSpec, QueueTemplate, UserLimits
from muster.model.state.job import Submitter
from muster.scheduler.queue_order import ORDERS, FairShareOrder
from muster.scheduler.requests.classes import RequestClass
from muster.scheduler.requests.filters import Terms, terms
from muster.scheduler.requests.resource_vector import (
    FIELD,
    JOBS_AT,
    Bounds,
    ResourceLayout,
    ResourceVector,
)
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, Rank

Standing = tuple[float, "Rank", "ShareNode"]  # its share, and its first request to break ties

_PLAIN = QueueTemplate()
_DEFAULTS = Policy(
    order=FairShareOrder.name,
    backfill=True,
    share_by="user",
    half_life=0,
    min_runtime=0,
    max_evictions=5,
    reserve_after=300,
    placement="pack",
)
_FADED = 20  # half-lives


@dataclass(slots=True, eq=False)
class QuotaLimit:
    queue: Queue
    kind: Literal["max", "user", "group", "non_preemptible"]
    bounds: Bounds
    user: str | None = None
    group: str | None = None
    used: ResourceVector = 0
    holds: list[Claim] = field(default_factory=list)  # their gangs count as if they ran
    sleepers: dict[ShareNode, None] = field(default_factory=dict)  # to wake when `used` falls

    def taken(self, passing: Collection[Claim] = ()) -> ResourceVector:
        taken = self.used
        for hold in self.holds:
            if not hold.lifted and hold not in passing:
                taken += hold.ticket.gang.charge
        return taken

    def shortfall(self, charge: ResourceVector, taken: ResourceVector) -> ResourceVector:
        """By how much a request is over, in the resources that it asks for."""
        short = 0
        for at, bound in self.bounds:
            if wanted := charge >> at & FIELD:
                over = (taken >> at & FIELD) + wanted - bound
                if over > 0:
                    short += over << at
        return short

    def headroom(self, taken: ResourceVector) -> Bounds:
        return tuple((at, max(bound - (taken >> at & FIELD), 0)) for at, bound in self.bounds)


class ShareNode:
    """Something that gets a fair share: a queue, or one user's part of a queue."""

    __slots__ = (
        "half_life",
        "name",
        "open",
        "parent",
        "past",
        "past_at",
        "path",
        "payers",
        "rate",
        "rivals",
        "shift",
        "standing",
        "untried",
        "used",
        "waiting",
        "weight",
    )  # fmt: skip

    def __init__(self, name: str, parent: Queue | None, weight: float) -> None:
        self.name = name
        self.parent = parent
        self.path: tuple[ShareNode, ...] = (self, *parent.path) if parent else (self,)
        self.payers = self.path[:-1]  # the root has no rival, so its use is not counted
        self.weight = weight
        self.used: ResourceVector = 0
        self.shift: ResourceVector = (
            0  # room that evictions are bringing it, less room that is leaving
        )
        self.half_life = (parent.policy.half_life or 0.0) if parent else 0.0
        self.past = 0.0  # the decayed mean of its share, as of `past_at`
        self.past_at = 0.0
        self.rate = 0.0  # its share since then
        self.standing: Standing | None = None  # in its parent's line
        # Sets of shapes, as masks. In a queue they may hold more than waits below it.
        self.waiting = 0
        self.open = 0  # not known to be over a limit
        self.untried = 0  # they have yet to try eviction
        self.rivals = 0  # others' shapes, which may be able to evict it once its use changes

    @property
    def settled(self) -> ResourceVector:
        """What it will hold once the evictions under way are over."""
        return self.used + self.shift

    def past_share(self, now: float) -> float:
        if not self.half_life:
            return 0.0
        kept = math.exp2(-max(now - self.past_at, 0.0) / self.half_life)
        return self.past * kept + self.rate * (1 - kept)


class Queue(ShareNode):
    __slots__ = (
        "children", "constraints", "group_limits", "guarantee", "held", "limited",
        "limits", "line", "max_priority", "members", "on_demand", "order", "policy", "priority",
        "promised", "ranked_at", "spec", "state", "strict", "user_limits",
    )  # fmt: skip

    def __init__(
        self, name: str, parent: Queue | None, spec: QueueTemplate, layout: ResourceLayout
    ) -> None:
        super().__init__(name, parent, spec.weight)
        self.spec = spec
        self.on_demand = not isinstance(spec, QueueSpec)
        self.policy: Policy = _inherit(spec, parent.policy if parent else _DEFAULTS)
        self.order = ORDERS[self.policy.order]
        self.max_priority = self.policy.max_priority
        self.strict = not self.policy.backfill
        self.priority: int = spec.priority + (parent.priority if parent else 0)
        own_state = spec.state if isinstance(spec, QueueSpec) else "open"
        states = (own_state, parent.state if parent else "open")
        self.state: str = next((s for s in ("closed", "draining") if s in states), "open")
        select, tolerate, _ = parent.constraints if parent else ((), (), "")
        select, tolerate = select + terms(spec.select), tolerate + spec.tolerate
        own = select, tolerate, self.policy.placement or "pack"
        # It is part of every gang's key, which compares faster if it is the very same tuple.
        self.constraints: tuple[Terms, tuple[str, ...], str] = (
            parent.constraints if parent and parent.constraints == own else own
        )
        promised = spec.promised() if isinstance(spec, QueueSpec) else spec.guaranteed
        self.promised = {name: amount for name, amount in promised.items() if amount}
        self.guarantee: Bounds = layout.bounds(self.promised)  # with the bookings in force
        caps = _bounds(spec, layout), layout.bounds(spec.max_non_preemptible)
        self.limits = [QuotaLimit(self, "max", caps[0])] if caps[0] else []
        self.limits += [QuotaLimit(self, "non_preemptible", caps[1])] if caps[1] else []
        self.user_limits: dict[str, QuotaLimit] = {}
        self.group_limits = {
            group: QuotaLimit(self, "group", _bounds(caps, layout), group=group)
            for group, caps in spec.groups.items()
        }
        own_limits = self.limits or self.group_limits or spec.users or spec.per_user
        self.limited: bool = bool(own_limits or (parent and parent.limited))
        self.children: dict[str, Queue] = {}
        self.members: dict[str, UserNode] = {}
        self.line: list[Standing] = []  # of the children and members in which something waits
        self.ranked_at = -math.inf
        self.held = 0  # its gangs that have left the line because room is held for them

    @property
    def jobs(self) -> int:
        own = sum(member.jobs for member in self.members.values())
        return own + sum(child.jobs for child in self.children.values())

    def ancestry(self) -> Iterator[Queue]:
        """Itself, its parent, and so on to the root."""
        queue: Queue | None = self
        while queue is not None:
            yield queue
            queue = queue.parent

    def descendants(self) -> Iterator[Queue]:
        for child in self.children.values():
            yield child
            yield from child.descendants()

    def priority_of(self, asked: int) -> int:
        """The cap also holds for the jobs that came before it was set."""
        most = self.max_priority
        return self.priority + (asked if most is None else min(asked, most))

    def sharer(self, submitter: Submitter) -> str:
        if submitter.namespace and self.policy.share_by == "namespace":
            return submitter.namespace
        return submitter.user

    def limit_for(self, user: str, layout: ResourceLayout) -> QuotaLimit | None:
        if user in self.user_limits:
            return self.user_limits[user]
        caps = self.spec.users.get(user, self.spec.per_user)
        return QuotaLimit(self, "user", _bounds(caps, layout), user) if caps else None

    def group_limit(self, submitter: Submitter) -> QuotaLimit | None:
        named = (limit for group, limit in self.group_limits.items() if group in submitter.groups)
        return next(named, self.group_limits.get("*"))

    def is_entitled_to(self, charge: ResourceVector) -> bool:
        """Whether the request needs a guaranteed resource, and stays within all guarantees."""
        after = self.settled + charge
        asked = [(at, bound) for at, bound in self.guarantee if charge >> at & FIELD]
        return bool(asked) and all(after >> at & FIELD <= bound for at, bound in asked)

    def can_spare(self, charge: ResourceVector, taken: ResourceVector) -> bool:
        """Whether it would still have its guarantee, in some resource that it would lose."""
        after = self.settled - taken - charge
        untouched = True
        for at, bound in self.guarantee:
            if charge >> at & FIELD:
                if after >> at & FIELD >= bound:
                    return True
                untouched = False
        return untouched

    def borrows(self, charge: ResourceVector, taken: ResourceVector) -> bool:
        """Whether it is above its guarantee, in some resource that it would lose."""
        held = self.settled - taken
        return any(charge >> at & FIELD and held >> at & FIELD > n for at, n in self.guarantee)


class UserNode(ShareNode):
    """One user's, or one namespace's, jobs in one queue."""

    __slots__ = (
        "heads", "jobs", "lanes", "limits", "promoted_at", "queue", "running", "strict_limits",
    )  # fmt: skip

    def __init__(self, name: str, queue: Queue, limits: list[QuotaLimit]) -> None:
        super().__init__(name, queue, 1.0)
        self.queue = queue
        self.jobs = 0
        self.strict_limits = tuple(limits)  # for its non-preemptible jobs
        self.limits = tuple(limit for limit in limits if limit.kind != "non_preemptible")
        self.lanes: dict[RequestClass, list[Rank]] = {}  # heaps, which may hold withdrawn requests
        self.heads: list[Rank] = []  # the first of each lane, in order
        self.running: dict[JobInfo, int] = {}  # numbered in the order in which all jobs started
        self.promoted_at = -math.inf


class QueueTree:
    def __init__(self, config: QueueConfig, layout: ResourceLayout, past: PastUse) -> None:
        self.config = config
        self._past = past
        self._layout = layout
        policy = {name: getattr(config, name) for name in Policy.model_fields}
        self.root = Queue("", None, _PLAIN.model_copy(update=policy), layout)
        self.queues: dict[str, Queue] = {}
        self.members: dict[UserNode, None] = {}
        self.has_guarantees = False
        for path, _, spec in config.walk():
            self._adopt(Queue(path, self._parent_of(path), spec, layout))

    def preview(self, path: str) -> Queue:
        """The queue as it is, or as it would be made on demand."""
        if path in self.queues:
            return self.queues[path]
        parent = self.preview(path.rpartition(".")[0]) if "." in path else self.root
        owner = self.config if parent is self.root else parent.spec
        return Queue(path, parent, getattr(owner, "template", None) or _PLAIN, self._layout)

    def queue(self, path: str) -> Queue:
        if path not in self.queues:
            self._parent_of(path)
            self._adopt(self.preview(path))
        return self.queues[path]

    def member(self, path: str, submitter: Submitter) -> UserNode:
        queue = self.queues.get(path) or self.queue(path)
        name = queue.sharer(submitter) if submitter.namespace else submitter.user
        if (member := queue.members.get(name)) is None:
            limits = self.limits_of(queue, submitter)
            for limit in limits:
                if limit.user is not None:
                    limit.queue.user_limits[name] = limit
            queue.members[name] = member = UserNode(name, queue, limits)
            self.members[member] = None
            self._past.recall(member)
        return member

    def limits_of(self, queue: Queue, submitter: Submitter) -> list[QuotaLimit]:
        if not queue.limited:
            return []
        user, layout = queue.sharer(submitter), self._layout
        return [
            limit
            for level in queue.ancestry()
            for limit in (
                *level.limits,
                level.limit_for(user, layout),
                level.group_limit(submitter),
            )
            if limit is not None
        ]

    def prune(self) -> None:
        """Drop the users, and the queues made on demand, that have no job."""
        for member in [member for member in self.members if not member.jobs]:
            del self.members[member], member.queue.members[member.name]
        for queue in reversed(list(self.queues.values())):
            if queue.on_demand and not queue.jobs and queue.parent is not None:
                del self.queues[queue.name], queue.parent.children[queue.name]

    def _parent_of(self, path: str) -> Queue:
        return self.queue(path.rpartition(".")[0]) if "." in path else self.root

    def _adopt(self, queue: Queue) -> None:
        assert queue.parent is not None
        self.queues[queue.name] = queue.parent.children[queue.name] = queue
        self._past.recall(queue)
        self.has_guarantees |= bool(queue.guarantee or getattr(queue.spec, "bookings", ()))


def _inherit(own: Policy, above: Policy) -> Policy:
    stated: Mapping[str, Any] = {name: getattr(own, name) for name in Policy.model_fields}
    changes = {name: value for name, value in stated.items() if value is not None}
    return above.model_copy(update=changes) if changes else above


def _bounds(caps: QueueTemplate | UserLimits, layout: ResourceLayout) -> Bounds:
    running = () if caps.max_running is None else ((JOBS_AT, caps.max_running),)
    return layout.bounds(caps.max) + running


class PastUse:
    """Outlives the accounts, which come and go with their jobs and with the queue file."""

    def __init__(self) -> None:
        self.records: dict[str, list[float]] = {}  # mean share, its time, share since, half-life
        self.changed: dict[str, None] = {}

    def note(self, account: ShareNode) -> None:
        key = _key(account)
        self.records[key] = [account.past, account.past_at, account.rate, account.half_life]
        self.changed[key] = None

    def recall(self, account: ShareNode) -> None:
        if account.half_life and (record := self.records.get(_key(account))):
            account.past, account.past_at, account.rate, _ = record

    def prune(self, now: float) -> None:
        for key, (_, at, rate, half_life) in list(self.records.items()):
            if not rate and now > at + _FADED * half_life:
                del self.records[key]
                self.changed[key] = None


def _key(account: ShareNode) -> str:
    return f"{account.queue.name}/{account.name}" if isinstance(account, UserNode) else account.name
