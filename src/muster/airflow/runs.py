"""Maps the tries of an Airflow task to jobs. The only state is the server's."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from muster.client import Client
from muster.client.calls import with_fields
from muster.model.errors import Conflict
from muster.model.state.job import JobState
from muster.model.views.jobs import JobStatus
from muster.model.views.stream import Closed, Happened, Output, Record, Waiting

_MAX_LINE_LENGTH = 65536


class TaskClient(Client):
    def job_for_try(
        self, task: object, tries: int, job: Mapping[str, Any], directory: str | None = None
    ) -> JobStatus:
        """The job of an earlier try unless that has failed, or else a new one.

        `task` is any JSON that is the same for all its tries, and `tries` counts this one too.
        """
        digest = hashlib.sha256(json.dumps(task).encode()).hexdigest()[:32]
        for number in range(max(tries, 1)):
            found = self._submit_once(f"airflow/{digest}/{number}", job, directory)
            if found.reason.startswith("stopping"):  # its successor must not run beside it
                found = self.wait(found)
            if found.state not in (JobState.FAILED, JobState.CANCELLED):
                break
        return found

    def _submit_once(self, key: str, job: Mapping[str, Any], directory: str | None) -> JobStatus:
        """Unlike `submit`, it sends nothing of the worker's environment, which has its secrets."""
        body = self._body_without_env(with_fields(job, {}), directory)
        try:
            headers = {"Idempotency-Key": key}
            return self._call("POST", "/jobs", JobStatus, body=body, headers=headers)
        except Conflict as error:  # a template may come out differently at each try
            if earlier := re.search(r"for a different job, (\w+)", str(error)):
                return self.status(earlier[1])
            raise


def lines(records: Iterable[Record]) -> Iterator[str]:
    """A job's stream as the lines of a log."""
    unfinished: dict[tuple[str, int], bytes] = {}
    for record in records:
        match record:
            case Output(task, attempt, _, data):
                *whole, rest = (unfinished.pop((task, attempt), b"") + data).split(b"\n")
                if len(rest) > _MAX_LINE_LENGTH:
                    whole.append(rest)
                elif rest:
                    unfinished[task, attempt] = rest
                yield from (_labelled(task, line) for line in whole)
            case Closed(task, attempt) if (task, attempt) in unfinished:
                yield _labelled(task, unfinished.pop((task, attempt)))
            case Happened(message=text) | Waiting(reason=text):
                yield f"muster: {text}"


def _labelled(task: str, line: bytes) -> str:
    return f"[{task}] {line.decode(errors='replace').rstrip()}"
