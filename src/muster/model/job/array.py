"""The `array` field: many copies of a job, each with an index and its own values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from muster.model.base import FieldError, Spec, Text, Whole, matching, one_or_many_texts
from muster.model.errors import quoted

MAX_MEMBERS = 1_000_000
_MAX_VALUE_LENGTH = 32_000  # characters; even at four bytes each, a process can be given them
_RANGE = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*")

_Parameter = Annotated[
    str,
    BeforeValidator(
        matching(
            r"(?!MUSTER_|CUDA_VISIBLE_DEVICES$)[A-Za-z_][A-Za-z0-9_]{0,255}",
            "a variable's name, of letters, digits and '_', that Muster does not set itself",
        )
    ),
]
_Value = Annotated[Text, Field(max_length=_MAX_VALUE_LENGTH)]
_Values = Annotated[tuple[_Value, ...], BeforeValidator(one_or_many_texts)]


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


class Array(Spec):
    """Give one of `count`, `grid` and `list`."""

    count: Whole | None = Field(default=None, ge=1, le=MAX_MEMBERS)
    """This many members, which differ only in their index."""
    grid: dict[_Parameter, _Values] | None = Field(default=None, max_length=64)
    """A member for each combination of these environment variables. The last varies fastest."""
    list: tuple[dict[_Parameter, _Value], ...] | None = None
    """A member for each of these sets of environment variables."""
    parallel: Whole | None = Field(default=None, ge=1, le=MAX_MEMBERS)
    """The most members that may be under way at once."""
    only: (
        Annotated[Text, BeforeValidator(_joined, json_schema_input_type=str | tuple[str, ...])]
        | None
    ) = None
    """Run only the members with these indices, such as `3,10-19`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [name for name in ("count", "grid", "list") if getattr(self, name) is not None]
        if not given:
            raise ValueError("give `count`, `grid` or `list`, such as `count: 20`")
        if len(given) > 1:
            raise FieldError((given[1],), f"give `{given[0]}` or `{given[1]}`, not both")
        for name, values in (self.grid or {}).items():
            if not values:
                raise FieldError(("grid", name), "has no values; write them as `[a, b]`")
        if not getattr(self, given[0]):
            raise FieldError((given[0],), "is empty, so there would be nothing to run")
        size = self.count or len(self.list or ()) or math.prod(map(len, (self.grid or {}).values()))
        if size > MAX_MEMBERS:
            message = f"makes {size:,} members; the limit is {MAX_MEMBERS:,}"
            raise FieldError((given[0],), message)
        try:
            if self.only is not None:
                read_ranges(self.only, size)
        except ValueError as error:
            raise FieldError(("only",), str(error)) from None
        return self

    def variables(self) -> set[str]:
        """The names of the environment variables that it gives its members."""
        return set(self.grid or ()).union(*self.list or ())


def array_shorthand(value: object) -> object:
    """`array: 20` is short for `{count: 20}`."""
    if isinstance(value, list | tuple):
        raise ValueError("put a list under `list:`, or values under `grid: {NAME: [a, b]}`")
    return value if isinstance(value, Mapping | Array) else {"count": value}


def write_ranges(ascending: Iterable[int]) -> str:
    """Indices as `only` takes them."""
    parts = []
    for _, run in groupby(enumerate(ascending), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (index for _, index in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)


@lru_cache(maxsize=16)
def read_ranges(text: str, size: int) -> tuple[int, ...]:
    spans = []
    for part in text.split(","):
        if (match := _RANGE.fullmatch(part)) is None:
            raise ValueError(f"{quoted(part)} is not an index or a range; write as in 3,10-19")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < size:
            raise ValueError(f"{quoted(part.strip())} does not lie within 0-{size - 1}")
        spans.append((first, last))
    indices: list[int] = []
    for first, last in sorted(spans):
        indices += range(max(first, indices[-1] + 1) if indices else first, last + 1)
    return tuple(indices)
