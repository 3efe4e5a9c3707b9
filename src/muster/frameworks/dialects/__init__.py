"""What the tasks of a job that was written for another system are given, as that system gave it."""

from __future__ import annotations

from muster.frameworks.dialects.base import Dialect
from muster.frameworks.dialects.launcher import FrameworkController, Launcher
from muster.frameworks.dialects.slurm import Slurm
from muster.frameworks.dialects.submarine import Submarine
from muster.frameworks.dialects.volcano import Volcano
from muster.model.job.resolved import ResolvedJob

_PLAIN = Dialect()
_DIALECTS: dict[str | None, Dialect] = {
    "frameworkcontroller": FrameworkController(),
    "launcher": Launcher(),
    "slurm": Slurm(),
    "submarine": Submarine(),
    "volcano": Volcano(),
}


def dialect_of(spec: ResolvedJob) -> Dialect:
    return _DIALECTS.get(spec.dialect, _PLAIN)
