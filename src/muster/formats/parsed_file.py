"""The job and the queues that a file holds."""

from __future__ import annotations

from dataclasses import dataclass

from muster.formats.parsing.document import Document
from muster.model.errors import InvalidInput, Problem

OWN_FORMAT = "Muster"


@dataclass(frozen=True, slots=True)
class ParsedFile:
    """`job` and `queues` are in Muster's fields, and locate problems in the file as written."""

    source: str
    format: str
    job: Document | None = None
    queues: Document | None = None
    warnings: tuple[Problem, ...] = ()

    def only_job(self) -> Document:
        if self.job is None:
            message = "has queues and no job; use `muster queues apply`"
            raise InvalidInput(Problem(message, source=self.source))
        return self.job

    def only_queues(self) -> Document:
        if self.queues is None:
            message = "has a job and no queues; use `muster run`"
            raise InvalidInput(Problem(message, source=self.source))
        return self.queues
