"""TODO"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from muster.model.node import Node
from muster.model.resources import GPU_MEMORY
from muster.model.units import MILLI
from muster.scheduler.requests.filters import Filter, Terms
from muster.scheduler.requests.resource_vector import CPU_AT, FIELD, ResourceVector, guard_of

Kind = tuple[int, int, tuple[str, ...]]  # thousandths of GPUs and CPUs, and the allowed models


class TaskRequest:
    """What one task takes from its node."""

    __slots__ = ("amounts", "charge", "count", "cpu", "gpu", "guard", "ports", "probe", "share")

    def __init__(
        self, amounts: ResourceVector, charge: ResourceVector, ports: frozenset[int]
    ) -> None:
        self.amounts = amounts
        self.charge = charge  # what its queue pays
        self.ports = ports  # those with fixed numbers
        self.cpu = amounts >> CPU_AT & FIELD
        self.gpu = amounts & FIELD
        self.count = -(-self.gpu // MILLI)  # of devices
        self.share = min(self.gpu, MILLI)  # of each device
        self.guard = guard_of(amounts)
        self.probe = self.guard - amounts

    def with_amount(self, at: int, amount: int) -> TaskRequest:
        return TaskRequest(self.amounts & ~(FIELD << at) | amount << at, self.charge, self.ports)

    def without_ports(self) -> TaskRequest:
        return TaskRequest(self.amounts, self.charge, frozenset())


class AffinityRule(NamedTuple):
    """Affinity or anti-affinity. With no `job` it is about this job's own tasks."""

    job: str | None
    role: str | None
    per: str
    at_most: int | None  # None asks for company
    required: bool = True

    @property
    def excludes(self) -> bool:
        return self.required and self.at_most is not None


class PlacementOption(NamedTuple):
    filter: Filter
    need: TaskRequest
    strategy: str


@dataclass(slots=True, eq=False)
class RoleRequest:
    """A role's tasks."""

    role: str
    count: int
    most: int
    filter: Filter  # what is required
    need: TaskRequest  # the least that a task takes on any node
    options: tuple[PlacementOption, ...]  # the most preferred first
    rules: tuple[AffinityRule, ...]
    kind: Kind | None  # as the mix counts it

    def need_on(self, node: Node) -> TaskRequest:
        for wanted, need, _ in self.options:
            if wanted.gpu_sizes is None or node.resources.get(GPU_MEMORY) in wanted.gpu_sizes:
                return need
        return self.need

    def narrowed(self, place: Terms) -> RoleRequest:
        options = tuple(o._replace(filter=o.filter.narrowed(place)) for o in self.options)
        return replace(self, filter=self.filter.narrowed(place), options=options)

    def with_needs(self, change: Callable[[TaskRequest], TaskRequest]) -> RoleRequest:
        options = tuple(option._replace(need=change(option.need)) for option in self.options)
        return replace(self, need=change(self.need), options=options)


@dataclass(slots=True, eq=False)
class Gang:
    """Tasks that start together: a job's minimum, or one more task of a running job."""

    parts: tuple[RoleRequest, ...]  # in the order in which they are placed
    roles: dict[str, RoleRequest]  # in the job's order, with those whose minimum is 0
    charge: ResourceVector  # to its queue
    amounts: ResourceVector  # taken from nodes, at least
    smallest: ResourceVector  # no task takes less
    size: int
    within: str | None
    prefer_within: tuple[str, ...]
    together: tuple[str, ...]
    best_effort: bool
    elastic: bool
    sociable: bool  # where it fits depends on other tasks, not only on room
    named: bool = False  # where it fits depends on its job's name, so only namesakes share it

    def alone(self, part: RoleRequest) -> Gang:
        """Just one role's tasks, anywhere."""
        need, count = part.need, part.count
        return replace(
            self, parts=(part,), charge=need.charge * count, amounts=need.amounts * count,
            smallest=need.amounts, size=count, within=None, prefer_within=(), together=(),
            elastic=False,
        )  # fmt: skip

    def with_parts(self, *parts: RoleRequest) -> Gang:
        """The same gang, as if its job had asked for these."""
        return replace(
            self, parts=parts, roles=self.roles | {part.role: part for part in parts},
            amounts=sum(part.need.amounts * part.count for part in parts),
            size=sum(part.count for part in parts),
        )  # fmt: skip
