"""Random search and early stopping, both by Optuna, which is an extra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import product
from typing import TYPE_CHECKING, Any

from muster.model.errors import InvalidInput

if TYPE_CHECKING:
    from optuna import Study, Trial

    from muster.model.job.array import Array, Range
    from muster.model.metrics import Objective

_REDUCTION = 3  # a third goes on from each rung, to run three times as far


def require_optuna(field: str) -> None:
    if find_spec("optuna") is None:
        fix = "install Muster with its `search` extra where the server runs"
        raise InvalidInput.at(("array", field), f"needs Optuna; {fix}")


def drawn(array: Array) -> list[dict[str, str]]:
    """The values of each member. Every combination of the grid gets the same draws."""
    from optuna.samplers import RandomSampler

    sampler, grid = RandomSampler(array.seed), array.grid or {}
    (study := _study(sampler=sampler)).ask()
    [trial] = study.trials
    spaces = {name: _distribution(space) for name, space in (array.random or {}).items()}
    draws = [
        {name: sampler.sample_independent(study, trial, name, spaces[name]) for name in spaces}
        for _ in range(array.count or 0)
    ]
    fixed = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return [own | {name: _spelt(v) for name, v in draw.items()} for draw in draws for own in fixed]


def _distribution(space: Range | tuple[str, ...]) -> Any:
    from optuna import distributions

    if isinstance(space, tuple):
        return distributions.CategoricalDistribution(space)
    if isinstance(space.min, int) and isinstance(space.max, int):
        return distributions.IntDistribution(space.min, space.max, log=space.log)
    return distributions.FloatDistribution(space.min, space.max, log=space.log)


def _spelt(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _study(**options: Any) -> Study:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(**options)


class Pruner:
    """Asynchronous successive halving. It can be rebuilt from what the members have printed."""

    def __init__(self, objective: Objective, first_rung: int) -> None:
        from optuna.pruners import SuccessiveHalvingPruner

        self._objective, self._first_rung = objective, first_rung
        self._study = _study(pruner=SuccessiveHalvingPruner(first_rung, _REDUCTION))
        self._trials: dict[str, Trial] = {}
        self._next_rungs: dict[str, int] = {}
        self._behind: dict[str, int | None] = {}

    def judge(self, member: str, values: Sequence[float]) -> int | None:
        """The last rung that the member has reached, if it was behind there."""
        while (rung := self._next_rungs.get(member, self._first_rung)) <= len(values):
            trial = self._trials.get(member) or self._trials.setdefault(member, self._study.ask())
            rank = self._objective.rank(values[rung - 1])
            trial.report(rank if math.isfinite(rank) else math.nan, rung)
            self._next_rungs[member] = rung * _REDUCTION
            self._behind[member] = rung if trial.should_prune() else None
        return self._behind.get(member)
