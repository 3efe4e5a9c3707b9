"""Queue, schedule and run batch and distributed AI jobs. `muster.Client` is the place to start."""

# Names load on first use: every command and every task's supervisor imports this package.

from importlib import import_module
from typing import TYPE_CHECKING, Any

from muster._version import __version__ as __version__

if TYPE_CHECKING:
    from muster.client import Client as Client
    from muster.client.futures import Executor as Executor
    from muster.client.futures import JobFailed as JobFailed
    from muster.client.futures import JobFuture as JobFuture
    from muster.formats.job import read_job as read_job
    from muster.model.errors import Conflict as Conflict
    from muster.model.errors import Forbidden as Forbidden
    from muster.model.errors import InvalidInput as InvalidInput
    from muster.model.errors import MusterError as MusterError
    from muster.model.errors import NotFound as NotFound
    from muster.model.errors import Refused as Refused
    from muster.model.errors import Throttled as Throttled
    from muster.model.errors import Unauthorized as Unauthorized
    from muster.model.errors import Unavailable as Unavailable
    from muster.model.errors import WaitTimeout as WaitTimeout
    from muster.model.job.spec import JobSpec as JobSpec
    from muster.model.state.job import JobState as JobState
    from muster.model.views.jobs import JobStatus as JobStatus
    from muster.model.views.jobs import JobSummary as JobSummary
    from muster.model.views.stream import Output as Output

_MODULES = {
    name: f"muster.{module}"
    for module, names in {
        "client": "Client",
        "client.futures": "Executor JobFailed JobFuture",
        "formats.job": "read_job",
        "model.errors": "Conflict Forbidden InvalidInput MusterError NotFound Refused Throttled "
        "Unauthorized Unavailable WaitTimeout",
        "model.job.spec": "JobSpec",
        "model.state.job": "JobState",
        "model.views.jobs": "JobStatus JobSummary",
        "model.views.stream": "Output",
    }.items()
    for name in names.split()
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
