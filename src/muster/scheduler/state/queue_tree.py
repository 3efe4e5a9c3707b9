"""The queue hierarchy, with each tenant's usage, guarantee and quota limits."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from muster.model.queue.spec import Policy, QueueConfig, QueueSpec, QueueTemplate, UserLimits
from muster.model.state.job import Submitter
from muster.scheduler.queue_order import ORDERS, FairShareOrder
from muster.scheduler.requests.classes import NO_CLASSES, RequestClass
from muster.scheduler.requests.filters import Terms, terms
from muster.scheduler.resources import FIELD, JOBS_AT, ZERO, Bounds, ResourceLayout, ResourceVector
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, Rank

SortKey = tuple[float, Rank, "Tenant"]  # weighted share, then its first request to break ties

_PLAIN = QueueTemplate()
_DEFAULTS = Policy(
    order=FairShareOrder.name,
    backfill=True,
    half_life=0,
    min_runtime=0,
    max_evictions=5,
    reserve_after=300,
    placement="pack",
)
SMALL_TENANT = 16  # running jobs
_FADED = 20  # half-lives after which past usage is forgotten


@dataclass(slots=True, eq=False)
class QuotaLimit:
    queue: Queue
    kind: Literal["max", "user", "group", "non_preemptible"]
    bounds: Bounds
    user: str | None = None
    group: str | None = None
    used: ResourceVector = ZERO
    claims: list[Claim] = field(default_factory=list)  # their gangs count as if running
    over_quota: dict[Tenant, None] = field(default_factory=dict)  # to recheck when `used` falls

    def taken(self, ignored: Collection[Claim] = ()) -> ResourceVector:
        taken = self.used
        for claim in self.claims:
            if not claim.ignored and claim not in ignored:
                taken += claim.request.gang.charge
        return taken

    def shortfall(self, charge: ResourceVector, taken: ResourceVector) -> ResourceVector:
        """By how much a request would exceed the limit, in the resources that it asks for."""
        short = ZERO
        for at, bound in self.bounds:
            if wanted := charge >> at & FIELD:
                over = (taken >> at & FIELD) + wanted - bound
                if over > 0:
                    short |= over << at
        return short


class Tenant:
    """A competitor for fair share: a queue, or one user within a queue."""

    __slots__ = (
        "charged", "half_life", "name", "parent", "past", "past_at", "path", "pending_delta",
        "preemptor_classes", "rate", "sort_key", "untried", "used", "waiting", "weight",
        "within_quota",
    )  # fmt: skip

    def __init__(self, name: str, parent: Queue | None, weight: float) -> None:
        self.name = name
        self.parent = parent
        self.path: tuple[Tenant, ...] = (self, *parent.path) if parent else (self,)
        self.charged = self.path[:-1]  # the root has no sibling, so its usage is not tracked
        self.weight = weight
        self.used = ZERO
        self.pending_delta = ZERO  # its preemption claims, minus its terminating tasks
        self.half_life = (parent.policy.half_life or 0.0) if parent else 0.0
        self.past = 0.0  # the decayed mean of its share, as of `past_at`
        self.past_at = 0.0
        self.rate = 0.0  # its share since then
        self.sort_key: SortKey | None = None  # its entry in `parent.ranked`
        # A queue's sets may include classes that no longer wait below it.
        self.waiting = NO_CLASSES
        self.within_quota = NO_CLASSES  # not known to be over a quota limit
        self.untried = NO_CLASSES  # yet to try preemption in this sweep
        self.preemptor_classes = NO_CLASSES  # to retry preemption when its usage changes

    @property
    def settled(self) -> ResourceVector:
        """Its usage once the preemptions in progress are over."""
        return self.used + self.pending_delta

    def past_share(self, now: float) -> float:
        if not self.half_life:
            return 0.0
        decay = math.exp2(-max(now - self.past_at, 0.0) / self.half_life)
        return self.past * decay + self.rate * (1 - decay)


class Queue(Tenant):
    __slots__ = (
        "assocs", "children", "claimed_gangs", "constraints", "group_limits", "guarantee",
        "guaranteed", "limited", "limits", "max_priority", "on_demand", "order", "policy",
        "priority", "ranked", "ranked_at", "spec", "state", "strict", "user_limits",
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
        # Part of every gang key, which compares faster if the tuple is the same object.
        self.constraints: tuple[Terms, tuple[str, ...], str] = (
            parent.constraints if parent and parent.constraints == own else own
        )
        guaranteed = spec.guarantee() if isinstance(spec, QueueSpec) else spec.guaranteed
        self.guaranteed = {name: amount for name, amount in guaranteed.items() if amount}
        self.guarantee: Bounds = layout.bounds(self.guaranteed)  # with active bookings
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
        self.assocs: dict[str, Association] = {}
        self.ranked: list[SortKey] = []  # its children and associations that have pending requests
        self.ranked_at = -math.inf
        self.claimed_gangs = 0  # its gangs that have a claim, and so are not in the pending queue

    @property
    def jobs(self) -> int:
        own = sum(assoc.jobs for assoc in self.assocs.values())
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
        """The cap also applies to jobs that were submitted before it was set."""
        cap = self.max_priority
        return self.priority + (asked if cap is None else min(asked, cap))

    def tenant_name(self, submitter: Submitter) -> str:
        namespace, share_by = submitter.namespace, self.policy.share_by
        if namespace and share_by is None and submitter.user.startswith(f"{namespace}:"):
            # A pod can claim any name, and each name would get a quota of its own.
            share_by = "namespace" if any(q.spec.per_user for q in self.ancestry()) else "user"
        return namespace if namespace and share_by == "namespace" else submitter.user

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
        """Whether it would still have its guarantee of some resource in `charge`."""
        after = self.settled - taken - charge
        untouched = True
        for at, bound in self.guarantee:
            if charge >> at & FIELD:
                if after >> at & FIELD >= bound:
                    return True
                untouched = False
        return untouched

    def borrows(self, charge: ResourceVector, taken: ResourceVector) -> bool:
        """Whether it is above its guarantee of some resource in `charge`."""
        left = self.settled - taken
        return any(charge >> at & FIELD and left >> at & FIELD > n for at, n in self.guarantee)


class Association(Tenant):
    """One user's, or one namespace's, jobs in one queue. The word is Slurm's."""

    __slots__ = (
        "heads", "heaps", "jobs", "limits", "non_preemptible_limits", "promoted_at", "queue",
        "running",
    )  # fmt: skip

    def __init__(self, name: str, queue: Queue, limits: list[QuotaLimit]) -> None:
        super().__init__(name, queue, 1.0)
        self.queue = queue
        self.jobs = 0
        self.non_preemptible_limits = tuple(limits)
        self.limits = tuple(limit for limit in limits if limit.kind != "non_preemptible")
        self.heaps: dict[RequestClass, list[Rank]] = {}  # may contain removed requests
        self.heads: list[Rank] = []  # the first request of each heap, sorted
        self.running: dict[JobInfo, None] = {}
        self.promoted_at = -math.inf

    @property
    def is_small(self) -> bool:
        """It has a top-level queue to itself, and few enough jobs to revisit when it grows."""
        queue = self.queue
        is_personal = queue.on_demand and len(self.path) == 3 and queue.order.fair_share
        return is_personal and len(self.running) <= SMALL_TENANT


