"""Submarine: a task's role and index, and its spelling of `TF_CONFIG`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from muster.frameworks.base import Gang, bind_address
from muster.frameworks.dialects.base import Dialect
from muster.frameworks.pytorch import PyTorch
from muster.model.job.service import HOST_VARIABLE
from muster.model.state.job import Attempt

_BOARD = "tensorboard"


class Submarine(Dialect):
    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
        variables: dict[str, object] = {"_TASK_TYPE": task.role, "_TASK_INDEX": task.index}
        variables[HOST_VARIABLE] = bind_address(task)  # for its TensorBoard
        if "TF_CONFIG" in given:
            config = json.loads(given["TF_CONFIG"]) | {"environment": "cloud"}
            variables["TF_CONFIG"] = json.dumps(config, separators=(",", ":"))
        if "WORLD_SIZE" in given and task.role != _BOARD and _BOARD in gang.job.spec.roles:
            variables |= PyTorch().variables(_without_board(gang), task)
        return variables

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """Only for the folder that comes with a script, where its files are linked."""
        return "\n" if gang.job.spec.inputs else None


def _without_board(gang: Gang) -> Gang:
    """The board joins no process group, so ranks that counted it would wait for ever."""
    ranks = {key: task for key, task in gang.job.attempts.items() if task.role != _BOARD}
    return Gang(replace(gang.job, attempts=ranks))
