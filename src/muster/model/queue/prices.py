"""What an hour of each resource costs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from muster.model.errors import quoted, suggestion
from muster.model.node import model_words

_EXAMPLE = "cpu=0.03,memory=0.004,gpu=1.5,gpu:H100=4,currency=USD"
_NAMES = ("cpu", "memory", "gpu", "currency")
_PRICE = re.compile(r"[0-9]{1,12}(\.[0-9]{0,12})?|\.[0-9]{1,12}")


@dataclass(frozen=True, slots=True)
class Prices:
    cpu: float = 0.0  # one core
    memory: float = 0.0  # one GiB
    gpu: float = 0.0
    gpu_models: Mapping[str, float] = field(default_factory=dict)  # by the words of a model's name
    currency: str | None = None

    @classmethod
    def parse(cls, written: str) -> Self:
        stated: dict[str, str] = {}
        for part in filter(str.strip, re.split(r"[,\n]", written.lstrip("\ufeff"))):
            name, equals, value = (word.strip() for word in part.partition("="))
            kind, colon, model = (word.strip() for word in name.lower().partition(":"))
            if not equals:
                raise ValueError(f"{quoted(part.strip())} has no price; write it like {_EXAMPLE}")
            if kind not in _NAMES:
                raise ValueError(f"cannot price {quoted(name)}; {suggestion(kind, _NAMES)}")
            if colon and not (kind == "gpu" and model_words(model).strip()):
                raise ValueError(f"{quoted(name)} is no model of GPU; write it like gpu:H100")
            if kind != "currency" and not _PRICE.fullmatch(value):
                raise ValueError(f"the price of {name} must be a number, not {quoted(value)}")
            if (key := model_words(model) if colon else kind) in stated:
                raise ValueError(f"{name} is given twice")
            stated[key] = value
        currency = stated.pop("currency", None) or None
        cpu, memory, gpu = (float(stated.pop(name, 0)) for name in _NAMES[:3])
        return cls(cpu, memory, gpu, {k: float(v) for k, v in stated.items()}, currency)

    def of_gpu(self, model: str) -> float:
        """The longest name that matches whole words wins: `A10` does not match an `A100`."""
        fitting = [name for name in self.gpu_models if name in model_words(model)]
        return self.gpu_models[max(fitting, key=len)] if fitting else self.gpu
