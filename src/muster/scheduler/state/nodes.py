"""A node's capacity: what is allocated, what is claimed by pending jobs, and what is free."""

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
from muster.scheduler.resources import (
    CPU_AND_MEMORY,
    CPU_AT,
    FIELD,
    MEMORY_AT,
    SPARE,
    ZERO,
    ResourceVector,
    as_spare,
    minimum,
    subtract,
)

if TYPE_CHECKING:
    from muster.scheduler.state.claims import Claim


_USAGE_MARGIN = 1.2  # multiplies a task's measured usage, as a safety margin
NUMBER_BITS = 24  # an index key is a rank, with the node's number in the low bits to break ties
NUMBER = (1 << NUMBER_BITS) - 1


@dataclass(slots=True, eq=False)
class Allocation:
    job: str
    role: str
    index: int
    node: NodeState
    resreq: TaskRequest
    devices: tuple[int, ...]
    exit_by: float | None = None  # set once it has been told to stop
    awaited_by: tuple[Claim, ...] = ()
    usage: Usage | None = None

    def expected_use(self) -> ResourceVector:
        """The CPU and memory that best-effort tasks must leave for this task."""
        requested = self.resreq.amounts & CPU_AND_MEMORY
        if self.usage is None:
            return requested
        cpu, memory = self.usage.cpu * MILLI * _USAGE_MARGIN, self.usage.memory * _USAGE_MARGIN
        return minimum(requested, ResourceVector(int(cpu) << CPU_AT | int(memory) << MEMORY_AT))


