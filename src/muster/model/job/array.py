"""The `array` field: many copies of a job, each with an index and its own values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from muster.model.base import FieldError, Spec, Text, Whole, matching, one_or_many_texts, parse_text
from muster.model.errors import quoted
from muster.model.metrics import Objective

MAX_MEMBERS = 1_000_000
MAX_COMPARED = 10_000  # members of a search, or of a table of results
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


def _bound(value: object) -> int | float:
    text = parse_text(value).strip()
    with suppress(ValueError):
        if abs(number := int(text) if re.fullmatch("[-+]?[0-9]+", text) else float(text)) < 1e18:
            return number
    raise ValueError(f"expected a number such as 8 or 1e-4, not {quoted(value)}")


_Bound = Annotated[int | float, PlainValidator(_bound, json_schema_input_type=float | str)]


class Range(Spec):
    """If neither bound has a decimal point or an exponent, only whole numbers are drawn."""

    min: _Bound
    """The lowest value."""
    max: _Bound
    """The highest value."""
    log: bool = False
    """Each order of magnitude is as likely as another."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max})")
        if self.log and self.min <= 0:
            raise FieldError(("min",), "must be above 0 for a log-uniform range")
        if (self.min, self.max) == (0, 1) and type(self.min) is type(self.max) is int:
            raise ValueError("write 0.0 and 1.0 for fractions, or [0, 1] for either of the two")
        return self


def _space(value: object) -> Range | tuple[str, ...]:
    if isinstance(value, Mapping | Range):
        return Range.model_validate(value)
    if not (isinstance(value, list | tuple) and value):
        raise ValueError("give a range as {min: 1e-4, max: 0.1, log: true}, or choices as [a, b]")
    return tuple(map(parse_text, value))


_Space = Annotated[
    Range | tuple[str, ...], PlainValidator(_space, json_schema_input_type=Range | tuple[Text, ...])
]


def _objective(value: object) -> str:
    Objective.parse(text := parse_text(value))
    return text


class EarlyStopping(Spec):
    by: Annotated[str, BeforeValidator(_objective)]
    """A metric that members print again and again, such as `val_loss` or `max:score`."""
    after: Whole | None = Field(default=None, ge=1)
    """How many values a member prints before it is first compared. By default, a 27th of those of
    the first member to succeed."""


def _stopping(value: object) -> object:
    return {"by": value} if isinstance(value, str) else value


class Array(Spec):
    """Give one of `count`, `grid` and `list`. With `random`, `count` may go with `grid`."""

    count: Whole | None = Field(default=None, ge=1, le=MAX_MEMBERS)
    """This many members, which differ only in their index."""
    grid: dict[_Parameter, _Values] | None = Field(default=None, max_length=64)
    """A member for each combination of these environment variables. The last varies fastest."""
    list: tuple[dict[_Parameter, _Value], ...] | None = None
    """A member for each of these sets of environment variables."""
    random: dict[_Parameter, _Space] | None = Field(default=None, max_length=64)
    """Environment variables that are drawn `count` times, each from a range or a list."""
    seed: Whole = Field(default=0, ge=0, lt=2**32)
    """The same seed draws the same values."""
    stop_early: (
        Annotated[
            EarlyStopping, BeforeValidator(_stopping, json_schema_input_type=str | EarlyStopping)
        ]
        | None
    ) = None
    """Stops members that fall behind by this metric."""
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
        if self.random and (self.count is None or self.list is not None):
            raise FieldError(("random",), "say how many to draw with `count`, and give no `list`")
        for name in (self.random or {}).keys() & (self.grid or {}).keys():
            raise FieldError(("random", name), "is also in `grid`; keep one of the two")
        if not given:
            raise ValueError("give `count`, `grid` or `list`, such as `count: 20`")
        if len(given) > 1 and not self.random:
            raise FieldError((given[1],), f"give `{given[0]}` or `{given[1]}`, not both")
        for name, values in (self.grid or {}).items():
            if not values:
                raise FieldError(("grid", name), "has no values; write them as `[a, b]`")
        if not getattr(self, given[0]):
            raise FieldError((given[0],), "is empty, so there would be nothing to run")
        size = (self.count or len(self.list or ()) or 1) * math.prod(
            map(len, (self.grid or {}).values())
        )
        if size > (limit := MAX_COMPARED if self.random or self.stop_early else MAX_MEMBERS):
            raise FieldError((given[0],), f"makes {size:,} members; the limit is {limit:,}")
        try:
            if self.only is not None:
                read_ranges(self.only, size)
        except ValueError as error:
            raise FieldError(("only",), str(error)) from None
        return self

    def variables(self) -> set[str]:
        """The names of the environment variables that it gives its members."""
        return set(self.grid or ()).union(self.random or (), *self.list or ())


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
