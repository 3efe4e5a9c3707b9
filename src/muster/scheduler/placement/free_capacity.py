"""Counts the idle room on some hosts, held or not, to put numbers in a reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from muster.model.units import MILLI
from muster.scheduler.placement.indexes import Watcher
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.requests.resource_vector import FIELD, GPU_AT, ResourceVector, fields
from muster.scheduler.state.nodes import NodeState

_State = tuple[int, tuple[int, ...]]  # as `NodeState.idle` gives it


class IdleCapacity(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._counted: dict[NodeState, ResourceVector] = {}
        self._total: ResourceVector = 0

    def total(self) -> ResourceVector:
        for host in self._changed() if self.stale else ():
            idle = host.free + host.hidden
            self._total += idle - self._counted.get(host, 0)
            self._counted[host] = idle
        return self._total

    def _drop(self, host: NodeState) -> None:
        self._total -= self._counted.pop(host, 0)


class FreeCapacity:
    def __init__(self, hosts: Iterable[NodeState], counted: Counter[_State] | None = None) -> None:
        self._states = Counter(host.idle() for host in hosts)
        self._states.update(counted)

    def total(self, at: int) -> int:
        return sum((idle >> at & FIELD) * hosts for (idle, _), hosts in self._states.items())

    def most(self, at: int) -> int:
        """The most that one task could get: of GPUs, whole ones or else a part of one."""
        if at == GPU_AT:
            best = (d.count(MILLI) * MILLI or max(d, default=0) for _, d in self._states)
            return max(best, default=0)
        return max((idle >> at & FIELD for idle, _ in self._states), default=0)

    def slots(self, need: TaskRequest, only_at: int | None = None) -> int:
        """How many such tasks fit, by all resources or by one."""
        wanted = [(at, n) for at, n in fields(need.amounts) if only_at in (None, at)]
        most = 1 if need.ports and only_at is None else FIELD
        return sum(
            hosts * min(most, *(_fitting(idle, devices, need, at, n) for at, n in wanted))
            for (idle, devices), hosts in self._states.items()
        )


class FreeCapacityIndex(Watcher):
    """A census of a pool's open hosts that counts again only those that have changed."""

    def __init__(self) -> None:
        super().__init__()
        self._counted: dict[NodeState, _State] = {}
        self._states: Counter[_State] = Counter()
        self._closed: set[NodeState] = set()

    def take(self) -> tuple[FreeCapacity, list[NodeState]]:
        """The room on the open hosts, and the hosts that are not open."""
        for host in self._changed():
            self._drop(host)
            if host.open:
                state = self._counted[host] = host.idle()
                self._states[state] += 1
            else:
                self._closed.add(host)
        self._states = +self._states  # without those that no host is in any more
        return FreeCapacity((), self._states), sorted(self._closed, key=attrgetter("number"))

    def _drop(self, host: NodeState) -> None:
        self._closed.discard(host)
        if state := self._counted.pop(host, None):
            self._states[state] -= 1


def _fitting(idle: int, devices: tuple[int, ...], need: TaskRequest, at: int, amount: int) -> int:
    by_total = (idle >> at & FIELD) // amount
    if at != GPU_AT:
        return by_total
    return min(by_total, sum(free // need.share for free in devices) // need.count)
