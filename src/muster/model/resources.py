"""Amounts of CPU, memory, GPUs and any other counted resource, as integers."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from muster.model import units
from muster.model.base import MAPPINGS, FieldError, matching
from muster.model.errors import quoted

CPU = "cpu"
MEMORY = "memory"
GPU = "gpu"
GPU_MEMORY = "gpu_memory"  # of one device: what a task needs, or what each of a node's GPUs has

_MAX_RESOURCES = 64
_SIZES = (MEMORY, GPU_MEMORY, "disk", "storage", "ephemeral-storage")
# Any other name is a counted resource, so these slips would otherwise be taken at their word.
_SLIPS = {
    slip: name
    for name, slips in {
        CPU: "cpu cpus cores vcores cup",
        MEMORY: "memory mem ram memroy memeory memmory memor memoy",
        GPU: "gpu gpus gup",
        GPU_MEMORY: "gpu_memory gpu-memory gpumemory gpu_mem vram",
    }.items()
    for slip in slips.split()
}
_check_name = matching(
    r"[A-Za-z][A-Za-z0-9._/-]{0,252}", "letters, digits, '.', '_', '/' and '-', letter first"
)


class Resources(Mapping[str, int]):
    """Thousandths of a CPU or GPU, bytes of memory, and whole units of anything else.

    A stated zero is kept: `max: {gpu: 0}` differs from no limit on GPUs.
    """

    __slots__ = ("_amounts",)

    def __init__(self, amounts: Mapping[str, int] | None = None) -> None:
        self._amounts = dict(amounts or {})

    @classmethod
    def parse(cls, written: object) -> Resources:
        """Read amounts as people write them, such as `{"cpu": 0.5, "memory": "8Gi"}`."""
        if isinstance(written, Resources):
            return written
        if not isinstance(written, MAPPINGS):
            raise ValueError(f"expected amounts like {{cpu: 2, memory: 8Gi}}: {quoted(written)}")
        if len(written) > _MAX_RESOURCES:
            raise ValueError(f"names more than the limit of {_MAX_RESOURCES} resources")
        amounts = {}
        for name, value in written.items():
            try:
                parse = _remembered if isinstance(value, (str, int, float)) else _parse_amount
                amounts[name] = parse(name, value)
            except ValueError as error:
                raise FieldError((str(name),), str(error)) from None
        return cls(amounts)

    def dump(self) -> dict[str, int | float | str]:
        return {name: _format_amount(name, amount) for name, amount in self._amounts.items()}

    def __getitem__(self, name: str) -> int:
        return self._amounts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._amounts)

    def __len__(self) -> int:
        return len(self._amounts)

    # The mixin's versions of these are several times slower, and they run for every task.
    def __contains__(self, name: object) -> bool:
        return name in self._amounts

    def get(self, name: str, default: Any = None) -> Any:
        return self._amounts.get(name, default)

    def items(self) -> ItemsView[str, int]:
        return self._amounts.items()

    def __eq__(self, other: object) -> bool:
        return self._amounts == (other._amounts if isinstance(other, Resources) else other)

    def __hash__(self) -> int:
        return hash(frozenset(self._amounts.items()))

    def __repr__(self) -> str:
        return f"Resources({self._amounts})"

    def __str__(self) -> str:
        return ", ".join(describe(name, amount) for name, amount in self.items() if amount)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, __: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.parse, serialization=core_schema.plain_serializer_function_ser_schema(cls.dump)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, _: Any, __: GetJsonSchemaHandler) -> dict[str, Any]:
        return {
            "title": "amounts by resource",
            "type": "object",
            "additionalProperties": {"type": ["number", "string"]},
            "examples": [{CPU: 2, MEMORY: "8Gi", GPU: 1}],
        }


def encode_resources(resources: Resources) -> dict[str, int]:
    """For msgspec, as is `decode_resources`."""
    return dict(resources.items())


def decode_resources(_: type, amounts: Mapping[str, int]) -> Resources:
    """Jobs that ask for the same share one object."""
    return _shared(tuple(amounts.items()))


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Resources:
    return Resources(msgspec.convert(dict(amounts), dict[str, int]))


def show_amount(name: str, amount: int) -> str:
    """An amount without its noun: `0.5`, `8Gi`."""
    return units.round_bytes(amount) if _is_size(name) else str(_format_amount(name, amount))


def round_down(name: str, amount: int) -> int:
    """At most this amount, and one that `show_amount` does not show as more."""
    if not _is_size(name) or amount < 1024:
        return amount
    unit = 1 << (amount.bit_length() - 1) // 10 * 10
    return amount * 10 // unit * unit // 10


def round_up(name: str, amount: int) -> int:
    """At least this amount, and one that `show_amount` does not show as less."""
    if not _is_size(name) or amount < 1024:
        return amount
    unit = 1 << (amount.bit_length() - 1) // 10 * 10
    return -(-amount * 10 // unit) * unit // 10


def describe(name: str, amount: int) -> str:
    """An amount with its noun: `2 CPUs`, `8Gi of memory`, `1 licence`."""
    if name in (CPU, GPU):
        return units.counted(units.format_thousandths(amount), name.upper())
    if _is_size(name):
        return f"{units.round_bytes(amount)} of {'GPU memory' if name == GPU_MEMORY else name}"
    return f"{amount} {name}"


def _is_size(name: str) -> bool:
    return name in _SIZES or name.startswith("hugepages-")


def _parse_amount(name: str, value: object) -> int:
    if (meant := _SLIPS.get(_check_name(name).lower(), name)) != name:
        raise ValueError(f"did you mean {meant!r}?")
    if name in (CPU, GPU):
        return units.parse_thousandths(value)
    return units.parse_bytes(value) if _is_size(name) else units.parse_count(value)


_remembered = lru_cache(maxsize=1024, typed=True)(_parse_amount)


@lru_cache(maxsize=1024)
def _format_amount(name: str, amount: int) -> int | float | str:
    if name in (CPU, GPU):
        return units.format_thousandths(amount)
    return units.format_bytes(amount) if _is_size(name) else amount


def wants_share(resources: Mapping[str, int]) -> bool:
    """Whether it asks for a part of a GPU."""
    gpu = resources.get(GPU, 0)
    return gpu % units.MILLI != 0 or (gpu == 0 and resources.get(GPU_MEMORY, 0) > 0)
