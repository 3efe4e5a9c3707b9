"""Resource vectors packed into one integer, so that adding or comparing them is one operation.

Each resource has a field of `WIDTH` bits. No sum reaches a field's top bit, which serves as a
guard: subtracting a request from `free + guard` clears it in exactly the fields that are short.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from muster.model.resources import CPU, GPU, GPU_MEMORY, MEMORY, Resources

if TYPE_CHECKING:

    class ResourceVector:
        """An `int` at run time, for speed. The type checker keeps it apart from other numbers."""

        def __init__(self, bits: int) -> None: ...
        def __add__(self, other: ResourceVector) -> ResourceVector: ...
        def __sub__(self, other: ResourceVector) -> ResourceVector: ...
        def __mul__(self, count: int) -> ResourceVector: ...
        def __neg__(self) -> ResourceVector: ...
        def __invert__(self) -> ResourceVector: ...
        def __or__(self, bits: ResourceVector | int) -> ResourceVector: ...
        def __lshift__(self, bits: int) -> ResourceVector: ...
        def __rshift__(self, at: int) -> int: ...
        def __and__(self, mask: _Mask) -> _Mask: ...
        def bit_length(self) -> int: ...

else:
    ResourceVector = int

_Mask = TypeVar("_Mask", ResourceVector, int)
Bounds = tuple[tuple[int, int], ...]  # pairs of a field's position and an amount

WIDTH = 90
FIELD = (1 << WIDTH) - 1
_GUARD = 1 << WIDTH - 1

# Names with a space cannot clash with a user's resource names.
JOBS = "running jobs"
_BUILT_IN = (GPU, CPU, MEMORY, JOBS, "spare cpu", "spare memory")
GPU_AT, CPU_AT, MEMORY_AT, JOBS_AT, SPARE_CPU_AT = range(0, 5 * WIDTH, WIDTH)
ZERO, ONE_JOB, NOT_GPU = ResourceVector(0), ResourceVector(1 << JOBS_AT), ResourceVector(~FIELD)
CPU_AND_MEMORY = ResourceVector(FIELD << CPU_AT | FIELD << MEMORY_AT)
SPARE = CPU_AND_MEMORY << SPARE_CPU_AT - CPU_AT


class ResourceLayout:
    """Assigns each resource name a field, which never changes."""

    def __init__(self) -> None:
        self._names = list(_BUILT_IN)
        self._positions = {name: position * WIDTH for position, name in enumerate(_BUILT_IN)}

    def position(self, name: str) -> int:
        if name not in self._positions:
            self._positions[name] = len(self._names) * WIDTH
            self._names.append(name)
        return self._positions[name]

    def name(self, position: int) -> str:
        return self._names[position // WIDTH]

    def pack(self, resources: Mapping[str, int]) -> ResourceVector:
        """Leaves out `gpu_memory`, which describes a device and does not add up."""
        amounts, positions = 0, self._positions
        for name, amount in resources.items():
            if amount and name != GPU_MEMORY:
                amounts += amount << (positions[name] if name in positions else self.position(name))
        return ResourceVector(amounts)

    def bounds(self, resources: Mapping[str, int]) -> Bounds:
        """Unlike `pack`, tells a stated zero from a resource that is not named."""
        return tuple((self.position(name), amount) for name, amount in resources.items())

    def unpack(self, amounts: ResourceVector) -> Resources:
        named = ((self.name(at), amount) for at, amount in fields(amounts))
        return Resources({name: amount for name, amount in named if " " not in name})


def fields(amounts: ResourceVector) -> Iterator[tuple[int, int]]:
    """The position and amount of each field that is not zero."""
    for at in range(0, amounts.bit_length(), WIDTH):
        if amount := amounts >> at & FIELD:
            yield at, amount


def guard_of(amounts: ResourceVector) -> ResourceVector:
    return ResourceVector(sum(_GUARD << at for at, _ in fields(amounts)))


@cache
def _guards(last: int) -> ResourceVector:
    """The guard bits of all fields up to this one."""
    return ResourceVector(((1 << (last + 1) * WIDTH) - 1) // FIELD << WIDTH - 1)


def covers(have: ResourceVector, want: ResourceVector) -> bool:
    guard = _guards((have | want).bit_length() // WIDTH)
    return have + guard - want & guard == guard


def subtract(have: ResourceVector, taken: ResourceVector) -> ResourceVector:
    """Subtract, stopping at zero in each field."""
    guard = _guards((have | taken).bit_length() // WIDTH)
    difference = have + guard - taken
    enough = difference & guard
    return difference & enough - ResourceVector(enough >> WIDTH - 1)


def minimum(one: ResourceVector, other: ResourceVector) -> ResourceVector:
    return one - subtract(one, other)


def maximum(one: ResourceVector, other: ResourceVector) -> ResourceVector:
    return one + subtract(other, one)


def headroom(bounds: Bounds, used: ResourceVector) -> Bounds:
    return tuple((at, max(bound - (used >> at & FIELD), 0)) for at, bound in bounds)


def as_spare(amounts: ResourceVector) -> ResourceVector:
    """Move CPU and memory into the fields that best-effort tasks draw on."""
    moved = amounts & CPU_AND_MEMORY
    return amounts - moved + (moved << SPARE_CPU_AT - CPU_AT)


def restrict(amounts: ResourceVector, like: ResourceVector) -> ResourceVector:
    """Keep only the fields in which `like` is not zero."""
    guard = guard_of(like)
    return amounts & guard - ResourceVector(guard >> WIDTH - 1)