class NodeState:
    """A node as the scheduler sees it. `recount` derives its figures from `tasks` and `claims`."""

    __slots__ = (
        "capacity", "claimed", "claims", "filters", "free", "incremental", "model", "name",
        "number", "overcommitted", "oversubscribes", "partial_gpus", "recounts", "schedulable",
        "spec", "tasks", "watchers", "whole_gpus",
    )  # fmt: skip

    def __init__(self, number: int, spec: Node) -> None:
        self.number = number
        self.name = spec.name
        self.spec = spec
        self.model = ""
        self.schedulable = False
        self.capacity = ZERO  # excludes what other schedulers' pods take
        self.tasks: dict[Allocation, None] = {}
        self.claims: list[Claim] = []  # preemptions first, then reservations, each by start
        self.free = ZERO  # neither allocated nor claimed
        self.whole_gpus = 0  # a bit for each GPU that is wholly free
        self.partial_gpus: dict[int, int] = {}  # the free thousandths of each shared GPU
        self.claimed = ZERO  # idle, but claimed
        self.oversubscribes = False  # `free` includes spare capacity for best-effort tasks
        self.overcommitted = False  # its best-effort tasks no longer fit
        self.incremental = False  # `free` is `capacity` minus the tasks, so it needs no recount
        self.recounts = 0
        self.filters: list[Filter] = []  # of the node sets that contain it
        self.watchers: list[dict[NodeState, None]] = []  # dirty sets to join at its next change

    def update(self, spec: Node, capacity: ResourceVector, *, schedulable: bool) -> None:
        self.spec, self.capacity, self.schedulable = spec, capacity, schedulable
        self.model = spec.labels.get(GPU_MODEL_LABEL, "")
        self.recount()

    def is_same_node(self, spec: Node) -> bool:
        """Whether `spec` differs from its own only in state and load."""
        return _identity(self.spec) == _identity(spec)

    @property
    def devices(self) -> tuple[int, ...]:
        """The free thousandths of each GPU."""
        count = self.spec.resources.get(GPU, 0) // MILLI
        if self.partial_gpus:
            return tuple(map(self._left_of, range(count)))
        return _expand(self.whole_gpus, count)

    def idle(self) -> tuple[ResourceVector, tuple[int, ...]]:
        """The unallocated capacity, in total and per GPU, even if claimed or unschedulable."""
        if self.incremental:
            return self.free, self.devices
        free, devices, _ = self._free_beside(self.tasks)
        return free, tuple(devices)

    def max_gpu(self) -> int:
        """The largest GPU request that fits: all whole GPUs, or else a fraction of one."""
        if self.whole_gpus or not self.partial_gpus:
            return self.whole_gpus.bit_count() * MILLI
        return max(self.partial_gpus.values())

    def fits(self, resreq: TaskRequest) -> bool:
        if self.free + resreq.probe & resreq.guard != resreq.guard:
            return False
        if self.whole_gpus.bit_count() < resreq.count and self.max_gpu() < resreq.gpu:
            return False
        return not resreq.ports or self._ports_free(resreq.ports)

    def fits_as_placed(self, task: Allocation) -> bool:
        resreq = task.resreq
        if resreq.per_gpu == MILLI:
            return not _bits_of(task.devices) & ~self.whole_gpus and self.fits(resreq)
        return all(self._left_of(d) >= resreq.per_gpu for d in task.devices) and self.fits(resreq)

    def pick_devices(self, resreq: TaskRequest, left: int = 0) -> tuple[int, ...]:
        """Whole GPUs or, for a fraction, the tightest GPU that has at least `left` free."""
        if 0 < resreq.per_gpu < MILLI and left < MILLI:
            needed = left or resreq.per_gpu
            fitting = [(free, gpu) for gpu, free in self.partial_gpus.items() if free >= needed]
            if fitting:
                return (min(fitting)[1],)
        return _lowest(self.whole_gpus, resreq.count)

    def allocate(self, task: Allocation) -> None:
        """The task must fit."""
        self.tasks[task] = None
        if not self.incremental:
            self.recount()
            return
        resreq = task.resreq
        self.free -= resreq.amounts
        if resreq.per_gpu == MILLI:
            self.whole_gpus -= _bits_of(task.devices)
        elif resreq.per_gpu:
            self._add_to_devices(task.devices, -resreq.per_gpu)
        if self.watchers:
            self.touch()

    def restore(self, task: Allocation) -> None:
        """Like `allocate`, for a task that is on the node whether it fits or not."""
        self.incremental = self.incremental and self.fits_as_placed(task)
        self.allocate(task)

    def deallocate(self, task: Allocation) -> None:
        del self.tasks[task]
        if not self.incremental:
            self.recount()
            return
        resreq = task.resreq
        self.free += resreq.amounts
        if resreq.per_gpu == MILLI:
            self.whole_gpus += _bits_of(task.devices)
        elif resreq.per_gpu:
            self._add_to_devices(task.devices, resreq.per_gpu)
        if self.watchers:
            self.touch()

    def recount(self) -> None:
        self.recounts += 1
        idle, devices, exact = self._free_beside(self.tasks)
        free, staying = idle, list(self.tasks)
        # Capacity is free only if it is idle now, and stays so after each claim has started.
        for claim in self.claims:
            if not claim.ignored:
                staying = [task for task in staying if task not in claim.awaited]
                staying += claim.planned[self]
                later, later_devices, _ = self._free_beside(staying)
                free, devices = minimum(free, later), list(map(min, devices, later_devices))
                free -= ResourceVector(max((free & FIELD) - sum(devices), 0))
        self.overcommitted = self.oversubscribes and self._is_overcommitted()
        self.incremental = exact and self.schedulable and not (self.claims or self.oversubscribes)
        self.free, self.claimed = (free, idle - free) if self.schedulable else (ZERO, ZERO)
        self.whole_gpus, self.partial_gpus = 0, {}
        for device, left in enumerate(devices if self.schedulable else ()):
            if left == MILLI:
                self.whole_gpus |= 1 << device
            elif left:
                self.partial_gpus[device] = left
        self.touch()

    def touch(self) -> None:
        """Each watcher is told once, so one that is seldom read adds no cost to later changes."""
        for watcher in self.watchers:
            watcher[self] = None
        self.watchers.clear()

    def _left_of(self, device: int) -> int:
        return MILLI if self.whole_gpus >> device & 1 else self.partial_gpus.get(device, 0)

    def _add_to_devices(self, devices: tuple[int, ...], fraction: int) -> None:
        for device in devices:
            if self.whole_gpus >> device & 1:
                self.whole_gpus ^= 1 << device
                self.partial_gpus[device] = MILLI + fraction
            elif (left := self.partial_gpus.pop(device, 0) + fraction) == MILLI:
                self.whole_gpus |= 1 << device
            elif left:
                self.partial_gpus[device] = left

    def _free_beside(self, tasks: Iterable[Allocation]) -> tuple[ResourceVector, list[int], bool]:
        """What these tasks leave free, in total and per GPU, and whether they all fit."""
        devices = [MILLI] * (self.spec.resources.get(GPU, 0) // MILLI)
        used, vanished = ZERO, set()
        for task in tasks:
            used += task.resreq.amounts
            for device in task.devices:
                if device < len(devices):
                    devices[device] -= task.resreq.per_gpu
                else:
                    vanished.add(device)
        # Which GPUs other schedulers' pods use is unknown, so the last idle ones stand in.
        lost = -(-self.spec.foreign.get(GPU, 0) // MILLI) + len(vanished)
        for device in self.spec.broken_gpus:
            devices[device], lost = -1, lost - 1
        for device in reversed(range(len(devices)) if lost else ()):
            if lost and devices[device] == MILLI:
                devices[device], lost = 0, lost - 1
        capacity = self.capacity + self._spare(tasks) if self.oversubscribes else self.capacity
        free = subtract(capacity, used)
        exact = free + used == capacity and not (lost or vanished) and min(devices, default=0) >= 0
        return free, devices if exact else [max(left, 0) for left in devices], exact

    def _spare(self, tasks: Iterable[Allocation]) -> ResourceVector:
        in_use = sum((task.expected_use() for task in tasks), ZERO)
        return as_spare(subtract(self.capacity & CPU_AND_MEMORY, in_use))

    def _is_overcommitted(self) -> bool:
        staying = [task for task in self.tasks if task.exit_by is None]
        return bool(subtract(amounts_of(staying) & SPARE, self._spare(staying)))

    def _ports_free(self, ports: frozenset[int]) -> bool:
        planned = (t for claim in self.claims if not claim.ignored for t in claim.planned[self])
        return all(ports.isdisjoint(task.resreq.ports) for task in (*self.tasks, *planned))


@contextmanager
def as_if_schedulable(nodes: Sequence[NodeState]) -> Iterator[None]:
    """Treat these unschedulable nodes as schedulable, within the block."""
    for node in nodes:
        node.update(node.spec, node.capacity, schedulable=True)
    try:
        yield
    finally:
        for node in nodes:
            node.update(node.spec, node.capacity, schedulable=False)


@lru_cache(maxsize=4096)
def _lowest(bits: int, count: int) -> tuple[int, ...]:
    return tuple([device for device in range(bits.bit_length()) if bits >> device & 1][:count])


@lru_cache(maxsize=4096)
def _expand(bits: int, count: int) -> tuple[int, ...]:
    return tuple(MILLI * (bits >> device & 1) for device in range(count))


@lru_cache(maxsize=4096)
def _bits_of(devices: tuple[int, ...]) -> int:
    return sum(1 << device for device in devices)


def _identity(spec: Node) -> tuple[object, ...]:
    return spec.resources, spec.labels, spec.cluster, spec.taints, spec.data


def amounts_of(tasks: Iterable[Allocation]) -> ResourceVector:
    return sum([task.resreq.amounts for task in tasks], ZERO)


def charge_of(tasks: Iterable[Allocation]) -> ResourceVector:
    return sum([task.resreq.charge for task in tasks], ZERO)


def deallocate(tasks: list[Allocation]) -> None:
    for task in tasks:
        task.node.deallocate(task)


def restore(tasks: Iterable[Allocation]) -> None:
    for task in tasks:
        task.node.restore(task)
