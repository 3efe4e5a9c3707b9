"""Hydra's launcher for Muster. Hydra imports this in every program, so the work is elsewhere.

Hydra's loader leaves it out of `sys.modules`, so a dataclass here cannot have lazy annotations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


@dataclass
class Settings:
    """The fields of a job file. `job` takes any other."""

    _target_: str = f"{__name__}.MusterLauncher"
    name: str = "${hydra.job.name}"
    queue: str | None = None
    cpu: str | None = None
    memory: str | None = None
    gpu: str | None = None
    image: str | None = None
    timeout: str | None = None
    retries: int | None = None
    parallel: int | None = None
    stop_early: str | None = None
    job: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store(group="hydra/launcher", name="muster", node=Settings)


class MusterLauncher(Launcher):
    def __init__(self, **settings: Any) -> None:
        self._settings: Any = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config = hydra_context, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from muster.hydra_sweep import run_sweep

        runs = dict(enumerate(job_overrides, initial_job_idx))
        return run_sweep(self._context, self._config, self._settings, runs)
