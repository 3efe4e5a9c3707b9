"""The names and labels by which Muster knows its objects."""

from __future__ import annotations

from muster.model.state.job import Attempt

PREFIX = "muster.dev/"
INSTALLATION = f"{PREFIX}installation"  # so that two installations leave each other's pods alone
JOB = f"{PREFIX}job"
JOB_NAME = f"{PREFIX}job-name"
ROLE = f"{PREFIX}role"
INDEX = f"{PREFIX}index"
ATTEMPT = f"{PREFIX}attempt"
QUEUE = f"{PREFIX}queue"
USER = f"{PREFIX}user"
PLACEHOLDER = f"{PREFIX}placeholder"
FETCHES_CODE = f"{PREFIX}fetches-code"  # so that no server sends it too
FINALIZER = f"{PREFIX}exit-code"  # keeps a pod until its end has been stored

MAIN = "main"
HELPER = "muster-prepare"
STAGER = "muster-stage"


def hostname(attempt: Attempt) -> str:
    return attempt.host.partition(".")[0]


def pod_name(attempt: Attempt) -> str:
    return f"{attempt.job}-{_task(attempt)}-{attempt.number}"


def host(attempt: Attempt) -> str:
    """Each job has a headless Service that is named by its id."""
    return f"{_task(attempt)}-{attempt.run}.{attempt.job}"


def _task(attempt: Attempt) -> str:
    return attempt.task.lower().replace("_", "-")
