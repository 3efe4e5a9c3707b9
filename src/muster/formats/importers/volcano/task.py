"""One entry of a Volcano Job's `tasks`."""

from __future__ import annotations

from dataclasses import dataclass

from muster.formats.importers.pods import Pod
from muster.formats.parsing.fields import Field


@dataclass(slots=True)
class Task:
    name: str
    spec: Field
    pod: Pod
    replicas: int
    least: int  # its own `minAvailable`
    completes_job: bool = False
