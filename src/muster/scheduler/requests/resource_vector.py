"""Resource vectors packed into one integer, so that adding or comparing them is one operation.

Each resource has a field of `WIDTH` bits. No sum reaches a field's top bit, which serves as a
guard: subtracting a request from `free + guard` clears it in exactly the fields that are short.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

from muster.model.resources import CPU, GPU, GPU_MEMORY, MEMORY, Resources

ResourceVector = int
Bounds = tuple[tuple[int, int], ...]  # a field's position, and an amount

WIDTH = 90
FIELD = (1 << WIDTH) - 1
_GUARD = 1 << WIDTH - 1

# The names with a space cannot clash with a user's.
JOBS = "running jobs"
_BUILT_IN = (GPU, CPU, MEMORY, JOBS, "spare cpu", "spare memory")
GPU_AT, CPU_AT, MEMORY_AT, JOBS_AT, SPARE_CPU_AT = range(0, 5 * WIDTH, WIDTH)
ONE_JOB = 1 << JOBS_AT
CPU_AND_MEMORY = FIELD << CPU_AT | FIELD << MEMORY_AT
TO_SPARE = SPARE_CPU_AT - CPU_AT  # shifts CPU and memory into the fields of best-effort tasks


class ResourceLayout:
    """Gives each resource name a field, for good."""

    def __init__(self) -> None:
        self._names = list(_BUILT_IN)
        self._positions = {name: place * WIDTH for place, name in enumerate(_BUILT_IN)}

    def position(self, name: str) -> int:
        if name not in self._positions:
            self._positions[name] = len(self._names) * WIDTH
            self._names.append(name)
        return self._positions[name]

    def name(self, position: int) -> str:
        return self._names[position // WIDTH]

    def amount(self, amounts: ResourceVector, name: str) -> int:
        return amounts >> self._positions[name] & FIELD if name in self._positions else 0

    def pack(self, resources: Mapping[str, int]) -> ResourceVector:
        """Leaves out `gpu_memory`, which describes a device and does not add up."""
        amounts, positions = 0, self._positions
        for name, amount in resources.items():
            if amount and name != GPU_MEMORY:
                amounts += amount << (positions[name] if name in positions else self.position(name))
        return amounts

    def bounds(self, resources: Mapping[str, int]) -> Bounds:
        """Unlike `pack`, keeps a stated zero apart from a resource that is not named."""
        return tuple((self.position(name), amount) for name, amount in resources.items())

    def unpack(self, amounts: ResourceVector) -> Resources:
        named = ((self.name(at), amount) for at, amount in fields(amounts))
        return Resources({name: amount for name, amount in named if " " not in name})


def fields(amounts: ResourceVector) -> Iterator[tuple[int, int]]:
    """The position and amount of each field that is not zero."""
    position = 0
    while amounts:
        if amount := amounts & FIELD:
            yield position, amount
        amounts >>= WIDTH
        position += WIDTH


def guard_of(amounts: ResourceVector) -> int:
    return sum(_GUARD << at for at, _ in fields(amounts))


def _whole_guard(amounts: ResourceVector) -> int:
    return _guards(amounts.bit_length() // WIDTH + 1)


@cache
def _guards(count: int) -> int:
    return ((1 << count * WIDTH) - 1) // FIELD << WIDTH - 1


def covers(have: ResourceVector, want: ResourceVector) -> bool:
    guard = _whole_guard(have | want)
    return have + guard - want & guard == guard


def less(have: ResourceVector, taken: ResourceVector) -> ResourceVector:
    """Subtract, stopping at zero in each field."""
    guard = _whole_guard(have | taken)
    difference = have + guard - taken
    enough = difference & guard
    return difference & enough - (enough >> WIDTH - 1)


def least(one: ResourceVector, other: ResourceVector) -> ResourceVector:
    return one - less(one, other)


def only(amounts: ResourceVector, like: ResourceVector) -> ResourceVector:
    """Just the fields in which `like` is not zero."""
    guard = guard_of(like)
    return amounts & guard - (guard >> WIDTH - 1)
