"""Request classes, and sets of them as bit masks.

Finding which of thousands of classes fit in some capacity takes one bisection per resource.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from operator import or_
from typing import TYPE_CHECKING

from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import FIELD, Bounds, ResourceVector, fields

if TYPE_CHECKING:

    class ClassSet:
        """An `int` at run time, with one bit for each request class."""

        def __init__(self, bits: int) -> None: ...
        def __or__(self, other: ClassSet) -> ClassSet: ...
        def __and__(self, other: ClassSet) -> ClassSet: ...
        def __xor__(self, other: ClassSet) -> ClassSet: ...
        def __invert__(self) -> ClassSet: ...
        def __rshift__(self, index: int) -> int: ...
        def bit_count(self) -> int: ...
        def bit_length(self) -> int: ...

else:
    ClassSet = int

NO_CLASSES, ALL_CLASSES = ClassSet(0), ClassSet(-1)
_EXACT_VALUES = 256
_SIGNIFICANT_BITS = 5
URGENT = math.inf
MIN_PRIORITY = -math.inf


@dataclass(slots=True, eq=False)
class RequestClass:
    """Requests with the same gang, priority and length. The scheduler treats them alike."""

    gang: Gang
    level: float  # higher levels go first
    priority: float  # it may preempt jobs of a lower priority
    length: float
    preemptible: bool
    borrows: bool  # it is cheap to preempt, so it may backfill a reservation of any length
    preempts: bool
    index: int  # of its bit in a ClassSet
    bit: ClassSet
    requests: int = 0


class Thresholds:
    """Finds the classes whose value, such as their CPUs, is above a threshold.

    Once there are many values, new ones are rounded down. So `above` may miss a class that is just
    above, which costs one needless placement attempt, but never includes one that is not.
    """

    def __init__(self) -> None:
        self._values: list[int] = []
        self._masks: list[ClassSet] = []
        self._above: list[ClassSet] | None = None

    def add(self, bit: ClassSet, value: int) -> None:
        values = self._values
        position = bisect_left(values, value)
        if len(values) >= _EXACT_VALUES and values[position : position + 1] != [value]:
            dropped = max(value.bit_length() - _SIGNIFICANT_BITS, 0)
            value = value >> dropped << dropped
            position = bisect_left(values, value)
        if values[position : position + 1] != [value]:
            values.insert(position, value)
            self._masks.insert(position, NO_CLASSES)
        self._masks[position] |= bit
        self._above = None

    def keep(self, classes: ClassSet) -> None:
        live = [(v, m & classes) for v, m in zip(self._values, self._masks, strict=True)]
        self._values = [value for value, mask in live if mask]
        self._masks = [mask for _, mask in live if mask]
        self._above = None

    def above(self, value: float) -> ClassSet:
        if self._above is None:
            self._above = [*accumulate(reversed(self._masks), or_, initial=NO_CLASSES)][::-1]
        return self._above[bisect_right(self._values, value)]


class ResourceThresholds:
    """One `Thresholds` for each resource."""

    def __init__(self) -> None:
        self._by_resource: dict[int, Thresholds] = {}

    def add(self, bit: ClassSet, amounts: ResourceVector) -> None:
        for at, amount in fields(amounts):
            if at not in self._by_resource:  # GPUs come first, since they rule out the most
                self._by_resource = dict(sorted({**self._by_resource, at: Thresholds()}.items()))
            self._by_resource[at].add(bit, amount)

    def keep(self, classes: ClassSet) -> None:
        for thresholds in self._by_resource.values():
            thresholds.keep(classes)

    def within(self, free: ResourceVector, classes: ClassSet) -> ClassSet:
        """The given classes, without those that are known not to fit in `free`."""
        for at, thresholds in self._by_resource.items():
            classes &= ~thresholds.above(free >> at & FIELD)
            if not classes:
                break
        return classes

    def over(self, bounds: Bounds) -> ClassSet:
        """The classes that exceed a bound. A resource without a bound is unlimited."""
        classes = NO_CLASSES
        for at, bound in bounds:
            if at in self._by_resource:
                classes |= self._by_resource[at].above(bound)
        return classes