class QueueTree:
    def __init__(self, config: QueueConfig, layout: ResourceLayout, past: PastUsage) -> None:
        self.config = config
        self._past = past
        self._layout = layout
        policy = {name: getattr(config, name) for name in Policy.model_fields}
        self.root = Queue("", None, _PLAIN.model_copy(update=policy), layout)
        self.queues: dict[str, Queue] = {}
        self.assocs: dict[Association, None] = {}
        self.has_guarantees = False
        weights = [each.weight for each in (*config.queues, config.template or _PLAIN)]
        self.max_weight = max(weights)  # at the top level
        # Each user has a queue of their own, and all of those are alike.
        self.is_flat = not (config.queues or config.rules or config.template or config.half_life)
        for path, _, spec in config.walk():
            self._adopt(Queue(path, self._parent_of(path), spec, layout))

    def preview(self, path: str) -> Queue:
        """The queue as it is, or as it would be created on demand."""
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

    def assoc(self, path: str, submitter: Submitter) -> Association:
        queue = self.queues.get(path) or self.queue(path)
        name = queue.tenant_name(submitter) if submitter.namespace else submitter.user
        if (assoc := queue.assocs.get(name)) is None:
            limits = self.limits_of(queue, submitter)
            for limit in limits:
                if limit.user is not None:
                    limit.queue.user_limits[name] = limit
            queue.assocs[name] = assoc = Association(name, queue, limits)
            self.assocs[assoc] = None
            self._past.restore(assoc)
        return assoc

    def limits_of(self, queue: Queue, by: Submitter) -> list[QuotaLimit]:
        if not queue.limited:
            return []
        user, layout = queue.tenant_name(by), self._layout
        return [
            limit
            for above in queue.ancestry()
            for limit in (*above.limits, above.limit_for(user, layout), above.group_limit(by))
            if limit is not None
        ]

    def prune(self) -> None:
        """Drop the associations and on-demand queues that have no jobs."""
        for assoc in [assoc for assoc in self.assocs if not assoc.jobs]:
            del self.assocs[assoc], assoc.queue.assocs[assoc.name]
        for queue in reversed(list(self.queues.values())):
            if queue.on_demand and not queue.jobs and queue.parent is not None:
                del self.queues[queue.name], queue.parent.children[queue.name]

    def _parent_of(self, path: str) -> Queue:
        return self.queue(path.rpartition(".")[0]) if "." in path else self.root

    def _adopt(self, queue: Queue) -> None:
        assert queue.parent is not None
        self.queues[queue.name] = queue.parent.children[queue.name] = queue
        self._past.restore(queue)
        self.has_guarantees |= bool(queue.guarantee or getattr(queue.spec, "bookings", ()))


