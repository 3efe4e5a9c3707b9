"""The frameworks by name: Muster's own, and those that other packages add."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Framework, Gang
from muster.frameworks.celeborn import Celeborn
from muster.frameworks.dask import Dask
from muster.frameworks.flink import Flink
from muster.frameworks.jax import Jax
from muster.frameworks.mpi import Mpi
from muster.frameworks.mxnet import MXNet
from muster.frameworks.pytorch import PyTorch
from muster.frameworks.ray import Ray
from muster.frameworks.spark import Spark, SparkHistory
from muster.frameworks.tensorflow import TensorFlow
from muster.frameworks.xgboost import XGBoost
from muster.model.errors import InvalidInput, quoted, suggestion
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt

_BUILT_IN: dict[str, Framework] = {
    "celeborn": Celeborn(),
    "dask": Dask(),
    "flink": Flink(),
    "jax": Jax(),
    "mpi": Mpi(),
    "mxnet": MXNet(),
    "pytorch": PyTorch(),
    "ray": Ray(),
    "spark": Spark(),
    "spark-history": SparkHistory(),
    "tensorflow": TensorFlow(),
    "xgboost": XGBoost(),
}
_NO_FRAMEWORK = Framework()
_plugins: dict[str, Framework] = {}


class Unusable(Framework):
    """Refuses new jobs, and fails the tasks of those that were accepted before."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def prepare(self, spec: JobSpec) -> JobSpec:
        raise InvalidInput.at(("framework",), self._reason)

    def script(self, gang: Gang, task: Attempt) -> str:
        return scripts.line("give_up", f"framework {self._reason}", 78)


def add(frameworks: Mapping[str, Framework]) -> None:
    """A plugin cannot replace a built-in framework."""
    _plugins.update({name.lower(): framework for name, framework in frameworks.items()})


def framework_of(spec: JobSpec | ResolvedJob) -> Framework:
    if spec.framework is None:
        return _NO_FRAMEWORK
    known = _plugins | _BUILT_IN
    if framework := known.get(spec.framework.lower()):
        return framework
    return Unusable(f"{quoted(spec.framework)} is not known; {suggestion(spec.framework, known)}")
