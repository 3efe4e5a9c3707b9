"""Sets of shapes as bit masks, looked up by size.

"Which of thousands of shapes fit in this room?" takes one bisection and one OR for each resource.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from muster.scheduler.requests.gangs import Gang
from muster.scheduler.requests.resource_vector import FIELD, Bounds, ResourceVector, fields

ALL = -1
_EXACT_VALUES = 256
_SIGNIFICANT_BITS = 5
URGENT = math.inf
LAST = -math.inf


class RequestKey(NamedTuple):
    gang: Gang
    level: float  # higher levels go first
    priority: float  # it may evict jobs below this
    length: float
    preemptible: bool
    borrows: bool  # it loses little by eviction, so it may use reserved room meanwhile


@dataclass(slots=True, eq=False)
class RequestClass:
    form: RequestKey
    index: int  # of its bit in every mask
    bit: int
    tickets: int = 0


class Scale:
    """Shapes by one number.

    Once there are many numbers, new ones are rounded down. So `above` may miss a shape that is
    just above, which costs one needless trial, but never has one that is not.
    """

    def __init__(self) -> None:
        self._values: list[int] = []
        self._masks: list[int] = []
        self._above: list[int] | None = None

    def add(self, bit: int, value: int) -> None:
        values = self._values
        place = bisect_left(values, value)
        if len(values) >= _EXACT_VALUES and values[place : place + 1] != [value]:
            dropped = max(value.bit_length() - _SIGNIFICANT_BITS, 0)
            value = value >> dropped << dropped
            place = bisect_left(values, value)
        if values[place : place + 1] != [value]:
            values.insert(place, value)
            self._masks.insert(place, 0)
        self._masks[place] |= bit
        self._above = None

    def keep(self, shapes: int) -> None:
        kept = [(v, m & shapes) for v, m in zip(self._values, self._masks, strict=True)]
        self._values = [value for value, mask in kept if mask]
        self._masks = [mask for _, mask in kept if mask]
        self._above = None

    def above(self, value: float) -> int:
        if self._above is None:
            self._above = list(accumulate(reversed(self._masks), or_, initial=0))[::-1]
        return self._above[bisect_right(self._values, value)]


class Scales:
    """Shapes by an amount of each resource."""

    def __init__(self) -> None:
        self._scales: dict[int, Scale] = {}

    def add(self, bit: int, amounts: ResourceVector) -> None:
        for at, amount in fields(amounts):
            if at not in self._scales:  # GPUs come first, since they rule out the most
                self._scales = dict(sorted({**self._scales, at: Scale()}.items()))
            self._scales[at].add(bit, amount)

    def keep(self, shapes: int) -> None:
        for scale in self._scales.values():
            scale.keep(shapes)

    def exceeding(self, room: ResourceVector) -> int:
        shapes = 0
        for at, scale in self._scales.items():
            shapes |= scale.above(room >> at & FIELD)
        return shapes

    def within(self, room: ResourceVector, shapes: int) -> int:
        """Those of the shapes that may fit."""
        for at, scale in self._scales.items():
            shapes &= ~scale.above(room >> at & FIELD)
            if not shapes:
                break
        return shapes

    def over(self, bounds: Bounds) -> int:
        """Like `exceeding`, but a resource that has no bound does not count."""
        shapes = 0
        for at, bound in bounds:
            if at in self._scales:
                shapes |= self._scales[at].above(bound)
        return shapes