def _inherit(own: Policy, above: Policy) -> Policy:
    stated: Mapping[str, Any] = {name: getattr(own, name) for name in Policy.model_fields}
    changes = {name: value for name, value in stated.items() if value is not None}
    return above.model_copy(update=changes) if changes else above


def _bounds(caps: QueueTemplate | UserLimits, layout: ResourceLayout) -> Bounds:
    running = () if caps.max_running is None else ((JOBS_AT, caps.max_running),)
    return layout.bounds(caps.max) + running


class PastUsage:
    """Decayed usage. It outlives tenants, which come and go with jobs and the queue file."""

    def __init__(self) -> None:
        self.records: dict[str, list[float]] = {}  # [past, past_at, rate, half_life]
        self.changed: dict[str, None] = {}

    def note(self, tenant: Tenant) -> None:
        key = _key(tenant)
        self.records[key] = [tenant.past, tenant.past_at, tenant.rate, tenant.half_life]
        self.changed[key] = None

    def restore(self, tenant: Tenant) -> None:
        if tenant.half_life and (record := self.records.get(_key(tenant))):
            tenant.past, tenant.past_at, tenant.rate, _ = record

    def prune(self, now: float) -> None:
        for key, (_, at, rate, half_life) in list(self.records.items()):
            if not rate and now > at + _FADED * half_life:
                del self.records[key]
                self.changed[key] = None


def _key(tenant: Tenant) -> str:
    return f"{tenant.queue.name}/{tenant.name}" if isinstance(tenant, Association) else tenant.name
