"""A job's resource requests and constraints, in the form that placement reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from muster.model.node import Node
from muster.model.resources import GPU_MEMORY
from muster.model.units import MILLI
from muster.scheduler.requests.filters import Filter, Terms
from muster.scheduler.resources import CPU_AT, FIELD, ZERO, ResourceVector, guard_of

TaskKind = tuple[int, int, tuple[str, ...]]  # thousandths of GPUs and CPUs, and the allowed models


class TaskRequest:
    """One task's resource request. Variables of this type are named `resreq`, as in Volcano."""

    __slots__ = ("amounts", "charge", "count", "cpu", "gpu", "guard", "per_gpu", "ports", "probe")

    def __init__(
        self, amounts: ResourceVector, charge: ResourceVector, ports: frozenset[int]
    ) -> None:
        self.amounts = amounts
        self.charge = charge  # counted against its queue's quota
        self.ports = ports  # only those with fixed numbers
        self.cpu = amounts >> CPU_AT & FIELD
        self.gpu = amounts & FIELD
        self.count = -(-self.gpu // MILLI)  # how many GPUs it touches
        self.per_gpu = min(self.gpu, MILLI)  # thousandths of each
        self.guard = guard_of(amounts)
        self.probe = self.guard - amounts

    def with_amount(self, at: int, amount: int) -> TaskRequest:
        amounts = self.amounts & ResourceVector(~(FIELD << at)) | amount << at
        return TaskRequest(amounts, self.charge, self.ports)

    def in_units(self) -> TaskRequest:
        """With one GPU, if it has more."""
        return self.with_amount(0, MILLI) if self.gpu > MILLI else self

    def without_ports(self) -> TaskRequest:
        return TaskRequest(self.amounts, self.charge, frozenset())


class AffinityRule(NamedTuple):
    """Affinity or anti-affinity. Without a `job`, it refers to the job's own tasks."""

    job: str | None
    role: str | None
    per: str
    at_most: int | None  # None for affinity
    required: bool = True

    @property
    def excludes(self) -> bool:
        return self.required and self.at_most is not None


class PlacementOption(NamedTuple):
    filter: Filter
    resreq: TaskRequest
    strategy: str


@dataclass(slots=True, eq=False)
class RoleRequest:
    """The identical tasks of one role, like a pod set in Kueue."""

    role: str
    count: int
    max_count: int
    filter: Filter  # the hard constraints
    resreq: TaskRequest  # the smallest of the options' requests
    options: tuple[PlacementOption, ...]  # the most preferred first
    rules: tuple[AffinityRule, ...]
    kind: TaskKind | None  # for the workload mix; None without GPUs

    def resreq_on(self, node_spec: Node) -> TaskRequest:
        for wanted, resreq, _ in self.options:
            if wanted.gpu_sizes is None or node_spec.resources.get(GPU_MEMORY) in wanted.gpu_sizes:
                return resreq
        return self.resreq

    def narrowed(self, domain: Terms) -> RoleRequest:
        options = tuple(o._replace(filter=o.filter.narrowed(domain)) for o in self.options)
        return replace(self, filter=self.filter.narrowed(domain), options=options)

    def with_resreqs(self, change: Callable[[TaskRequest], TaskRequest]) -> RoleRequest:
        options = tuple(option._replace(resreq=change(option.resreq)) for option in self.options)
        return replace(self, resreq=change(self.resreq), options=options)


@dataclass(slots=True, eq=False)
class Gang:
    """Tasks that start together: a job's minimum, or one more task of a running job."""

    role_reqs: tuple[RoleRequest, ...]  # in placement order
    roles: dict[str, RoleRequest]  # in the job's order, including roles whose minimum is 0
    charge: ResourceVector  # counted against its queue's quota
    amounts: ResourceVector  # the least that it takes from nodes
    smallest: ResourceVector  # the minimum over its tasks, for each resource
    size: int
    within: str | None
    prefer_within: tuple[str, ...]
    together: tuple[str, ...]
    best_effort: bool
    elastic: bool
    has_affinity: bool  # where it fits depends on other tasks, not only on capacity
    named: bool = False  # a rule names its job, so only jobs of that name may share this gang

    def only_role(self, role_req: RoleRequest) -> Gang:
        """A gang of one role's tasks, without topology constraints."""
        resreq, count = role_req.resreq, role_req.count
        return replace(
            self, role_reqs=(role_req,), size=count, smallest=resreq.amounts,
            charge=resreq.charge * count, amounts=resreq.amounts * count,
            within=None, prefer_within=(), together=(), elastic=False,
        )  # fmt: skip

    def with_role_reqs(self, *role_reqs: RoleRequest) -> Gang:
        """A copy with these roles in place of its own."""
        return replace(
            self, role_reqs=role_reqs, roles=self.roles | {r.role: r for r in role_reqs},
            amounts=sum((r.resreq.amounts * r.count for r in role_reqs), ZERO),
            size=sum(r.count for r in role_reqs),
        )  # fmt: skip
