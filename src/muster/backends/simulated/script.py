"""What a simulated task does, as its job's variables say."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from muster.model.errors import Refused, quoted, suggestion
from muster.model.job.resolved import ResolvedJob
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.state.job import Usage
from muster.model.units import MILLI, parse_count, parse_duration

_PREFIX = "SIMULATE_"


@dataclass(frozen=True, slots=True)
class Script:
    """Each field is set by the variable SIMULATE_ and its name in capitals."""

    runs: float = math.inf  # each attempt takes this long
    exit_code: int = 0
    cpu: float = 1.0  # the part of its request that it uses
    memory: float = 1.0
    gpu: float = 1.0

    @classmethod
    def of(cls, spec: ResolvedJob, role: str) -> Script:
        env = spec.env | spec.roles[role].env
        return _read(tuple(pair for pair in env.items() if pair[0].startswith(_PREFIX)))

    def usage(self, request: Resources, seconds: float) -> Usage:
        cores = request.get(CPU, 0) / MILLI * self.cpu
        memory = int(request.get(MEMORY, 0) * self.memory)
        gpus = request.get(GPU, 0) / MILLI
        return Usage(cores, memory, cores * seconds, memory, gpus * self.gpu if gpus else None)


def _part(text: str) -> float:
    try:
        part = float(text)
    except ValueError:
        part = math.nan
    if not 0 <= part <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {quoted(text)}")
    return part


def _exit_code(text: str) -> int:
    if not 0 <= (code := parse_count(text)) <= 255:
        raise ValueError(f"must be from 0 to 255, not {quoted(text)}")
    return code


_READERS: dict[str, Callable[[str], float]] = {
    "SIMULATE_RUNS": parse_duration,
    "SIMULATE_EXIT_CODE": _exit_code,
    "SIMULATE_CPU": _part,
    "SIMULATE_MEMORY": _part,
    "SIMULATE_GPU": _part,
}


@lru_cache(maxsize=1024)
def _read(variables: tuple[tuple[str, str], ...]) -> Script:
    stated = {}
    for name, text in variables:
        if name not in _READERS:
            raise Refused.at(("env", name), f"unknown variable; {suggestion(name, _READERS)}")
        try:
            stated[name.removeprefix(_PREFIX).lower()] = _READERS[name](text)
        except ValueError as error:
            raise Refused.at(("env", name), str(error)) from None
    return Script(exit_code=int(stated.pop("exit_code", 0)), **stated)
