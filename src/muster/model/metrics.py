"""Finds the numbers that a job prints, and says which of two is better."""

from __future__ import annotations

import math
import re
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
    (?![\w:/-]|\.\d|,\d{{3}}(?![\w.]))""",
    re.VERBOSE | re.ASCII,
)
_LOWER = {"loss", "error", "err", "perplexity", "ppl", "mse", "rmse", "mae", "wer", "cer", "nll"}
_HIGHER = {"accuracy", "acc", "f1", "auc", "precision", "recall", "reward", "bleu", "iou", "r2"}


def printed(text: str) -> Iterator[tuple[str, float]]:
    """Each name and value, the last first. Names are in lower case, with `_` for a space."""
    for line in reversed(re.split(r"[\r\n]", text)):
        if len(line) <= _MAX_LINE and not line.startswith("muster: "):
            for found in reversed([*_PAIR.finditer(_COLOUR.sub("", line).lower())]):
                yield (found["key"] or found["name"]).replace(" ", "_"), float(found["value"])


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
