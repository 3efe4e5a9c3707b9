"""Loads the frameworks that other packages declare as entry points."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from muster.frameworks import Framework, Gang, registry
from muster.model.errors import InvalidInput, quoted
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt

GROUP = "muster.frameworks"

logger = logging.getLogger(__name__)


def load_frameworks() -> None:
    registry.add({entry.name: _load(entry) for entry in entry_points(group=GROUP)})


def _load(entry: EntryPoint) -> Framework:
    try:
        framework = entry.load()()
        if not isinstance(framework, Framework):
            raise TypeError("it is not a subclass of muster.frameworks.Framework")
    except Exception as error:
        return registry.Unusable(
            f"{quoted(entry.name)} cannot be loaded from {entry.value}: {error}"
        )
    return _Guarded(entry.name, framework)


class _Guarded(Framework):
    """It is called in the control loop, where its bugs must stop its own jobs and no others."""

    def __init__(self, name: str, inner: Framework) -> None:
        self._name = name
        self._inner = inner

    def prepare(self, spec: JobSpec) -> JobSpec:
        try:
            prepared = self._inner.prepare(spec)
            resolved = resolve(prepared)
            for role in prepared.roles:
                self._inner.has_command_for(role)
                self._inner.ports(resolved, role, 0)
        except InvalidInput:
            raise
        except Exception as error:
            return self._broken(error).prepare(spec)
        return prepared

    def has_command_for(self, role: str) -> bool:
        return self._inner.has_command_for(role)

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        try:
            return tuple(self._inner.ports(spec, role, index))
        except Exception:
            return ()  # `script` meets the same error, and fails the task with it

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        try:
            return dict(self._inner.variables(gang, task))
        except Exception:
            return {}  # likewise

    def script(self, gang: Gang, task: Attempt) -> str | None:
        try:
            tuple(self._inner.ports(gang.job.spec, task.role, task.index))
            dict(self._inner.variables(gang, task))
            return self._inner.script(gang, task)
        except Exception as error:
            return self._broken(error).script(gang, task)

    def scales_in_place(self, before: ResolvedJob, after: ResolvedJob, role: str) -> bool:
        try:
            return self._inner.scales_in_place(before, after, role)
        except Exception as error:
            return self._broken(error).scales_in_place(before, after, role)

    def blames_peer(self, log_tail: str) -> bool:
        try:
            return self._inner.blames_peer(log_tail)
        except Exception as error:
            return self._broken(error).blames_peer(log_tail)

    def _broken(self, error: Exception) -> Framework:
        logger.exception("the framework %s has a bug", self._name)
        return registry.Unusable(f"{quoted(self._name)} has a bug: {error!r}")
