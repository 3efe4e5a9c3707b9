"""A node's room: what its tasks take, what is held for waiting jobs, and what is left."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.resources import GPU
from muster.model.state.job import Usage
from muster.model.units import MILLI
from muster.scheduler.requests.filters import Filter
from muster.scheduler.requests.gangs import TaskRequest
from muster.scheduler.requests.resource_vector import (
    CPU_AND_MEMORY,
    CPU_AT,
    FIELD,
    MEMORY_AT,
    TO_SPARE,
    ResourceVector,
    least,
    less,
)

if TYPE_CHECKING:
    from muster.scheduler.state.claims import Claim


_HEADROOM = 1.2  # a measured task is taken to need this much more than it was seen to use


@dataclass(slots=True, eq=False)
class Allocation:
    job: str
    role: str
    index: int
    host: NodeState
    need: TaskRequest
    devices: tuple[int, ...]
    leaves_by: float | None = None  # set once it has been told to stop
    awaited_by: tuple[Claim, ...] = ()
    usage: Usage | None = None

    def expected_use(self) -> ResourceVector:
        """The CPU and memory that best-effort tasks must leave to it."""
        requested = self.need.amounts & CPU_AND_MEMORY
        if self.usage is None:
            return requested
        cpu, memory = self.usage.cpu * MILLI * _HEADROOM, self.usage.memory * _HEADROOM
        return least(requested, int(cpu) << CPU_AT | int(memory) << MEMORY_AT)


class NodeState:
    """A node as the scheduler sees it. All its figures follow from `tasks` and `holds`."""

    __slots__ = (
        "capacity", "filters", "free", "hidden", "holds", "lends", "model", "name", "node",
        "number", "open", "overdrawn", "parts", "simple", "tasks", "watchers", "whole",
    )  # fmt: skip

    def __init__(self, number: int, node: Node) -> None:
        self.number = number
        self.name = node.name
        self.node = node
        self.model = ""
        self.open = False  # it takes new tasks
        self.capacity: ResourceVector = 0  # less what others' work takes
        self.tasks: dict[Allocation, None] = {}
        self.holds: list[Claim] = []  # soonest first
        self.free: ResourceVector = 0  # what any job may take
        self.whole = 0  # likewise, a bit for each GPU that is wholly free
        self.parts: dict[int, int] = {}  # and what is free of each GPU that is partly so
        self.hidden: ResourceVector = 0  # idle, but held
        self.lends = False  # `free` includes the room for best-effort tasks
        self.overdrawn = False  # its best-effort tasks no longer fit
        self.simple = False  # `free` is just `capacity` less the tasks, so it changes by steps
        self.filters: list[Filter] = []  # of the pools that it is in
        self.watchers: list[dict[NodeState, None]] = []  # it adds itself to each at its next change

    def describe(self, node: Node, capacity: ResourceVector, *, is_open: bool) -> None:
        self.node, self.capacity, self.open = node, capacity, is_open
        self.model = node.labels.get(GPU_MODEL_LABEL, "")
        self.recount()

    def is_like(self, node: Node) -> bool:
        """Whether the node differs at most in its state and load."""
        return _identity(self.node) == _identity(node)

    @property
    def devices(self) -> tuple[int, ...]:
        """What any job may take of each GPU."""
        count = self.node.resources.get(GPU, 0) // MILLI
        return tuple(map(self._left_of, range(count))) if self.parts else _spelt(self.whole, count)

    def idle(self) -> tuple[ResourceVector, tuple[int, ...]]:
        """What its tasks leave, in all and of each GPU, even if it is held or closed."""
        if self.simple:
            return self.free, self.devices
        free, devices, _ = self._room_beside(self.tasks)
        return free, tuple(devices)

    def most_gpu(self) -> int:
        """The most that one task could get: the whole GPUs, or else a part of one."""
        if self.whole or not self.parts:
            return self.whole.bit_count() * MILLI
        return max(self.parts.values())

    def fits(self, need: TaskRequest) -> bool:
        if self.free + need.probe & need.guard != need.guard:
            return False
        if self.whole.bit_count() < need.count and self.most_gpu() < need.gpu:
            return False
        return not need.ports or self._ports_free(need.ports)

    def fits_as_placed(self, task: Allocation) -> bool:
        need = task.need
        if need.share == MILLI:
            return not _bits_of(task.devices) & ~self.whole and self.fits(need)
        return all(self._left_of(d) >= need.share for d in task.devices) and self.fits(need)

    def pick_devices(self, need: TaskRequest, left: int = 0) -> tuple[int, ...]:
        """Whole GPUs, or for a share the GPU that has `left` free, or else the tightest."""
        if 0 < need.share < MILLI and left < MILLI:
            least = left or need.share
            roomy = [(free, device) for device, free in self.parts.items() if free >= least]
            if roomy:
                return (min(roomy)[1],)
        return _lowest(self.whole, need.count)

    def take(self, task: Allocation) -> None:
        """The task must fit."""
        self.tasks[task] = None
        if not self.simple:
            self.recount()
            return
        need = task.need
        self.free -= need.amounts
        if need.share == MILLI:
            self.whole -= _bits_of(task.devices)
        elif need.share:
            self._add_to_devices(task.devices, -need.share)
        if self.watchers:
            self.touch()

    def restore(self, task: Allocation) -> None:
        """Like `take`, for a task that is there whether it fits or not."""
        self.simple = self.simple and self.fits_as_placed(task)
        self.take(task)

    def give_back(self, task: Allocation) -> None:
        del self.tasks[task]
        if not self.simple:
            self.recount()
            return
        need = task.need
        self.free += need.amounts
        if need.share == MILLI:
            self.whole += _bits_of(task.devices)
        elif need.share:
            self._add_to_devices(task.devices, need.share)
        if self.watchers:
            self.touch()

    def recount(self) -> None:
        idle, devices, exact = self._room_beside(self.tasks)
        free, staying = idle, list(self.tasks)
        # Others may take only what is left now, and also after each held start in its turn.
        for hold in self.holds:
            if not hold.lifted:
                staying = [task for task in staying if task not in hold.awaited]
                staying += hold.planned[self]
                later, later_devices, _ = self._room_beside(staying)
                free, devices = least(free, later), list(map(min, devices, later_devices))
                free -= max((free & FIELD) - sum(devices), 0)
        self.overdrawn = self.lends and self._is_overdrawn()
        self.simple = exact and self.open and not self.holds and not self.lends
        self.free, self.hidden = (free, idle - free) if self.open else (0, 0)
        self.whole, self.parts = 0, {}
        for device, left in enumerate(devices if self.open else ()):
            if left == MILLI:
                self.whole |= 1 << device
            elif left:
                self.parts[device] = left
        self.touch()

    def touch(self) -> None:
        """A watcher is told once, so one that is seldom read costs later changes nothing."""
        for watcher in self.watchers:
            watcher[self] = None
        self.watchers.clear()

    def _left_of(self, device: int) -> int:
        return MILLI if self.whole >> device & 1 else self.parts.get(device, 0)

    def _add_to_devices(self, devices: tuple[int, ...], share: int) -> None:
        for device in devices:
            if self.whole >> device & 1:
                self.whole ^= 1 << device
                self.parts[device] = MILLI + share
            elif (left := self.parts.pop(device, 0) + share) == MILLI:
                self.whole |= 1 << device
            elif left:
                self.parts[device] = left

    def _room_beside(self, tasks: Iterable[Allocation]) -> tuple[ResourceVector, list[int], bool]:
        """What these tasks leave, in all and of each GPU, and whether they all fit."""
        devices = [MILLI] * (self.node.resources.get(GPU, 0) // MILLI)
        used, vanished = 0, set()
        for task in tasks:
            used += task.need.amounts
            for device in task.devices:
                if device < len(devices):
                    devices[device] -= task.need.share
                else:
                    vanished.add(device)
        # Which GPUs others' work holds is not known, so the last idle ones stand for them.
        lost = -(-self.node.foreign.get(GPU, 0) // MILLI) + len(vanished)
        for device in reversed(range(len(devices)) if lost else ()):
            if lost and devices[device] == MILLI:
                devices[device], lost = 0, lost - 1
        capacity = self.capacity + self._spare(tasks) if self.lends else self.capacity
        free = less(capacity, used)
        exact = free + used == capacity and not (lost or vanished) and min(devices, default=0) >= 0
        return free, devices if exact else [max(left, 0) for left in devices], exact

    def _spare(self, tasks: Iterable[Allocation]) -> ResourceVector:
        in_use = sum(task.expected_use() for task in tasks)
        return less(self.capacity & CPU_AND_MEMORY, in_use) << TO_SPARE

    def _is_overdrawn(self) -> bool:
        staying = [task for task in self.tasks if task.leaves_by is None]
        borrowed = sum(task.need.amounts for task in staying) & CPU_AND_MEMORY << TO_SPARE
        return bool(less(borrowed, self._spare(staying)))

    def _ports_free(self, ports: frozenset[int]) -> bool:
        planned = (task for hold in self.holds if not hold.lifted for task in hold.planned[self])
        return all(ports.isdisjoint(task.need.ports) for task in (*self.tasks, *planned))


@contextmanager
def opened(hosts: Sequence[NodeState]) -> Iterator[None]:
    """Look at the cluster as if these closed hosts took tasks."""
    for host in hosts:
        host.describe(host.node, host.capacity, is_open=True)
    try:
        yield
    finally:
        for host in hosts:
            host.describe(host.node, host.capacity, is_open=False)


@lru_cache(maxsize=4096)
def _lowest(bits: int, count: int) -> tuple[int, ...]:
    return tuple([device for device in range(bits.bit_length()) if bits >> device & 1][:count])


@lru_cache(maxsize=4096)
def _spelt(bits: int, count: int) -> tuple[int, ...]:
    return tuple(MILLI * (bits >> device & 1) for device in range(count))


@lru_cache(maxsize=4096)
def _bits_of(devices: tuple[int, ...]) -> int:
    return sum(1 << device for device in devices)


def _identity(node: Node) -> tuple[object, ...]:
    return node.resources, node.labels, node.cluster, node.taints, node.data
