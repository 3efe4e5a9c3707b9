"""Amounts and durations as people write them. Parsers raise ValueError with the fix."""

from __future__ import annotations

import math
import re
from decimal import Decimal

from muster.model.errors import quoted

MILLI = 1000
MIB = 2**20
_MAX_AMOUNT = 2**62
_MAX_DURATION = 100 * 365 * 86400

_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?"
_AMOUNT = re.compile(rf"\+?({_NUMBER})\s*([A-Za-z]*)")
_CLOCK = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTP", 1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("KMGTP", 1)}
_BYTE_UNITS = {
    name.lower() + suffix: size
    for name, size in (_BINARY | _DECIMAL).items()
    for suffix in ("", "b")
} | {"": 1, "b": 1}
_SECONDS = {
    name: Decimal(seconds)
    for names, seconds in (
        ("ms", "0.001"),
        ("s sec secs second seconds", "1"),
        ("m min mins minute minutes", "60"),
        ("h hr hrs hour hours", "3600"),
        ("d day days", "86400"),
        ("w week weeks", "604800"),
    )
    for name in names.split()
}


def parse_thousandths(value: object) -> int:
    """Read CPUs or GPUs: `2`, `0.5` or `500m`."""
    example = "2, 0.5 or 500m"
    number, unit = _split(value, example)
    if unit not in ("", "m"):
        raise ValueError(f"{quoted(value)} has an unknown unit; write it like {example}")
    thousandths = number if unit else number * MILLI
    if 0 < thousandths < 1:
        raise ValueError(f"{quoted(value)} is below the smallest amount, 0.001")
    return _bounded(round(thousandths), value)


def parse_count(value: object) -> int:
    number, unit = _split(value, "1 or 4")
    if unit or number != number.to_integral_value():
        raise ValueError(f"{quoted(value)} must be a whole number")
    return _bounded(int(number), value)


def parse_bytes(value: object) -> int:
    """Read a size. Spellings that mean different things in different systems are questioned."""
    number, unit = _split(value, "512Mi, 8Gi or 8G")
    digits = f"{number:f}"
    if unit == "m":
        raise ValueError(
            f"{quoted(value)} means thousandths of a byte to Kubernetes; did you mean {digits}Mi?"
        )
    if unit in ("g", "t", "p"):
        raise ValueError(
            f"{quoted(value)} is ambiguous; write {digits}{unit.upper()}i (powers of 1024) "
            f"or {digits}{unit.upper()} (powers of 1000)"
        )
    if unit.lower() not in _BYTE_UNITS:
        raise ValueError(f"{quoted(value)} has an unknown unit; write it like 512Mi, 8Gi or 8G")
    if not unit and 0 < number < MIB:
        likely = "Gi" if number < 256 else "Mi"
        raise ValueError(
            f"{quoted(value)} has no unit and would be {digits} bytes; "
            f"did you mean {digits}{likely}?"
        )
    return _bounded(math.ceil(number * _BYTE_UNITS[unit.lower()]), value)


def parse_duration(value: object) -> float:
    """Read seconds from `90`, `90s`, `1h30m`, `2 days` or `01:30:00`."""
    text = _text(value, "90s, 10m or 1h30m").lower()
    if re.fullmatch(_NUMBER, text):
        seconds = Decimal(text)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (int(part or 0) for part in clock.groups())
        seconds = Decimal(((days * 24 + hours) * 60 + minutes) * 60 + rest)
    elif pair := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        left, right = pair.groups()
        raise ValueError(f"{quoted(value)} is ambiguous; write {left}h{right}m or {left}m{right}s")
    else:
        parts = _DURATION_PART.findall(text)
        if not parts or _DURATION_PART.sub("", text) or any(u not in _SECONDS for _, u in parts):
            raise ValueError(f"{quoted(value)} is not a duration; write it like 90s, 10m or 1h30m")
        seconds = sum((Decimal(number) * _SECONDS[unit] for number, unit in parts), Decimal())
    if seconds > _MAX_DURATION:
        raise ValueError(f"{quoted(value)} is longer than the limit of 100 years")
    return float(seconds)


def format_thousandths(amount: int) -> int | float:
    return amount // MILLI if amount % MILLI == 0 else amount / MILLI


def format_bytes(size: int) -> str:
    """The shortest spelling that reads back as exactly this size."""
    exact = [f"{size // n}{unit}" for unit, n in (_BINARY | _DECIMAL).items() if size % n == 0]
    return min([*exact, f"{size}B"], key=len) if size else "0"


def round_bytes(size: float) -> str:
    """A size for people, to one decimal place."""
    for unit, scale in reversed(_BINARY.items()):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + unit
    return f"{size:.0f}B" if size else "0"


def format_duration(seconds: float) -> str:
    """A spelling such as `1h30m` that reads back as this duration, to the microsecond."""
    rest = round(seconds * 1_000_000)
    text = ""
    for unit, scale in (("d", 86400), ("h", 3600), ("m", 60)):
        whole, rest = divmod(rest, scale * 1_000_000)
        if whole:
            text += f"{whole}{unit}"
    if rest or not text:
        text += f"{rest / 1_000_000:.6f}".rstrip("0").rstrip(".") + "s"
    return text


def round_duration(seconds: float) -> str:
    """A duration for people, in its two largest units."""
    if seconds < 10:
        return format_duration(round(max(seconds, 0), 1))
    step = 1 if seconds < 3600 else 60 if seconds < 86400 else 3600
    return format_duration(round(seconds / step) * step)


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """`1 task`, `2 tasks`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _text(value: object, example: str) -> str:
    if value is None:
        raise ValueError(f"has no value; write one like {example}, or leave it out")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a value like {example}, not {quoted(value)}")
    text = str(value).strip()
    if text.startswith("-"):
        raise ValueError(f"{quoted(value)} is negative; write it like {example}")
    if len(text) > 100:
        raise ValueError(f"{quoted(value)} is too long; write it like {example}")
    return text


def _split(value: object, example: str) -> tuple[Decimal, str]:
    match = _AMOUNT.fullmatch(_text(value, example))
    if not match:
        raise ValueError(f"{quoted(value)} is not an amount; write it like {example}")
    return Decimal(match[1]), match[2]


def _bounded(amount: int, value: object) -> int:
    if amount > _MAX_AMOUNT:
        raise ValueError(f"{quoted(value)} is too large")
    return amount
