"""Finds the numbers that a job prints, and says which of two is better."""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from muster.model.errors import quoted

MAX_METRICS = 50  # of one job
_MAX_LINE = 8192

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_NAME = r"[a-z_][\w./@-]{0,63}+"
# Without these, `train loss: 0.1, val loss: 0.4` would be one metric twice.
_SPLITS = "train|training|val|valid|validation|dev|eval|test|best|avg|average|mean|final|total"
_PAIR = re.compile(
    rf"""(?:(?P<quote>['"])(?P<key>[a-z_][\w./@ -]{{0,63}}+)(?P=quote)\ ?:\ ?['"]?
        | (?<![\w./:?&-])(?P<name>(?:(?:{_SPLITS})\ ){{0,2}}{_NAME})
          (?:\ ?=\ {{0,4}}|\ ?:[ \t]{{1,8}}))
    (?:tensor\(|np\.float\d\d\()?
    (?P<value>[-+]?(?>\d+\.?\d*(?:e[-+]?\d{{1,3}})?|\.\d+|nan|inf(?:inity)?))
    (?![\w:/-]|%\||\.\d|,\d{{3}}(?![\w.]))""",
    re.VERBOSE | re.ASCII,
)
_COUNTERS = ("global_step", "step", "iteration", "iter", "epoch")
_LOWER = {"loss", "error", "err", "perplexity", "ppl", "mse", "rmse", "mae", "wer", "cer", "nll"}
_HIGHER = {"accuracy", "acc", "f1", "auc", "precision", "recall", "reward", "bleu", "iou", "r2"}


def printed(text: str) -> Iterator[tuple[str, float]]:
    """Each name and value, the last first. Names are in lower case, with `_` for a space."""
    for line in reversed(re.split(r"[\r\n]", text)):
        yield from reversed(_pairs(line))


def in_order(text: str, only: str | None) -> Iterator[tuple[float | None, str, float]]:
    """Each step, name and value. A step is a counter on the same line."""
    for line in re.split(r"[\r\n]", text):
        if (only is None or may_hold(line, only)) and (pairs := dict(_pairs(line))):
            counters = (
                pairs[name] for name in _COUNTERS if math.isfinite(pairs.get(name, math.nan))
            )
            step = next(counters, None)
            for name, value in pairs.items():
                if name == only or (only is None and name not in _COUNTERS):
                    yield step, name, value


def may_hold(text: str, metric: str) -> bool:
    return metric.rpartition("_")[2] in text.lower()


def _pairs(line: str) -> list[tuple[str, float]]:
    if len(line) > _MAX_LINE or line.startswith("muster: "):
        return []
    found = _PAIR.finditer(_COLOUR.sub("", line).lower())
    return [((it["key"] or it["name"]).replace(" ", "_"), float(it["value"])) for it in found]


class Series:
    """One metric of one job, over all its attempts."""

    def __init__(self) -> None:
        self.steps, self.values, self._attempt = array("d"), array("d"), 0

    def add(self, step: float | None, value: float, attempt: int, *, resumes: bool) -> None:
        """A new attempt replaces what it does again. Values with no step are counted."""
        if attempt != self._attempt:
            kept = len(self.steps) * resumes if step is None else bisect_left(self.steps, step)
            del self.steps[kept:], self.values[kept:]
        self._attempt = attempt
        self.steps.append(len(self.steps) + 1 if step is None else step)
        self.values.append(value)


@dataclass(frozen=True, slots=True)
class Objective:
    metric: str
    lowest: bool  # is the best

    @classmethod
    def parse(cls, written: str) -> Self:
        """Raises ValueError unless the name, or `min:` or `max:` before it, says what is best."""
        way, _, name = written.strip().lower().replace(" ", "_").rpartition(":")
        if way not in ("", "min", "max") or not re.fullmatch(_NAME, name, re.ASCII):
            raise ValueError(f"{quoted(written)} is no metric; write it like loss or max:score")
        words = set(re.split(r"[^a-z0-9]", name))
        is_low, is_high = bool(words & _LOWER), bool(words & _HIGHER)
        if not way and (is_low == is_high or words & {"neg", "negative"}):
            raise ValueError(f"is a low {name} better, or a high? Write min:{name} or max:{name}")
        return cls(name, way == "min" if way else is_low)

    def rank(self, value: float | None) -> float:
        """Lower is better. A run that has diverged is as bad as one with no value."""
        if value is None or not math.isfinite(value):
            return math.inf
        return value if self.lowest else -value


def split_best(reference: str) -> tuple[str, str] | None:
    """The sweep and the objective of `SWEEP:best:loss`."""
    sweep, found, rest = reference.partition(":best")
    return (sweep, rest[1:]) if found and rest[:1] in ("", ":") else None
